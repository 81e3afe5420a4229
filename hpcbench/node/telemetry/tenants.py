"""Tells the other processes on a GPU from our own."""

import os
from contextlib import suppress

import psutil

# It holds the context of its clients, ours among them.
_MPS_SERVER = "nvidia-cuda-mps"


class Tenants:
    """Of one GPU. With `delegates`, the benchmark may leave its work to a server or a container of its own."""

    def __init__(self, delegates: bool) -> None:
        self._delegates = delegates
        self._ours: set[int] = set()
        self._names: dict[int, str] = {}
        self._hidden: set[int] = set()

    def among(self, pids: set[int]) -> list[str] | None:
        """None where it cannot be told: from inside a container, the driver's ids are of no process at all."""
        hidden_before = self._hidden
        if new := pids - self._ours - self._names.keys() - hidden_before:
            self._identify(new)
        self._hidden = pids - self._ours - self._names.keys()
        if not pids & self._ours and (self._delegates or self._hidden or not pids):
            return None
        # One of ours that has just ended is hidden too, but only once.
        hidden = [f"pid {pid}" for pid in sorted(self._hidden & hidden_before)]
        return [name for pid in sorted(pids) if (name := self._names.get(pid))] + hidden

    def _identify(self, pids: set[int]) -> None:
        supervisor = psutil.Process()
        self._ours |= {os.getpid(), *(it.pid for it in supervisor.children(recursive=True))}
        callers = set()
        # A program that waits for hpcbench may hold a context of its own.
        with suppress(psutil.Error):
            callers = {it.pid for it in supervisor.parents()}
        for pid in pids - self._ours:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                harmless = pid in callers or process.name().startswith(_MPS_SERVER)
                self._names[pid] = (
                    "" if harmless else f"{process.name()} (pid {pid}, of {process.username()})"
                )
