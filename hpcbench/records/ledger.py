"""The login node's notes on a run: which job took which tasks, and what became of each job.

It is append-only, and keeps Slurm's last word on a job after Slurm has forgotten it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hpcbench.records.events import append_line, read_lines
from hpcbench.records.outcomes import Outcome
from hpcbench.records.run_folder import RunFolder


@dataclass(frozen=True)
class JobState:
    # What it means for a process that left no verdict: `lost` for a job that just ended.
    outcome: Outcome
    detail: str = ""
    hosts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Launch:
    attempt: int
    # None when the job was refused, or not sent.
    job_id: str | None
    refusal: str = ""


@dataclass
class Ledger:
    # By task: its latest launch.
    launches: dict[int, Launch] = field(default_factory=dict)
    states: dict[str, JobState] = field(default_factory=dict)
    # Every job of the run, those that generate data included.
    job_ids: list[str] = field(default_factory=list)

    # Who queued them, and where. Nobody else can tell that a job has gone.
    cluster: str | None = None
    uid: int | None = None

    def unfinished_jobs(self) -> list[str]:
        return [job for job in self.job_ids if job not in self.states or not self.states[job].outcome.ended]


def read_ledger(run: RunFolder) -> Ledger:
    ledger = Ledger()
    for line in read_lines(run.ledger_file) if run.ledger_file.exists() else ():
        if line["event"] == "launch":
            launch = Launch(line["attempt"], line["job_id"], line["refusal"])
            ledger.launches.update(dict.fromkeys(line["tasks"], launch))
            ledger.job_ids += [launch.job_id] if launch.job_id else []
        elif line["event"] == "submitter":
            ledger.cluster, ledger.uid = line["cluster"], line["uid"]
        elif line["event"] == "state":
            state = JobState(Outcome(line["outcome"]), line["detail"], tuple(line["hosts"]))
            ledger.states[line["job_id"]] = state
    ledger.job_ids = list(dict.fromkeys(ledger.job_ids))
    return ledger


def note_launch(run: RunFolder, launch: Launch, tasks: Iterable[int]) -> None:
    append_line(run.ledger_file, {"event": "launch", **vars(launch), "tasks": list(tasks)})


def note_state(run: RunFolder, job_id: str, state: JobState) -> None:
    append_line(run.ledger_file, {"event": "state", "job_id": job_id, **vars(state)})


def note_submitter(run: RunFolder, cluster: str | None, uid: int) -> None:
    append_line(run.ledger_file, {"event": "submitter", "cluster": cluster, "uid": uid})
