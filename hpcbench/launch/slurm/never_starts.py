"""Tells beforehand of jobs that Slurm would take, and never start. `sbatch --test-only` accepts those too."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hpcbench.cluster import job_limits
from hpcbench.cluster.job_limits import Limit
from hpcbench.cluster.policy import Policy
from hpcbench.cluster.slurm_commands import SlurmError
from hpcbench.launch.tracking.pending_reasons import way_out_of_limit
from hpcbench.plan.nodes import Pool, by_reason
from hpcbench.plan.request import Request
from hpcbench.records.manifest import Submission


def foresee(pool: Pool, request: Request) -> Iterator[tuple[str, bool | None, str]]:
    """For `doctor`: the name of each check, whether it passed if that can be told, and what to do."""
    policy = request.policy
    for warning in pool.warnings:
        yield "site", None, warning.removesuffix(".")
    for sentence in list(by_reason(pool.left_out))[:5]:
        yield "left out", None, sentence.removesuffix(".")
    # On shared nodes a job asks for what its benchmark needs, which is at least a CPU and the GPUs.
    whole = not policy.shares_nodes
    typical = [
        Submission(
            jobs=((),),
            gpus_per_node=nodes.gpus,
            gpu_type=nodes.gpu_types[0] if len(nodes.gpu_types) == 1 else None,
            cpus_per_task=(whole and nodes.cpus) or 1,
            memory_mib=nodes.memory_mib if whole else None,
            node_cpus=nodes.most_cpus,
            node_gpus=nodes.most_gpus,
        )
        for nodes in pool.classes
    ]
    try:
        found = _over_limits(policy, pool, typical)
    except SlurmError as error:
        yield "job limits", None, f"they cannot be read. {error}"
        return
    for obstacle in found:
        yield "job limits", False, f"a job would wait for ever: {obstacle}"
    if not found:
        yield "job limits", True, "no QoS or account bars a job on one of these nodes"


def obstacles(policy: Policy, pool: Pool, submissions: Sequence[Submission]) -> list[str]:
    """Empty where the limits cannot be read: such a job is then found by Slurm's reason for its wait."""
    with suppress(SlurmError):
        return _over_limits(policy, pool, submissions)
    return []


def _over_limits(policy: Policy, pool: Pool, submissions: Sequence[Submission]) -> list[str]:
    # Of a list of partitions, a job needs only one to take it.
    limits = [job_limits.ask(policy, partition) for partition in pool.partitions]
    found = {}
    for submission in submissions:
        over = [[limit for limit in own if _asked(submission, policy, limit) > limit.most] for own in limits]
        for limit in over[0] if over and all(over) else ():
            unit = {"mem": " MiB", "wall": " minutes"}.get(limit.resource, "")
            other = "--qos" if limit.source.startswith("QoS") else "--account"
            found[limit] = (
                f"{limit.source}, and it would count {_asked(submission, policy, limit):.0f}{unit}. "
                f"{way_out_of_limit(limit.resource)}, or choose another {other}"
            )
    return list(found.values())


def _asked(submission: Submission, policy: Policy, limit: Limit) -> float:
    """0 where the policy's own options leave it unknown."""
    whole = not policy.shares_nodes
    gpus = 0 if policy.gpu_flag == "none" or policy.asks_for_gpus else submission.gpus_per_node
    own_memory = policy.memory_flag == "none" or any(name.startswith("mem") for name in policy.sbatch)
    on_a_node = {
        "node": 1,
        "cpu": (whole and submission.node_cpus) or submission.cpus_per_task,
        "mem": 0 if own_memory else submission.memory_mib or 0,
        "gres/gpu": gpus,
        f"gres/gpu:{submission.gpu_type}": gpus if policy.gpu_typed else 0,
    }
    if limit.resource == "wall":
        return 0 if "time" in policy.sbatch else submission.minutes
    return on_a_node.get(limit.resource, 0) * (1 if limit.per_node else submission.nodes)
