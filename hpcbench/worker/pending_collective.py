"""Keeps the supervisor told of the collective that this rank waits in, since a hung rank can tell nobody.

A thread reads torch's flight recorder. Its counters are cheap, and its entries are read only when the counters
have stood still with a collective unfinished. The recorder is internal to torch: without it, a hang is still
ended, but its collective is not named.
"""

import os
import sys
import threading
import time
import traceback
from dataclasses import replace
from typing import Any, Self

import orjson
import torch.distributed as dist
from torch._C import _distributed_c10d

from hpcbench import console
from hpcbench.records.scratch import JOINING, STILL_S, TICK_S, PendingCollective, Scratch


class CollectiveWatch:
    """A context around a process group's life. Call `joined` once the group has formed."""

    def __init__(self, scratch: Scratch, slot: int) -> None:
        self._scratch, self._slot = scratch, slot
        dumps = ("_dump_nccl_trace_json", "_dump_fr_trace_json")
        self._dumps = [dump for name in dumps if (dump := getattr(_distributed_c10d, name, None))]
        self._joining = True
        self._counters: list[dict[str, Any]] = []
        self._moved_at = time.time()
        self._examined = False
        self._state = PendingCollective(time=0)
        self._turn = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="pending-collective", daemon=True)

    def __enter__(self) -> Self:
        if not self._dumps:
            console.note("this torch has no flight recorder, so a collective that hangs cannot be named.")
        self._thread.start()
        return self

    def joined(self) -> None:
        with self._turn:
            self._joining, self._state = False, PendingCollective(time=0)
            self._post()

    def __exit__(self, kind: object, error: BaseException | None, trace: Any) -> None:
        self._done.set()
        self._thread.join(1)
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            if not self._state.waits_in:
                self._state = PendingCollective(time=0, waits_in=_collective_of(trace), since=time.time())
        else:
            self._state = PendingCollective(time=0)
        self._post()

    def _follow(self) -> None:
        while True:
            with self._turn:
                try:
                    self._look()
                except (LookupError, RuntimeError, TypeError, ValueError) as error:
                    console.note(
                        f"a collective that hangs cannot be named, since torch's recorder differs: {error!r}"
                    )
                    self._dumps, self._state = [], PendingCollective(time=0)
                self._post()
            if self._done.wait(TICK_S):
                return

    def _look(self) -> None:
        if self._joining:
            self._state = PendingCollective(time=0, waits_in=JOINING, since=self._moved_at)
            return
        counters = [orjson.loads(dump(False)).get("pg_status", {}) for dump in self._dumps]
        if counters != self._counters:
            self._counters, self._moved_at, self._examined = counters, time.time(), False
            self._state = PendingCollective(time=0)
        elif not self._examined and time.time() - self._moved_at >= STILL_S:
            self._examined = True
            for dump, groups in zip(self._dumps, counters, strict=True):
                if _busy(groups) and (entry := oldest_unfinished(orjson.loads(dump(True)))):
                    self._state = PendingCollective(
                        time=0,
                        waits_in=entry["profiling_name"].rpartition(":")[2],
                        number=entry["p2p_seq_id" if entry["is_p2p"] else "collective_seq_id"],
                        since=self._moved_at,
                    )

    def _post(self) -> None:
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        at = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
        ended = self._done.is_set()
        self._scratch.post_pending_collective(
            self._slot, replace(self._state, time=time.time(), at="" if ended else at)
        )


def oldest_unfinished(trace: dict[str, Any]) -> dict[str, Any] | None:
    """NCCL never retires the parts of a batch of sends, so only what follows a group's last retired entry counts."""
    busy = _busy(trace["pg_status"])
    first: dict[int, dict[str, Any]] = {}
    for entry in trace.get("entries", ()):
        if entry["retired"]:
            first.pop(entry["pg_id"], None)
        elif str(entry["pg_id"]) in busy:
            first.setdefault(entry["pg_id"], entry)
    return min(first.values(), key=lambda entry: entry["record_id"], default=None)


def _busy(groups: dict[str, Any]) -> set[str]:
    return {
        group
        for group, counts in groups.items()
        if counts["last_enqueued_collective"] != counts["last_completed_collective"]
    }


def _collective_of(trace: Any) -> str:
    frames = traceback.extract_tb(trace)
    return next(
        (frame.name for frame in frames if frame.filename.endswith("distributed_c10d.py")), "a collective"
    )
