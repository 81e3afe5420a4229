"""What sbatch is told, and the environment in which it is called. Both are pure."""

import math
import re
from collections.abc import Mapping

from hpcbench.cluster import slurm_text
from hpcbench.cluster.policy import PLANNED_VARIABLES, THREAD_OPTIONS, Policy
from hpcbench.launch.containers import without_secrets
from hpcbench.records.manifest import Submission

Options = dict[str, str | int | bool]

# sbatch takes only one of each.
_RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"requeue", "no-requeue"},
    {"exclusive", "oversubscribe"},
)
# A variable beats a line of the script. These would change a job's shape, or how it is found.
_SHAPING = re.compile(
    r"SBATCH_(ARRAY_INX|WAIT|TIMELIMIT|OUTPUT|ERROR|INPUT|OPEN_MODE|EXCLUSIVE|OVERCOMMIT|SIGNAL|(NO_)?REQUEUE"
    r"|GRES|GPUS.*|MEM_PER_.*|CPUS_PER_.*|NTASKS.*|TRES_PER_TASK)"
    r"|SLURM_(MEM_PER_.*|CPUS_PER_TASK|NTASKS.*|NPROCS|NNODES|GPUS.*|THREADS_PER_CORE)|SRUN_CPUS_PER_TASK"
    r"|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)
_OF_A_JOB = re.compile(r"(SLURM|SLURMD|SRUN|SUBMITIT|PMI|PMIX)_.*")
_OF_THE_SITE = re.compile(r"SLURM_(CONF.*|JWT|CLUSTERS|ACCOUNT|TIME_FORMAT|MPI_TYPE)")


def sbatch_options(
    submission: Submission,
    policy: Policy,
    partition: str | None,
    name: str,
    after: tuple[str, ...] = (),
    *,
    gpu_counts: Mapping[str, int] | None = None,
    start_within_s: float | None = None,
) -> Options:
    """False stands for an option that is left out. `gpu_counts` is for nodes with several types."""
    options: dict[str, str | int | bool | None] = {
        "job-name": name,
        "partition": partition,
        "nodes": submission.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": submission.cpus_per_task,
        "time": submission.minutes,
        # A pinned job that excludes nodes is pinned by that alone.
        "nodelist": not submission.exclude and submission.nodelist,
        "exclude": submission.exclude,
        "exclusive": policy.exclusive,
        "no-requeue": not policy.requeue,
        "no-kill": submission.independent,
        **policy.model_dump(include={"account", "qos", "reservation", "constraint"}),
        **_gpu_option(submission, policy, gpu_counts),
        **_memory_option(submission, policy),
    }
    ours = {option: value for option, value in options.items() if value}
    for option in (option for option, value in policy.sbatch.items() if value):
        rivals = next((family for family in _RIVALS if option in family), set())
        ours = {o: v for o, v in ours.items() if o not in rivals}
    final = ours | policy.sbatch
    if submission.across_blocks:
        # The site's own size may suit a job for which Slurm chooses the nodes.
        final["segment"] = 1 if submission.nodelist else final.get("segment", 1)
    # These say where and when a job may run, and what else it holds, so the site's value adds to the plan's.
    dependency = "afterany:" + ":".join(after) if after else ""
    gres = ours.get("gres") if policy.sbatch.get("gres") else ""
    for option, planned in (("dependency", dependency), ("exclude", submission.exclude), ("gres", gres)):
        if planned:
            final[option] = ",".join(str(part) for part in (planned, policy.sbatch.get(option)) if part)
    if start_within_s is not None and (limit_s := slurm_text.seconds(str(final["time"] or ""))):
        # Slurm's deadline is for a job's end: it removes one that could no longer run for its whole limit.
        final["deadline"] = f"now+{60 * math.ceil(limit_s / 60) + math.ceil(start_within_s)}"
    return final


def sbatch_environment(environ: Mapping[str, str], options: Options) -> dict[str, str]:
    """Keeps what users export on purpose, such as SBATCH_ACCOUNT, unless the script sets it too."""
    in_a_job = "SLURM_JOB_ID" in environ
    overriding = {"SBATCH_" + option.upper().replace("-", "_") for option in options}
    overriding |= {"SBATCH_SEGMENT_SIZE"} if "segment" in options else set()
    stated = options.keys() | (THREAD_OPTIONS if options.keys() & THREAD_OPTIONS else set())
    overriding |= {name for option in stated for name in PLANNED_VARIABLES.get(option, ())}
    return {
        name: value
        for name, value in without_secrets(environ).items()
        if name not in overriding
        and not _SHAPING.fullmatch(name)
        and not (in_a_job and _OF_A_JOB.fullmatch(name) and not _OF_THE_SITE.fullmatch(name))
    }


def _gpu_option(submission: Submission, policy: Policy, counts: Mapping[str, int] | None) -> dict[str, str]:
    if not submission.gpus_per_node or policy.gpu_flag == "none" or policy.asks_for_gpus:
        return {}
    if not (policy.gpu_typed and counts):
        counts = {(policy.gpu_typed and submission.gpu_type) or "": submission.gpus_per_node}
    prefix = "gpu:" if policy.gpu_flag == "gres" else ""
    times = submission.nodes if policy.gpu_flag == "gpus" else 1
    return {
        policy.gpu_flag: ",".join(f"{prefix}{kind and kind + ':'}{n * times}" for kind, n in counts.items())
    }


def _memory_option(submission: Submission, policy: Policy) -> dict[str, str]:
    if not submission.memory_mib or policy.memory_flag == "none":
        return {}
    option, shares, whole = "mem", 1, not policy.shares_nodes
    if policy.memory_flag == "per-cpu":
        option, shares = "mem-per-cpu", (whole and submission.node_cpus) or submission.cpus_per_task
    elif policy.memory_flag == "per-gpu" and submission.gpus_per_node:
        option, shares = "mem-per-gpu", (whole and submission.node_gpus) or submission.gpus_per_node
    # Rounded down so that it fits the node, but never to 0, which means all of it.
    return {option: f"{max(1, submission.memory_mib // shares)}M"}
