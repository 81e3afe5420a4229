"""Asks Slurm what became of jobs: one query of the queue, and one of the accounts for those that have left it."""

import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from hpcbench.cluster import hostlist, scontrol, slurm_text
from hpcbench.cluster.slurm_commands import SlurmAbsent, SlurmError, call, cluster_flags
from hpcbench.files import tail_of
from hpcbench.launch.tracking import pending_reasons
from hpcbench.records.ledger import JobState, failed_job
from hpcbench.records.outcomes import Outcome

# Keeps a list of ids under the kernel's limit for one argument.
IDS_PER_CALL = 8000

_OUTCOMES = {
    "CANCELLED": Outcome.CANCELLED,
    "TIMEOUT": Outcome.TIMEOUT,
    "DEADLINE": Outcome.TIMEOUT,
    "OUT_OF_MEMORY": Outcome.OUT_OF_MEMORY,
    "NODE_FAIL": Outcome.NODE_FAILURE,
    "BOOT_FAIL": Outcome.NODE_FAILURE,
    "PREEMPTED": Outcome.PREEMPTED,
    "FAILED": Outcome.FAILED,
}
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD")
# Without memory cgroups or accounting, only the job's log tells.
_LAST_WORDS = {
    r"exceeded memory limit|Exceeded job memory limit|oom[-_]kill": "OUT_OF_MEMORY",
    r"DUE TO TIME LIMIT": "TIMEOUT",
    r"DUE TO PREEMPTION": "PREEMPTED",
    r"DUE TO NODE FAILURE|Node failure on": "NODE_FAIL",
    r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+ (DUE to SIGNAL \w+ )?\*\*\*": "CANCELLED",
}
# submitit's last line in a job whose supervisor returned.
_SUCCESS = "Job completed successfully"
# What Slurm says of any step that has failed, whatever the cause.
_AFTERMATH = re.compile(
    r"^srun: (error: \S+: tasks? [\d,-]+: |Terminating )|\*\*\* STEP \S+ ON \S+ CANCELLED "
)
# These will be no different later.
_NO_ACCOUNTS = re.compile(r"storage is disabled|permission denied", re.IGNORECASE)
_ADVICE = {
    "OUT_OF_MEMORY": "over the job's memory limit; raise resources.memory",
    "TIMEOUT": "at the job's time limit",
}


def ask(
    job_ids: Sequence[str],
    run_id: str,
    logs: Path,
    requeue: bool,
    *,
    cluster_name: str | None = None,
    uid: int | None = None,
    overdue: Collection[str] = (),
) -> dict[str, JobState]:
    """Raises SlurmError where Slurm cannot be asked: that says nothing about the jobs.

    A job that has left the queue while the accounts are down or behind stays unfinished, unless it is `overdue`.
    """
    states = {}
    for cluster, ids in by_cluster(job_ids):
        queue = _queue(ids, cluster, run_id)
        absent = [job for job in ids if job not in queue]
        if absent and not cluster:
            require_cluster(cluster_name)
        accounts, outage = _accounts(absent, cluster)
        if set(absent) - set(accounts) and uid is not None and os.getuid() not in (0, uid):
            raise SlurmError("Another user queued them, and Slurm may be hiding them from you.")
        failed = [job for job, (state, _, _) in (accounts | queue).items() if state == "FAILED"]
        codes = _exit_codes(failed, cluster, queue)
        ran = (job for job in ids if requeue and queue.get(job, ("",))[0] != "RUNNING" and has_log(logs, job))
        ends = _ends_of_runs(list(ran), cluster)
        for job in ids:
            name = job + (f"@{cluster[1]}" if cluster else "")
            state, hosts, reason = queue.get(job) or accounts.get(job) or ("", "", "")
            nodes = tuple(hostlist.expand(hosts))
            # A preempted job may be on its way back into the queue.
            if job not in queue or slurm_text.finished(state) or (state == "PREEMPTED" and not requeue):
                log = log_tail(logs, job)
                behind = state in ("PENDING", "RUNNING") and f"sacct still has it as {state}"
                doubt = job not in queue and (outage or behind)
                if doubt and name not in overdue and _SUCCESS not in log:
                    detail = f"job {job} has left the queue, and how it ended is not known yet: {doubt}"
                    states[name] = JobState(Outcome.RUNNING, detail, nodes, time.time())
                else:
                    states[name] = _ended(job, state, nodes, log, codes.get(job, 0))
            elif state in _WAITING:
                states[name] = JobState(Outcome.PENDING, pending_reasons.explained(reason))
            else:
                states[name] = JobState(Outcome.RUNNING, state.lower(), nodes)
            states[name] = replace(states[name], ends_of_runs=ends.get(job, ()))
    return states


def cancel(job_ids: Sequence[str], *flags: str) -> None:
    for cluster, ids in by_cluster(job_ids):
        call("scancel", *cluster, *flags, *ids)


def has_ended(job_id: str, cluster_name: str | None) -> bool:
    """For a job that hpcbench runs inside. False where it cannot be told."""
    try:
        require_cluster(cluster_name)
        state = _queue([job_id], [], "", id_field="%A").get(job_id)
    except SlurmError:
        return False
    return state is None or slurm_text.finished(state[0])


def require_cluster(name: str | None) -> None:
    if name and (here := scontrol.cluster_name()) != name:
        raise SlurmError(f"They were queued on cluster {name}, and this is {here}.")


def by_cluster(job_ids: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """The flags that name a cluster, and its jobs. An id has "@cluster" where sbatch sent it elsewhere."""
    split = sorted((job.partition("@")[2], job.partition("@")[0]) for job in job_ids)
    for cluster, group in groupby(split, key=lambda pair: pair[0]):
        ids = [job for _, job in group]
        for start in range(0, len(ids), IDS_PER_CALL):
            yield cluster_flags(cluster), ids[start : start + IDS_PER_CALL]


def log_tail(logs: Path, job_id: str) -> str:
    """The end of what Slurm and the first supervisor wrote."""
    text = tail_of(logs / f"{job_id.partition('@')[0]}_0_log.out", 2**14)
    # A requeued job appends to the same file.
    return "\n".join(
        line for line in text.rpartition("Loading pickle")[2].splitlines() if "_submitted.pkl" not in line
    )


def has_log(logs: Path, job_id: str) -> bool:
    return (logs / f"{job_id.partition('@')[0]}_0_log.out").exists()


def started_on(logs: Path, job_id: str, rank: int) -> bool:
    """Whether Python came up on that node of the job."""
    try:
        with (logs / f"{job_id.partition('@')[0]}_{rank}_log.out").open("rb") as log:
            return any(b"Loading pickle" in line for line in log)
    except OSError:
        return False


def _arrays(ids: Sequence[str]) -> str:
    return ",".join(dict.fromkeys(job.partition("_")[0] for job in ids))


def _queue(
    ids: Sequence[str], cluster: list[str], run_id: str, id_field: str = "%i"
) -> dict[str, tuple[str, str, str]]:
    try:
        listing = call(
            "squeue",
            *cluster,
            "-h",
            "-r",
            "-a",
            "-t",
            "all",
            "-j",
            _arrays(ids),
            "-o",
            f"{id_field}|%T|%N|%r|%j %o",
        )
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return {}
        raise
    rows = [row for line in listing.splitlines() if len(row := line.split("|", 4)) == 5]
    # Ids are used again after a controller is reset, and on other clusters.
    return {job: (r[1], r[2], r[3]) for r in rows if run_id in r[4] for job in slurm_text.job_ids(r[0])}


def _accounts(ids: Sequence[str], cluster: list[str]) -> tuple[dict[str, tuple[str, str, str]], str]:
    """With sacct's words, where it failed and may answer later. Many sites keep no accounts at all."""
    if not ids:
        return {}, ""
    try:
        listing = call("sacct", *cluster, "-X", "-n", "-P", "-j", _arrays(ids), "-o", "JobID,State,NodeList")
    except SlurmError as error:
        lasting = isinstance(error, SlurmAbsent) or _NO_ACCOUNTS.search(str(error))
        return {}, "" if lasting else " ".join(str(error).split())[:300]
    rows = [row for line in listing.splitlines() if len(row := line.split("|")) == 3]
    return {job: (slurm_text.job_state(r[1]), r[2], "") for r in rows for job in slurm_text.job_ids(r[0])}, ""


def _exit_codes(failed: Sequence[str], cluster: list[str], queue: Collection[str]) -> dict[str, int]:
    listing = ""
    if listed := [job for job in failed if job in queue]:
        with suppress(SlurmError):
            fields = "JobArrayID:|,exit_code:"
            listing = call(
                "squeue", *cluster, "-h", "-r", "-a", "-t", "all", "-j", _arrays(listed), "-O", fields
            )
    rows = [line.split("|") for line in listing.splitlines()]
    rows += _history([job for job in failed if job not in queue], cluster, "JobID,ExitCode")
    # It is "code:signal", but an older squeue gives the status as wait() does.
    return {
        row[0]: int(code[1]) >> (0 if code[2] else 8)
        for row in rows
        if (code := re.fullmatch(r"(\d+)(:\d+)?", row[-1].strip()))
    }


def _ends_of_runs(ids: Sequence[str], cluster: list[str]) -> dict[str, tuple[Outcome, ...]]:
    runs: dict[str, list[tuple[str, str]]] = {}
    for job, state, name in _history(ids, cluster, "JobID,State,JobName"):
        if state not in ("PENDING", "RUNNING"):
            runs.setdefault(job, []).append((slurm_text.job_state(state), name))
    # An id that was used before, by another job, has that job's name.
    return {
        job: tuple(_OUTCOMES.get(state, Outcome.LOST) for state, name in own if name == own[-1][1])
        for job, own in runs.items()
    }


def _history(ids: Sequence[str], cluster: list[str], fields: str) -> list[list[str]]:
    """A line for each time that a job ran, the oldest first. None where the accounts cannot be asked."""
    listing = ""
    if ids:
        with suppress(SlurmError):
            listing = call("sacct", *cluster, "-D", "-X", "-n", "-P", "-j", _arrays(ids), "-o", fields)
    bars = fields.count(",")
    return [line.split("|", bars) for line in listing.splitlines() if line.count("|") >= bars]


def _ended(job: str, state: str, hosts: tuple[str, ...], log: str, code: int = 0) -> JobState:
    if state in ("FAILED", "CANCELLED") or state not in (*_OUTCOMES, "COMPLETED"):
        own = "\n".join(line for line in log.splitlines() if re.match(r"slurmstepd|srun|\[\d{4}-", line))
        told = next((name for pattern, name in _LAST_WORDS.items() if re.search(pattern, own)), None)
        state = told or (state if slurm_text.finished(state) else "")
    if not state:
        detail = f"job {job} has left the queue" + ("" if _SUCCESS in log else " without a result")
        return JobState(Outcome.LOST, detail, hosts, ended_well=_SUCCESS in log)
    detail = f"job {job} ended as {state}" + (f", {_ADVICE[state]}" if state in _ADVICE else "")
    if state == "FAILED":
        return failed_job(code, f"{detail}: {_cause_in(log)[:400]}", hosts)
    return JobState(_OUTCOMES.get(state, Outcome.LOST), detail, hosts, ended_well=state == "COMPLETED")


def _cause_in(log: str) -> str:
    """The line of a failed job's log that best says why."""
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith("submitit ")]
    if not lines:
        return "it left no log, so the run's folder may be full, read-only or not shared"
    causes = [line for line in lines if not _AFTERMATH.search(line)]
    program = [line for line in causes if not line.startswith("srun:")]
    errors = [line for line in program if re.search(r"error|cannot|not found", line, re.IGNORECASE)]
    # srun's first error names the node, and those after it only repeat it.
    launch = [line for line in causes if line.startswith("srun: error:")][:1]
    return (errors or launch or program or lines)[-1]
