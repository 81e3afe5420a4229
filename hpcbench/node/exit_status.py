"""Decides how a process ended. It is ok only with a result, no failure, and exit code 0."""

import math
import re
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

from hpcbench.node.hang import Diagnosis
from hpcbench.records.events import Exit, Failure, Result
from hpcbench.records.outcomes import Outcome

LOG_LINES = 40

# What a rank says when it is only the victim of another's death.
_PEER_GONE = re.compile(
    r"(closed|reset) by (remote )?peer|Broken pipe|ncclRemoteError|remote process exited|DistNetworkError",
    re.IGNORECASE,
)
_OF_THE_GROUP = re.compile(r"NCCL|[Gg]loo|Dist\w*Error")
_TORCHRUN_STOPPED = re.compile(r"^.* Received \S+ death signal", re.MULTILINE)
_TORCHRUN_CAUSE = re.compile(r"failed \(exitcode: (-?\d+)\) local_rank: (\d+)")


@dataclass(frozen=True)
class Interruption:
    """Why the supervisor ended the processes, or never started them."""

    outcome: Outcome
    message: str
    from_outside: bool = False


@dataclass
class Report:
    """What a worker has sent so far."""

    result: Result | None = None
    failure: Failure | None = None
    # False for a program that is judged by its exit code alone.
    rated: bool = True
    _failed_at: float = math.inf

    def fail(self, failure: Failure) -> None:
        """The first counts."""
        if self.failure is None:
            self.failure = failure
            self._failed_at = time.monotonic() if Outcome(failure.outcome).failed else math.inf

    def failed_for(self, seconds: float) -> bool:
        return time.monotonic() - self._failed_at > seconds

    @property
    def has_result(self) -> bool:
        return self.result is not None and (not self.rated or 0 < (self.result.perf or 0) < math.inf)


def judge(
    slot: int, report: Report, code: int, log: str, interruption: Interruption | None, oom_killed: bool
) -> Exit:
    tail = "\n".join(line[:500] for line in _before_torchrun_summary(log).splitlines()[-LOG_LINES:])

    def ended(outcome: str, message: str, *, stopped: bool = False, at: float | None = None) -> Exit:
        return Exit(outcome=outcome, message=message, log=tail, stopped=stopped, time=at or time.time())

    if failure := report.failure:
        victim = bool(_PEER_GONE.search(failure.message))
        if not (victim and interruption):
            return ended(failure.outcome, failure.message, stopped=victim, at=failure.time)
    elif code == 0 and report.has_result:
        return Exit(outcome=Outcome.OK, time=time.time())
    if interruption:
        return ended(interruption.outcome, interruption.message, stopped=interruption.from_outside)
    if cause := _TORCHRUN_CAUSE.search(log):
        if int(cause[2]) != slot:
            return ended(Outcome.FAILED, f"stopped, since local rank {cause[2]} failed", stopped=True)
        code = int(cause[1]) if int(cause[1]) >= 0 else 128 - int(cause[1])
    if code == 128 + signal.SIGKILL and oom_killed:
        return ended(
            Outcome.OUT_OF_MEMORY, "killed by the kernel at the job's memory limit. Raise resources.memory"
        )
    if code - 128 in signal.valid_signals():
        from_outside = code - 128 in (signal.SIGKILL, signal.SIGTERM)
        return ended(
            Outcome.FAILED,
            f"ended by signal {code - 128} ({signal.strsignal(code - 128)})",
            stopped=from_outside,
        )
    last_words = next((line for line in reversed(tail.splitlines()) if line.strip()), "it printed nothing")
    return ended(
        Outcome.FAILED, f"exit code {code}: {last_words}" if code else "it ended without a usable result"
    )


def ended_by_the_group(reports: list[Report], code: int) -> bool:
    """Whether ranks died without a word, or failed in a collective, so that the other ranks may know why."""
    messages = [report.failure.message for report in reports if report.failure]
    return bool(code) and all(_OF_THE_GROUP.search(message) for message in messages)


def first_to_die(log: str) -> int | None:
    """The slot that torchrun names, before it ends the others."""
    cause = _TORCHRUN_CAUSE.search(log)
    return int(cause[2]) if cause else None


def explained(ended: Exit, rank: int, diagnosis: Diagnosis, warnings: list[str]) -> Exit:
    """In a hang the ranks that never arrived are the cause, and those that waited for them are not."""
    if not Outcome(ended.outcome).failed:
        return ended
    ended = replace(ended, log="\n".join([ended.log, *(line for line in warnings if line not in ended.log)]))
    if diagnosis.timed_out and diagnosis.stuck and (ended.stopped or ended.outcome == Outcome.TIMEOUT):
        stopped = rank not in diagnosis.absent
        ended = replace(ended, outcome=Outcome.TIMEOUT, message=diagnosis.timed_out, stopped=stopped)
    if diagnosis.message:
        ended = replace(ended, message=f"{ended.message.rstrip('.')}. {diagnosis.message}")
    return ended


def oom_kills() -> int:
    """How many processes the kernel has killed in this job's memory cgroup."""
    try:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            file = {"": f"{group}/memory.events", "memory": f"/memory{group}/memory.oom_control"}.get(
                controllers
            )
            path = Path(f"/sys/fs/cgroup{file}")
            if file and path.exists() and (count := re.search(r"oom_kill (\d+)", path.read_text())):
                return int(count[1])
    except OSError:
        pass
    return 0


def _before_torchrun_summary(log: str) -> str:
    """torchrun follows a worker's error, or its own signal, with pages of its own traceback."""
    cause = _TORCHRUN_CAUSE.search(log)
    return log[: cause.end()] if cause else _TORCHRUN_STOPPED.split(log, maxsplit=1)[0]
