"""Explains a distributed job that hung or aborted: the collective, who never came to it, and NCCL's warnings.

Each supervisor knows only its own ranks. The first to meet trouble asks on the board, the others answer, and
one of them posts the diagnosis, so that a large job's answers are read once.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hpcbench import limits
from hpcbench.files import tail_of
from hpcbench.inputs.units import format_bytes, format_duration
from hpcbench.records.board import Board
from hpcbench.records.manifest import Row
from hpcbench.records.order import Seat
from hpcbench.records.process import NEVER_ARRIVED
from hpcbench.records.run_folder import file_safe
from hpcbench.records.scratch import STILL_S, TICK_S, PendingCollective, Scratch, collective_patience_s

_ANSWER_WITHIN_S = 8.0
# A rank whose last word is this much older than another's is frozen.
_SILENT_S = 10.0
# At the deadline, a shorter wait may be that of an ordinary step.
_SLOW_STEP_S = 20.0
_MOST_NAMED = 8
_MOST_WARNINGS = 20
_PINNING_FAILED = re.compile(r"ibv_(reg_\w*mr|create_[cq][qp]).*failed|Cannot allocate memory")


@dataclass(frozen=True)
class Diagnosis:
    message: str = ""
    # The ranks that never arrived. The others only waited for them.
    absent: list[int] = field(default_factory=list)
    # Whether any rank waited in a collective. If so and none is absent, no rank is to blame.
    stuck: bool = False
    # Why a supervisor ended it, where nothing had failed.
    timed_out: str = ""


@dataclass(frozen=True)
class Answer:
    """One node's ranks, by slot."""

    ranks: list[PendingCollective | None]
    warning: str = ""
    # The slot whose death made torchrun end the others, so that those are not to blame.
    died: int | None = None


class Inquiry:
    def __init__(
        self,
        row: Row,
        seat: Seat,
        scratch: Scratch,
        board: Board,
        stopping: Callable[[], object],
        clock_offset_s: float = 0.0,
    ) -> None:
        self._row, self._seat, self._scratch, self._board, self._stopping = (
            row,
            seat,
            scratch,
            board,
            stopping,
        )
        self._clock_offset_s = clock_offset_s
        self._name = file_safe(seat.node)
        self._asked_at: float | None = None
        self._answer: Answer | None = None
        self._diagnosis: Diagnosis | None = None

    def is_hung(self) -> bool:
        """Also answers another node's question, once this node's ranks have had time to stand still."""
        if self._row.nodes > 1 and self._answer is None and self._board.names("asking."):
            self._asked_at = self._asked_at or time.monotonic()
            if time.monotonic() - self._asked_at > STILL_S + 2 * TICK_S:
                self.answer()
        since = [rank.since for rank in self._ranks() if rank and rank.waits_in]
        return bool(since) and time.time() + self._clock_offset_s - min(since) > collective_patience_s(
            self._row
        )

    def answer(self, log: str = "", died: int | None = None) -> Answer:
        if self._answer is None:
            warnings = [line for slot in range(self._row.slots) for line in self.nccl_warnings(slot, log)]
            self._answer = Answer(self._ranks(), _with_advice(warnings[-1]) if warnings else "", died)
            if self._row.nodes > 1:
                with suppress(OSError):
                    self._board.post(f"ranks.{self._name}", asdict(self._answer))
        return self._answer

    def explain(self, log: str = "", died: int | None = None, timed_out: str = "") -> Diagnosis:
        """Asks the other nodes, which takes a few seconds."""
        own = self.answer(log, died)
        if self._diagnosis is None and self._row.nodes == 1:
            self._diagnosis = self._diagnose({self._seat.hosts[0]: own}, timed_out)
        elif self._diagnosis is None:
            with suppress(OSError, ValueError):
                self._confer(timed_out)
        return self.known()

    def known(self) -> Diagnosis:
        """What this node or another has found out so far."""
        if self._diagnosis is None and self._row.nodes > 1 and self._board.names("diagnosis"):
            with suppress(OSError, ValueError):
                self._diagnosis = Diagnosis(**self._board.read("diagnosis"))
        return self._diagnosis or Diagnosis()

    def nccl_warnings(self, slot: int, log: str = "") -> list[str]:
        """`log` is what the ranks printed, which holds them when the user sends NCCL's log there."""
        text = tail_of(self._scratch.nccl_log(slot), 2**20) or log
        lines = (line.strip()[:500] for line in text.splitlines() if "NCCL WARN" in line)
        return list(dict.fromkeys(lines))[-_MOST_WARNINGS:]

    def _ranks(self) -> list[PendingCollective | None]:
        """By the first node's clock, or the ranks of a node whose clock is behind would seem frozen."""
        ranks, offset = map(self._scratch.pending_collective, range(self._row.slots)), self._clock_offset_s
        return [it and replace(it, time=it.time + offset, since=it.since + offset) for it in ranks]

    def _diagnose(self, answers: dict[str, Answer], timed_out: str) -> Diagnosis:
        least_wait_s = min(_SLOW_STEP_S, collective_patience_s(self._row) / 2) if timed_out else 0.0
        return replace(
            diagnose(answers, self._seat.hosts, self._row.slots, least_wait_s), timed_out=timed_out
        )

    def _confer(self, timed_out: str) -> None:
        board = self._board
        if not board.names("asking."):
            board.post(f"asking.{self._name}")
        self._wait_for(lambda: len(board.names("ranks.") + board.names("passed.")) >= self._row.nodes)
        if board.names("asking.")[:1] != [f"asking.{self._name}"]:
            self._wait_for(lambda: False)
        if board.names("diagnosis"):
            return
        answered, passed = set(board.names("ranks.")), set(board.names("passed."))
        answers = {}
        for host in self._seat.hosts:
            if (name := f"ranks.{file_safe(host)}") in answered:
                answers[host] = _parse(board.read(name))
            elif f"passed.{file_safe(host)}" in passed:
                answers[host] = Answer([])
        self._diagnosis = self._diagnose(answers, timed_out)
        board.post("diagnosis", asdict(self._diagnosis))

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        give_up = time.monotonic() + _ANSWER_WITHIN_S
        while not (
            condition() or self._board.names("diagnosis") or self._stopping() or time.monotonic() > give_up
        ):
            time.sleep(0.1)


def diagnose(
    answers: Mapping[str, Answer], hosts: Sequence[str], slots: int, least_wait_s: float = 0.0
) -> Diagnosis:
    """A job whose longest wait is under `least_wait_s` was merely slow."""
    waiting, absent = _sort_ranks(answers, hosts, slots)
    warned = [f"NCCL on {host}: {answers[host].warning}" for host in answers if answers[host].warning]
    if not waiting or max(rank.time - rank.since for rank in waiting) < least_wait_s:
        return Diagnosis(". ".join(warned[:2]))
    first = min(waiting, key=lambda rank: (rank.since // STILL_S, rank.number))
    collective = f"{first.waits_in} no. {first.number}" if first.number else str(first.waits_in)
    longest = max(rank.time - rank.since for rank in waiting)
    wait = f"{len(waiting)} of {len(hosts) * slots} ranks waited in {collective}"
    wait += f" for {format_duration(round(longest))}" if longest >= 1 else ""
    others = sorted({str(rank.waits_in) for rank in waiting} - {first.waits_in})
    if absent:
        named = [f"rank {rank} on {hosts[rank // slots]}{clue}" for rank, clue in sorted(absent.items())]
        more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        cause = f"{', '.join(named[:_MOST_NAMED])}{more} {NEVER_ARRIVED}"
    elif others:
        cause = f"some were in {', '.join(others)} instead, so they are out of step, or a link has failed"
    else:
        cause = "none is missing, so suspect a link between them, or a GPU that has stopped"
    return Diagnosis(". ".join([f"{wait}; {cause}", *warned[:2]]), sorted(absent), stuck=True)


def _sort_ranks(
    answers: Mapping[str, Answer], hosts: Sequence[str], slots: int
) -> tuple[list[PendingCollective], dict[int, str]]:
    """Those that wait, and those that do not, each with a clue. One that waits for another is not to blame."""
    newest = max((rank.time for answer in answers.values() for rank in answer.ranks if rank), default=0.0)
    waiting: dict[int, PendingCollective] = {}
    absent: dict[int, str] = {}
    for number, host in enumerate(hosts):
        if (answer := answers.get(host)) is None:
            absent |= dict.fromkeys(range(number * slots, (number + 1) * slots), " (its node is silent)")
            continue
        dead = answer.ranks[answer.died] if answer.died is not None else None
        bystanders = answer.died is not None and not (dead and dead.waits_in)
        for slot, rank in enumerate(answer.ranks):
            if rank and rank.waits_in:
                waiting[number * slots + slot] = rank
            elif slot == answer.died:
                absent[number * slots + slot] = " (it died)"
            elif not bystanders:
                clue = "still starting" if rank is None else f"last at {rank.at}" if rank.at else "it failed"
                absent[number * slots + slot] = f" ({clue})"
    if not absent:
        absent = {
            number: " (it is frozen)" for number, rank in waiting.items() if newest - rank.time > _SILENT_S
        }
    return [rank for number, rank in waiting.items() if number not in absent], absent


def _parse(posted: dict[str, Any]) -> Answer:
    return Answer(
        [rank and PendingCollective(**rank) for rank in posted["ranks"]], posted["warning"], posted["died"]
    )


def _with_advice(line: str) -> str:
    warning = line.partition("NCCL WARN")[2].strip().rstrip(".")
    if _PINNING_FAILED.search(warning) and (locked := limits.locked_memory_bytes()) is not None:
        return f"{warning} (memlock is {format_bytes(locked)} there; see `hpcbench doctor`)"
    return warning
