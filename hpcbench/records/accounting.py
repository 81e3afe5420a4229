"""Accounts for every planned process, from the manifest, the ledger and the record files."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcbench.errors import UserError
from hpcbench.records.events import read_lines
from hpcbench.records.ledger import JobState, Launch, Ledger, read_ledger
from hpcbench.records.manifest import FORMAT_VERSION, Row, Task
from hpcbench.records.outcomes import Outcome
from hpcbench.records.run_folder import RunFolder

# A job in one of these states explains a failure better than the process that suffered it.
_OUTSIDE_CAUSES = (
    Outcome.NODE_FAILURE,
    Outcome.PREEMPTED,
    Outcome.TIMEOUT,
    Outcome.OUT_OF_MEMORY,
    Outcome.CANCELLED,
)


@dataclass(slots=True)
class Process:
    # None when no node is known, as for a job that never started.
    node: str | None
    node_rank: int
    slot: int
    outcome: Outcome = Outcome.PENDING
    message: str = ""
    log: str = ""
    stopped: bool = False
    ended_at: float | None = None
    # The `result` event. It is None unless the outcome is ok.
    result: dict[str, Any] | None = None
    # The next three join the worker's and the monitor's.
    facts: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    items: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


@dataclass(slots=True)
class TaskAccount:
    """The latest attempt at a task."""

    task: Task
    row: Row
    attempt: int
    restart: int
    job_id: str | None
    # By node, then by slot. All `row.nodes * row.slots` of them, whatever happened.
    processes: list[Process]
    # The `start` event of each node that wrote one.
    starts: dict[str, dict[str, Any]]

    @property
    def decisive(self) -> Process:
        """The process that speaks for the whole job: the first cause of a failure, or else rank 0."""
        if failed := [process for process in self.processes if process.outcome.failed]:
            return min(failed, key=lambda process: (process.stopped, process.ended_at or float("inf")))
        others = (process for process in self.processes if process.outcome is not Outcome.OK)
        return min(others, key=lambda process: process.outcome.ended, default=self.processes[0])

    @property
    def counted(self) -> list[Process]:
        """What `n` and `fail` count: each process under per_gpu, and the job otherwise."""
        return self.processes if self.row.plan == "per_gpu" else [self.decisive]


def account(run: RunFolder, tasks: Iterable[Task] | None = None) -> Iterator[TaskAccount]:
    """One task at a time, so that a fleet's records never sit in memory together."""
    # The ledger comes first: a job that it calls ended has written all that it will.
    ledger = read_ledger(run)
    files = _record_files(run)
    rows = {row.name: row for row in run.manifest.rows}
    for task in run.manifest.tasks if tasks is None else tasks:
        yield _account_task(task, rows[task.row], ledger, files.get(task.id, {}))


def _record_files(run: RunFolder) -> dict[int, dict[tuple[int, int], list[Path]]]:
    files: dict[int, dict[tuple[int, int], list[Path]]] = {}
    folder = run.records
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
        if match := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)\..*\.jsonl", name):
            task, attempt, restart = map(int, match.groups())
            files.setdefault(task, {}).setdefault((attempt, restart), []).append(folder / name)
    return files


def _account_task(
    task: Task, row: Row, ledger: Ledger, files: dict[tuple[int, int], list[Path]]
) -> TaskAccount:
    launch = ledger.launches.get(task.id)
    attempt, restart = max([*files, (launch.attempt if launch else 1, 0)])
    processes = [Process(None, rank, slot) for rank in range(row.nodes) for slot in range(row.slots)]
    starts = {}
    damaged = False
    for path in files.get((attempt, restart), ()):
        start, cut = _read_record(path, row, processes)
        damaged |= cut
        if start:
            starts[start["node"]] = start
    state = _job_state(launch, ledger)
    hosts = next((start["hosts"] for start in starts.values()), task.hosts or state.hosts)
    for process in processes:
        if process.node is None and len(hosts) == row.nodes:
            process.node = hosts[process.node_rank]
        if process.outcome is not Outcome.OK:
            _settle(process, state, damaged)
    job_id = next((start["job_id"] for start in starts.values()), None)
    return TaskAccount(task, row, attempt, restart, launch.job_id if launch else job_id, processes, starts)


def _job_state(launch: Launch | None, ledger: Ledger) -> JobState:
    if launch is None or launch.job_id is None:
        refusal = f": {launch.refusal}" if launch and launch.refusal else ""
        return JobState(Outcome.LOST, f"never queued{refusal}")
    return ledger.states.get(launch.job_id, JobState(Outcome.PENDING))


def _read_record(path: Path, row: Row, processes: list[Process]) -> tuple[dict[str, Any] | None, bool]:
    start: dict[str, Any] | None = None
    mine: list[Process] = []
    damaged = False
    for event in read_lines(path):
        try:
            if event["event"] == "start":
                if event["format"] > FORMAT_VERSION:
                    raise UserError(f"{path} has a newer format. Upgrade hpcbench to read it.")
                mine = processes[event["node_rank"] * row.slots :][: row.slots]
                for process in mine:
                    process.node, process.outcome = event["node"], Outcome.RUNNING
                    process.flags += event["flags"]
                start = event
            elif "slot" in event:
                _apply(event, mine[event["slot"]])
            else:
                damaged |= event["event"] == "damaged"
        except (LookupError, TypeError, ValueError):
            damaged = True
    for process in mine:
        if process.outcome is Outcome.OK and not (process.result and process.result.get("perf")):
            process.outcome, process.message = Outcome.LOST, f"its result in {path.name} is damaged"
    return start, damaged


def _apply(event: dict[str, Any], process: Process) -> None:
    kind = event["event"]
    if kind == "windows":
        process.items += event["items"]
        process.seconds += event["seconds"]
    elif kind == "exit":
        process.outcome = Outcome(event["outcome"])
        process.message, process.log = event["message"], event["log"]
        process.stopped, process.ended_at = event["stopped"], event["time"]
    elif kind in ("hello", "result", "monitor"):
        process.facts.update(event["facts"])
        process.metrics.update(event.get("metrics", ()))
        process.flags += event.get("flags", ())
        if kind == "result":
            process.result = event


def _settle(process: Process, state: JobState, damaged: bool) -> None:
    """Joins what the process's supervisor saw with what became of its job."""
    process.result, process.metrics = None, {}
    if not process.outcome.ended:
        if state.outcome.ended:
            process.outcome, process.stopped = state.outcome, True
            cut = "its record is cut short; " if damaged else ""
            process.message = cut + (state.detail or "its job ended without a result")
        elif state.outcome is Outcome.PENDING and process.outcome is Outcome.PENDING:
            process.message = state.detail
    elif process.stopped and state.outcome in _OUTSIDE_CAUSES and process.outcome is not Outcome.SKIPPED:
        process.outcome, process.message = state.outcome, state.detail or process.message
    elif process.stopped and state.outcome is Outcome.PENDING and state.detail:
        process.outcome, process.message = Outcome.PENDING, f"requeued: {state.detail}"
