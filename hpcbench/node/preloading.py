"""Which libraries a row's workers find already imported, and which server they are forked from."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcbench.node import environment
from hpcbench.node.fork_server import ForkServer
from hpcbench.records.manifest import Row
from hpcbench.records.order import Order, Seat
from hpcbench.workloads import registry

_TRANSFORMERS = ("torch._dynamo", "transformers.modeling_utils")
# What these import only as they build a model. Every optimizer imports dynamo.
_OF_MODELS = {
    "image_classifier": ("torch._dynamo", "torchvision", "timm"),
    **dict.fromkeys(("generation", "serving", "transformer"), _TRANSFORMERS),
    **dict.fromkeys(("dit", "dlrm", "hashed_step", "rwkv", "stargan", "super_slomo"), ("torch._dynamo",)),
}


def libraries(row: Row) -> tuple[str, ...]:
    """Empty for a row that needs no torch, or that may set a variable before it imports it."""
    if row.workload == "fabric":
        return ("torch",) if row.device == "gpu" else ()
    # A user's module may set any, and a lone process on the CPUs may pin OpenMP's threads.
    if row.workload not in registry.builtin_names() or (row.device, row.slots, row.tiny) == ("cpu", 1, False):
        return ()
    if not registry.find(row.workload, Path()).build:
        return ()
    torchrun = ("torch.distributed.run",) if row.ranks > 1 else ()
    return ("torch", "hpcbench.worker.timed", *torchrun, *_OF_MODELS.get(row.workload, ()))


class Servers:
    """One lasts the job, for the commonest environment of its rows with libraries. Any other row gets its own."""

    def __init__(self, order: Order, seat: Seat, rows: Sequence[Row]) -> None:
        self._order, self._cpus = order, environment.usable_cpus(seat.cpus)
        counted = Counter(frozenset(self._env(row).items()) for row in rows if libraries(row))
        self._lasting = ForkServer(dict(max(counted, key=counted.__getitem__, default=())), order.folder)
        # While the inventory is taken. An import for a later row would disturb the first one's measurement.
        if rows and self._shares(rows[0]):
            # The row tries again, and records the error.
            with suppress(OSError):
                self._lasting.preload(libraries(rows[0]))

    @contextmanager
    def of(self, row: Row) -> Iterator[ForkServer]:
        server = self._lasting if self._shares(row) else ForkServer(self._env(row), self._order.folder)
        try:
            yield server
        finally:
            if server is not self._lasting:
                server.kill()

    def close(self) -> None:
        self._lasting.kill()

    def _shares(self, row: Row) -> bool:
        return bool(libraries(row)) and self._env(row) == self._lasting.env

    def _env(self, row: Row) -> dict[str, str]:
        return environment.for_row(os.environ, row, self._cpus, self._order.env)
