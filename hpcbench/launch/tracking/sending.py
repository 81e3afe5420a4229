"""Learns what a call of sbatch did, when its answer was lost or its caller was killed."""

import os
import time
from contextlib import suppress

from hpcbench.cluster.slurm_commands import SlurmError, call, cluster_flags
from hpcbench.files import locked
from hpcbench.launch.tracking import job_states, launcher_process
from hpcbench.records.ledger import Ledger, Sending, note_launches, note_sent, read_ledger
from hpcbench.records.run_folder import RunFolder

# By then a sender on another host has had its answer, or has gone.
ABANDONED_AFTER_S = 600.0


def element_ids(job_id: str, count: int) -> list[str]:
    """A lone job is sent without --array."""
    return [f"{job_id}_{index}" for index in range(count)] if count > 1 else [job_id]


def adopt(run: RunFolder, sending: Sending, job_id: str, cluster: str | None = None) -> list[str]:
    """Notes that the call queued this job or array, and gives its elements' ids."""
    cluster = sending.cluster or cluster
    ids = [each + (f"@{cluster}" if cluster else "") for each in element_ids(job_id, len(sending.jobs))]
    for each, tasks in zip(ids, sending.jobs, strict=True):
        note_launches(run, each, dict(tasks), stem=sending.stem)
    note_sent(run, sending)
    return ids


def settle(run: RunFolder, sending: Sending, *, may_revoke: bool = True) -> list[str]:
    """Adopts the call's jobs if there are any, and otherwise sees to it that a late one does nothing.

    It raises SlurmError where Slurm cannot be asked. The caller holds the run's lock.
    """
    ledger = read_ledger(run)
    job_id = _started_job(run, sending, ledger) or _queued_job(run, sending, ledger)
    if not job_id and may_revoke:
        for draft in (run.path / "slurm").glob(f"{sending.stem}.*.pkl"):
            draft.unlink(missing_ok=True)
        # It may have come, and taken its pickle, since Slurm was asked.
        if not (job_id := _started_job(run, sending, ledger)):
            note_sent(run, sending, revoked=True)
    return adopt(run, sending, job_id) if job_id else []


def settle_all(run: RunFolder) -> list[str]:
    """The caller holds the run's lock, which sbatch holds too for as long as it lives."""
    return [job for sending in read_ledger(run).open_sendings.values() for job in settle(run, sending)]


def settle_abandoned(run: RunFolder) -> None:
    """For a process that only looks on. It leaves the run alone while another is queueing."""
    with suppress(OSError), locked(run.lock_file, wait=False):
        ledger = read_ledger(run)
        for sending in ledger.open_sendings.values():
            # Not every file system's locks reach other hosts.
            elsewhere = isinstance(launcher_process.find(run, launcher_process.claim_of(sending.sender)), str)
            settle(run, sending, may_revoke=not elsewhere or time.time() - sending.time > ABANDONED_AFTER_S)


def cancel_strays(run: RunFolder, ledger: Ledger) -> None:
    """Removes jobs that reached the queue after they had been given up. They would only start and end."""
    for cluster in {sending.cluster for sending in ledger.revoked.values()}:
        with suppress(SlurmError):
            listed = _jobs_of(run, ledger, cluster)
            if strays := [
                job for job, text in listed.items() if any(stem in text for stem in ledger.revoked)
            ]:
                call("scancel", *cluster_flags(cluster), *strays)


def _started_job(run: RunFolder, sending: Sending, ledger: Ledger) -> str | None:
    """A job names its pickle after itself, which outlasts Slurm's memory of it."""
    known = _known_arrays(ledger)
    for pickle in (run.path / "slurm").glob("*_submitted.pkl"):
        job_id = pickle.name.partition("_")[0]
        if job_id not in known and sending.stem.encode() in pickle.read_bytes():
            return job_id
    return None


def _queued_job(run: RunFolder, sending: Sending, ledger: Ledger) -> str | None:
    listed, known = _jobs_of(run, ledger, sending.cluster), _known_arrays(ledger)
    by_script = [job for job, text in listed.items() if sending.stem in text]
    # A site's wrapper may hand sbatch a copy of the script, which leaves only the job's name to go by.
    by_name = [job for job, text in listed.items() if job not in known and f"{run.manifest.id}-" not in text]
    return next(iter(by_script or by_name), None)


def _known_arrays(ledger: Ledger) -> set[str]:
    return {job.partition("@")[0].partition("_")[0] for job in ledger.job_ids}


def _jobs_of(run: RunFolder, ledger: Ledger, cluster: str | None) -> dict[str, str]:
    """Each job or array of the run that the controller has taken, with its name and script."""
    if ledger.uid is not None and os.getuid() not in (0, ledger.uid):
        raise SlurmError("Another user queued them, and Slurm may be hiding them from you.")
    if not cluster:
        job_states.require_cluster(ledger.cluster)
    user = os.getuid() if ledger.uid is None else ledger.uid
    listing = call(
        "squeue", *cluster_flags(cluster), "-h", "-a", "-t", "all", f"--user={user}", "-o", "%F|%T%N|%j %o"
    )
    rows = [row for line in listing.splitlines() if len(row := line.split("|", 2)) == 3]
    # Slurm keeps a job that it has refused, as FAILED on no node.
    return {
        job: text
        for job, state_and_nodes, text in rows
        if run.manifest.id in text and state_and_nodes != "FAILED"
    }
