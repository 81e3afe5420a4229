"""The login node's notes on a run: which job took which tasks, and what became of each job.

It is append-only, and keeps Slurm's last word on a job after Slurm has forgotten it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import IntEnum

from hpcbench.records.events import append_line, read_lines
from hpcbench.records.outcomes import Outcome
from hpcbench.records.run_folder import RunFolder

# The word for a job that ended well.
ENDED = "ended"
# The detail of a running job that Slurm has paused.
SUSPENDED = "suspended"
UNRECORDED = "its record cannot be written, so the run's folder is full or read-only"
FAILED_UNRECORDED = f"a benchmark failed, and {UNRECORDED}"


@dataclass(frozen=True)
class JobState:
    # What it means for a process that left no verdict, which is `lost` even where the job ended well.
    outcome: Outcome
    detail: str = ""
    hosts: tuple[str, ...] = ()
    # Since when the job has been gone from the queue, while the accounts could not say how it ended.
    unsure_since: float | None = None
    ended_well: bool = False
    # Of a job that may be requeued: how each of its runs ended, where the accounts tell.
    ends_of_runs: tuple[Outcome, ...] = ()


class ExitCode(IntEnum):
    """A supervisor's, which is its only word where nothing can be written. Of several, the highest counts."""

    PASSED = 0
    FAILED = 1
    UNRECORDED = 74
    FAILED_UNRECORDED = 75


def failed_job(code: int, detail: str, hosts: tuple[str, ...]) -> JobState:
    """A failure that could not be recorded still counts against its node, since it may have been a wrong answer."""
    if code == ExitCode.UNRECORDED:
        return JobState(Outcome.OUT_OF_SPACE, f"{UNRECORDED} ({detail})", hosts)
    unrecorded = code == ExitCode.FAILED_UNRECORDED
    return JobState(Outcome.FAILED, FAILED_UNRECORDED if unrecorded else detail, hosts)


@dataclass(frozen=True)
class Launch:
    attempt: int
    # None when the job was refused, or not sent.
    job_id: str | None
    refusal: str = ""


@dataclass(frozen=True)
class Sending:
    """A call of sbatch, noted before it is made. It is open until its job is known, or known not to exist."""

    stem: str
    # The id under which its sender holds tasks back.
    sender: str
    time: float
    # For each job, each task with its attempt.
    jobs: list[list[tuple[int, int]]]
    # Where it goes, if that is another cluster.
    cluster: str | None = None
    # Under --idle, when it is withdrawn if it has not started.
    start_by: float | None = None

    @property
    def job_id(self) -> str:
        """What stands for its jobs while it is open."""
        return f"{self.sender}-{self.stem}"


@dataclass
class Ledger:
    # By task: its latest launch.
    launches: dict[int, Launch] = field(default_factory=dict)
    states: dict[str, JobState] = field(default_factory=dict)
    # Every job of the run, those that generate data included.
    job_ids: list[str] = field(default_factory=list)
    # By job. One that generates data has no task.
    tasks: dict[str, list[int]] = field(default_factory=dict)
    start_by: dict[str, float] = field(default_factory=dict)
    # By stem: the calls of sbatch that are open, and those that left no job although their answer was lost.
    open_sendings: dict[str, Sending] = field(default_factory=dict)
    revoked: dict[str, Sending] = field(default_factory=dict)

    # Who queued them, and where. Nobody else can tell that a job has gone.
    cluster: str | None = None
    uid: int | None = None

    def unfinished_jobs(self) -> list[str]:
        return [job for job in self.job_ids if job not in self.states or not self.states[job].outcome.ended]


def read_ledger(run: RunFolder) -> Ledger:
    ledger = Ledger()
    lines = list(read_lines(run.ledger_file)) if run.ledger_file.exists() else []
    # The launches of one call of sbatch count all together or not at all.
    closed = {None} | {line["stem"] for line in lines if line["event"] == "sent"}
    for line in lines:
        if line["event"] == "launch" and line.get("stem") in closed:
            launch = Launch(line["attempt"], line["job_id"], line["refusal"])
            ledger.launches.update(dict.fromkeys(line["tasks"], launch))
            if launch.job_id:
                ledger.tasks[launch.job_id] = [
                    *dict.fromkeys(ledger.tasks.get(launch.job_id, []) + line["tasks"])
                ]
            if (sending := ledger.open_sendings.get(line.get("stem", ""))) and sending.start_by:
                ledger.start_by[line["job_id"]] = sending.start_by
        elif line["event"] == "sending":
            ledger.open_sendings[line["stem"]] = Sending(*(line[key.name] for key in fields(Sending)))
        elif line["event"] == "sent":
            sending = ledger.open_sendings.pop(line["stem"], None)
            ledger.revoked |= {sending.stem: sending} if sending and line["revoked"] else {}
        elif line["event"] == "submitter":
            ledger.cluster, ledger.uid = line["cluster"], line["uid"]
        elif line["event"] == "state":
            well = line["outcome"] == ENDED
            outcome = Outcome.LOST if well else Outcome(line["outcome"])
            earlier = tuple(map(Outcome, line.get("ends_of_runs", ())))
            ledger.states[line["job_id"]] = JobState(
                outcome, line["detail"], tuple(line["hosts"]), line.get("unsure_since"), well, earlier
            )
    ledger.job_ids = list(ledger.tasks)
    for sending in ledger.open_sendings.values():
        ledger.launches |= {task: Launch(n, sending.job_id) for job in sending.jobs for task, n in job}
        ledger.states[sending.job_id] = JobState(Outcome.PENDING, "sbatch has not said whether it is queued")
        ledger.job_ids.append(sending.job_id)
    return ledger


def note_launch(run: RunFolder, launch: Launch, tasks: Iterable[int], stem: str | None = None) -> None:
    """`stem` names the call of sbatch that queued it."""
    more = {"stem": stem} if stem else {}
    append_line(run.ledger_file, {"event": "launch", **vars(launch), "tasks": list(tasks), **more})


def note_launches(
    run: RunFolder,
    job_id: str | None,
    attempts: Mapping[int, int],
    refusal: str = "",
    stem: str | None = None,
) -> None:
    """For tasks that may be at different attempts."""
    for attempt in sorted(set(attempts.values())) or [1]:
        tasks = [task for task, its_attempt in attempts.items() if its_attempt == attempt]
        note_launch(run, Launch(attempt, job_id, refusal), tasks, stem)


def note_sending(run: RunFolder, sending: Sending) -> None:
    append_line(run.ledger_file, {"event": "sending", **vars(sending)})


def note_sent(run: RunFolder, sending: Sending, *, revoked: bool = False) -> None:
    append_line(run.ledger_file, {"event": "sent", "stem": sending.stem, "revoked": revoked})


def note_state(run: RunFolder, job_id: str, state: JobState) -> None:
    line = {"event": "state", "job_id": job_id, **vars(state)}
    if line.pop("ended_well"):
        line["outcome"] = ENDED
    append_line(run.ledger_file, line)


def note_submitter(run: RunFolder, cluster: str | None, uid: int) -> None:
    append_line(run.ledger_file, {"event": "submitter", "cluster": cluster, "uid": uid})
