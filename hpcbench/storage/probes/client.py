"""A node writes files in several streams, and reads them back past its own cache."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from hpcbench.errors import BenchmarkFailed
from hpcbench.inputs.units import format_duration
from hpcbench.storage.dataset import noise_files
from hpcbench.storage.emulator.loader import busy_seconds
from hpcbench.storage.fs import page_cache
from hpcbench.storage.fs.reader import Buffer
from hpcbench.storage.fs.store import require_space, store_of
from hpcbench.storage.output.metrics import BUSY_SHARE
from hpcbench.storage.spec.folders import Folder

NAMES = "client-*/stream-*"


@dataclass(frozen=True)
class Phase:
    bytes: int
    seconds: float
    cpu_bound: bool
    cached_share: float = 0.0


class Client:
    """Every call to storage is made in a thread that nothing waits for, since a hung mount never returns."""

    def __init__(self, folder: Folder, size: int, streams: int, cache: str, patience: float) -> None:
        self._folder, self._cache, self._patience = folder, cache, patience
        self._store, self._size = store_of(folder), size // streams
        own = f"{folder}/client-{secrets.token_hex(8)}"
        self._paths = [f"{own}/stream-{number}" for number in range(streams)]
        self._buffers = [Buffer(direct=cache == "direct" and self._store.cached) for _ in self._paths]
        self._pieces_written = 0

    def write(self) -> Phase:
        size = self._size * len(self._paths)
        self._watched(
            "looking at", [lambda: require_space(self._store, str(self._folder), size, "the files")]
        )
        return self._timed("writing to", [partial(self._write, path) for path in self._paths])

    def read(self) -> Phase:
        watched = self._paths if self._store.cached else []
        probes = [(path, 0.0, 1.0) for path in watched]
        [cache] = self._watched("evicting", [lambda: page_cache.Watch(self._cache, lambda: watched, probes)])
        reads = zip(self._paths, self._buffers, strict=True)
        phase = self._timed(
            "reading from",
            [partial(noise_files.read, self._store, path, self._size, buffer) for path, buffer in reads],
        )
        [share] = self._watched("looking at", [lambda: cache.cached_share(phase.bytes)])
        return replace(phase, cached_share=share)

    def remove(self) -> None:
        self._watched("deleting from", [lambda: self._store.delete(filter(self._store.is_ours, self._paths))])

    def _write(self, path: str) -> None:
        label = secrets.token_hex(8)

        def content() -> Iterator[bytes | memoryview]:
            for piece in noise_files.content(self._size, label):
                self._pieces_written += 1
                yield piece

        self._store.create(path, self._size, content, True)

    def _timed(self, doing: str, streams: Sequence[Callable[[], None]]) -> Phase:
        def timed(stream: Callable[[], None]) -> tuple[float, float]:
            busy = busy_seconds()
            stream()
            return time.perf_counter() - began, busy_seconds() - busy

        began = time.perf_counter()
        seconds, busy = max(self._watched(doing, [partial(timed, stream) for stream in streams]))
        return Phase(self._size * len(streams), seconds, busy >= BUSY_SHARE * seconds)

    def _watched(self, doing: str, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        answers: SimpleQueue[Any] = SimpleQueue()

        def answer(call: Callable[[], Any]) -> None:
            try:
                answers.put(call())
            except Exception as error:  # noqa: BLE001 - it is raised again below
                answers.put(error)

        for call in calls:
            threading.Thread(target=answer, args=(call,), daemon=True).start()
        results, progress, since = list[Any](), self._progress(), time.monotonic()
        while len(results) < len(calls):
            with suppress(Empty):
                results.append(answers.get(timeout=min(1.0, self._patience / 4)))
            if (now := (*self._progress(), len(results))) != progress:
                progress, since = now, time.monotonic()
            elif time.monotonic() - since > self._patience:
                raise Hung(
                    f"its storage hangs: {doing} {self._folder} made no progress for "
                    f"{format_duration(self._patience)}. Look at this node's mount, or raise options.patience"
                )
        if error := next((result for result in results if isinstance(result, Exception)), None):
            raise error
        return results

    def _progress(self) -> tuple[int, ...]:
        return self._pieces_written, *(buffer.bytes_read for buffer in self._buffers)


class Hung(BenchmarkFailed):
    """Nothing more should be asked of this storage."""
