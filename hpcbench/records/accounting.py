"""Accounts for every planned process, from the manifest, the ledger and the record files."""

import io
import math
import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import orjson

from hpcbench.errors import UserError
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
# A failure's message holds this when a result was verified, and was not right.
WRONG_ANSWER = "wrong answer:"
# The paths of a task's record files, by attempt and requeue.
_Files = dict[tuple[int, int], list[str]]
# A `windows` event's items and seconds, as doubles.
Packed = tuple[bytes, bytes]
_READ_BYTES = 2**16
# Shared by the processes whose readings are kept elsewhere, and never written to.
NOTHING: dict[str, Any] = {}


@dataclass(slots=True)
class Process:
    # None when no node is known, as for a job that never started.
    node: str | None
    node_rank: int
    slot: int
    task: int = 0
    outcome: Outcome = Outcome.PENDING
    message: str = ""
    log: str = ""
    stopped: bool = False
    ended_at: float | None = None
    # The `result` event. It is None unless the outcome is ok.
    result: dict[str, Any] | None = None
    # The `failure` event, which stands even if the supervisor did not live to give its verdict.
    failure: dict[str, Any] | None = None
    # What its hello and its monitor said of its device, and the monitor's metrics. The result has its own.
    facts: dict[str, Any] = field(default_factory=dict)
    monitored: dict[str, float] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    # Each `windows` event's items and seconds, packed as doubles, or None once one is damaged.
    packed: list[Packed] | None = field(default_factory=list)
    # Left for `results` to set: its GPU's number on its node, and where it packed the windows.
    device: int = 0
    windows: int = 0

    @property
    def wrong_answer(self) -> bool:
        return self.outcome.failed and WRONG_ANSWER in str(self.message).lower()


@dataclass(slots=True)
class TaskAccount:
    """An attempt at a task. Only the latest counts."""

    task: Task
    row: Row
    attempt: int
    restart: int
    job_id: str | None
    # By node, then by slot. All `row.nodes * row.slots` of them, whatever happened.
    processes: list[Process]
    # The `start` event of each node that wrote one.
    starts: dict[str, dict[str, Any]]
    # Those before it that left a record, oldest first.
    earlier: Sequence["TaskAccount"] = ()

    @property
    def decisive(self) -> Process:
        """The process that speaks for the whole job: the first cause of a failure, or else rank 0."""
        ok = Outcome.OK
        others = [process for process in self.processes if process.outcome is not ok]
        if failed := [process for process in others if process.outcome.failed]:
            return min(failed, key=lambda it: (not it.wrong_answer, it.stopped, it.ended_at or math.inf))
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


def _record_files(run: RunFolder) -> dict[int, _Files]:
    files: dict[int, _Files] = {}
    folder, pattern = f"{run.records}/", re.compile(r"(\d+)\.(\d+)\.(\d+)\..*\.jsonl")
    for name in sorted(os.listdir(folder)) if run.records.is_dir() else ():
        if match := pattern.fullmatch(name):
            task, attempt, restart = map(int, match.groups())
            files.setdefault(task, {}).setdefault((attempt, restart), []).append(folder + name)
    return files


def _account_task(task: Task, row: Row, ledger: Ledger, files: _Files) -> TaskAccount:
    launch = ledger.launches.get(task.id)
    *before, latest = sorted({*files, max([*files, (launch.attempt if launch else 1, 0)])})
    account, damaged = _read_attempt(task, row, latest, files.get(latest, []))
    _settle_attempt(account, _job_state(launch, ledger), damaged)
    if launch:
        account.job_id = launch.job_id
    if before:
        account.earlier = [_earlier(task, row, ledger, key, files) for key in before]
    return account


def _earlier(task: Task, row: Row, ledger: Ledger, key: tuple[int, int], files: _Files) -> TaskAccount:
    account, damaged = _read_attempt(task, row, key, files[key])
    state = ledger.states.get(str(account.job_id))
    # A requeued job keeps its id, so Slurm's last word is on a later run of it.
    if any(attempt == key[0] and restart > key[1] for attempt, restart in files):
        state = JobState(Outcome.LOST, "its job was requeued")
    _settle_attempt(account, state if state and state.outcome.ended else JobState(Outcome.LOST), damaged)
    for process in account.processes:
        process.packed = None
    return account


def _read_attempt(task: Task, row: Row, key: tuple[int, int], paths: list[str]) -> tuple[TaskAccount, bool]:
    slots = range(row.slots)
    processes = [Process(None, rank, slot, task.id) for rank in range(row.nodes) for slot in slots]
    account, damaged = TaskAccount(task, row, *key, None, processes, {}), False
    for path in paths:
        start, cut = _read_record(path, row, processes)
        damaged |= cut
        if start:
            account.starts[start["node"]] = start
            account.job_id = account.job_id or start.get("job_id")
    return account, damaged


def _settle_attempt(account: TaskAccount, state: JobState, damaged: bool) -> None:
    ok, row = Outcome.OK, account.row
    for process in account.processes:
        if process.outcome is ok:
            perf = process.result.get("perf") if process.result else None
            whole = type(perf) in (float, int) and (0 < perf < math.inf or not row.rated)  # type: ignore[operator]
            if whole and not process.failure:
                continue
            process.outcome, process.message = Outcome.LOST, "its result is damaged"
            _admit_failure(process)
        if process.node is None:
            starts = account.starts.values()
            hosts = next((start.get("hosts", ()) for start in starts), account.task.hosts or state.hosts)
            process.node = hosts[process.node_rank] if len(hosts) == row.nodes else None
        _settle(process, state, damaged)


def _job_state(launch: Launch | None, ledger: Ledger) -> JobState:
    if launch is None or launch.job_id is None:
        refusal = f": {launch.refusal}" if launch and launch.refusal else ""
        return JobState(Outcome.LOST, f"never queued{refusal}")
    return ledger.states.get(launch.job_id) or JobState(Outcome.PENDING)


def _read_record(path: str, row: Row, processes: list[Process]) -> tuple[dict[str, Any] | None, bool]:
    start: dict[str, Any] | None = None
    mine: list[Process] = []
    damaged = False
    # The quickest way to a file's lines, by a third of the time that parsing them takes.
    for line in io.BytesIO(_content(path)):
        try:
            if "slot" in (event := orjson.loads(line)):
                if apply := _APPLY.get(event["event"]):
                    apply(event, mine[event["slot"]])
            elif event["event"] == "start":
                if event["format"] > FORMAT_VERSION:
                    raise UserError(f"{path} has a newer format. Upgrade hpcbench to read it.")
                mine = processes[event["node_rank"] * row.slots :][: row.slots]
                _start(event, mine)
                start = event
        except (LookupError, TypeError, ValueError):
            damaged = True
    return start, damaged


def _content(path: str) -> bytes:
    """A file object would double the cost of reading a fleet's small files."""
    descriptor, pieces = os.open(path, os.O_RDONLY), []
    try:
        while piece := os.read(descriptor, _READ_BYTES):
            pieces.append(piece)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)
    return b"".join(pieces)


def _start(event: dict[str, Any], processes: list[Process]) -> None:
    node, flags = event["node"], tuple(event["flags"])
    pending, running = Outcome.PENDING, Outcome.RUNNING
    for process in processes:
        if process.outcome is pending or not process.outcome.failed:
            process.node, process.outcome, process.flags = node, running, flags


def _windows(event: dict[str, Any], process: Process) -> None:
    if process.packed is not None:
        items, seconds = event["items"], event["seconds"]
        pack = _packer(len(items))
        try:
            process.packed.append((pack(*items), pack(*seconds)))
        except struct.error:
            process.packed = None


@lru_cache(maxsize=1024)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}d").pack


def _hello(event: dict[str, Any], process: Process) -> None:
    process.facts.update(event["facts"])


def _monitor(event: dict[str, Any], process: Process) -> None:
    process.facts.update(event["facts"])
    process.monitored.update(event["metrics"])
    if flags := event["flags"]:
        process.flags += tuple(flags)


def _result(event: dict[str, Any], process: Process) -> None:
    if type(event["metrics"]) is not dict or type(event["facts"]) is not dict:
        raise TypeError
    process.result = event
    if flags := event["flags"]:
        process.flags += tuple(flags)


def _failure(event: dict[str, Any], process: Process) -> None:
    if _OUTCOMES[event["outcome"]].failed:
        process.failure = process.failure or event


def _exit(event: dict[str, Any], process: Process) -> None:
    # Whatever a record says afterwards, a process that has failed does not pass.
    if process.ended_at is None or not process.outcome.failed:
        verdict = _OUTCOMES[event["outcome"]], event["message"], event["log"], event["stopped"], event["time"]
        process.outcome, process.message, process.log, process.stopped, process.ended_at = verdict


_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_APPLY = {
    "windows": _windows,
    "hello": _hello,
    "monitor": _monitor,
    "result": _result,
    "failure": _failure,
    "exit": _exit,
}


def _admit_failure(process: Process) -> None:
    if failure := process.failure:
        process.outcome, process.message = Outcome(failure["outcome"]), failure.get("message", "")
        process.stopped, process.ended_at = False, failure.get("time")


def _settle(process: Process, state: JobState, damaged: bool) -> None:
    """Joins what the process's supervisor saw with what became of its job."""
    process.result = None
    if (
        state.outcome.ended
        and WRONG_ANSWER in str(process.failure and process.failure.get("message")).lower()
    ):
        _admit_failure(process)
    elif not process.outcome.ended:
        if state.outcome.ended:
            process.outcome, process.stopped = state.outcome, True
            cut = "its record is cut short; " if damaged else ""
            process.message = cut + (state.detail or "its job ended without a result")
        elif state.outcome is Outcome.PENDING and process.outcome is Outcome.PENDING:
            process.message = state.detail
    elif process.stopped and state.unsure_since:
        process.outcome, process.message = Outcome.RUNNING, state.detail
    elif process.stopped and state.outcome in _OUTSIDE_CAUSES and process.outcome is not Outcome.SKIPPED:
        process.outcome, process.message = state.outcome, state.detail or process.message
    elif process.stopped and state.outcome is Outcome.PENDING and state.detail:
        process.outcome, process.message = Outcome.PENDING, f"requeued: {state.detail}"
