"""The process group of a distributed job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from hpcbench.measure.device import Device
from hpcbench.records.assignment import Assignment
from hpcbench.worker.network import NcclLog, gloo_facts

# torch's own limit for gloo is 30 minutes.
_LONGEST_WAIT_SECONDS = 600
# If DDP holds the last reference to a gloo group, it frees the group while holding the GIL, and waits for ever
# for a thread that needs the GIL. Seen with torch 2.11.
_never_freed: list[object] = []


@contextmanager
def process_group(device: Device, assignment: Assignment) -> Iterator[Callable[[], dict[str, Any]]]:
    """Yields a function that says which backend, transport and interface have been used."""
    if assignment.world_size == 1:
        yield dict
        return
    backend = "nccl" if device.is_gpu else "gloo"
    between_nodes = assignment.row.nodes > 1
    log = NcclLog(assignment.scratch) if device.is_gpu and between_nodes else None
    network = log.facts if log else gloo_facts if between_nodes else dict
    try:
        dist.init_process_group(
            backend,
            rank=assignment.rank,
            world_size=assignment.world_size,
            timeout=timedelta(seconds=min(assignment.row.max_duration_s, _LONGEST_WAIT_SECONDS)),
            device_id=device.where if device.is_gpu else None,
        )
        yield lambda: {"backend": backend} | network()
    finally:
        if log:
            log.show_warnings()
    # Not after a failure, when it could wait for ranks that are stuck in a collective.
    leave_group()


def leave_group() -> None:
    # A barrier holds no tensor. A gloo thread that frees one while Python exits aborts the process.
    dist.barrier()
    _never_freed.append(dist.group.WORLD)
    dist.destroy_process_group()


@contextmanager
def stand_in_group(device: Device) -> Iterator[None]:
    """A group whose collectives return at once, so that a rank can try its share of a step alone."""
    if device.position.world_size == 1:
        yield
        return
    from torch.testing._internal.distributed.fake_pg import FakeStore

    position = device.position
    dist.init_process_group("fake", store=FakeStore(), rank=position.rank, world_size=position.world_size)
    try:
        yield
    finally:
        dist.destroy_process_group()
