"""The process group of a distributed job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from typing import Any

import torch.distributed as dist

from hpcbench.measure.device import Device
from hpcbench.measure.network import NcclLog, gloo_facts
from hpcbench.records.assignment import Assignment
from hpcbench.records.scratch import Scratch, collective_patience_s
from hpcbench.worker.pending_collective import CollectiveWatch

# The supervisor ends a hang first, and can say more. torch's own timeout is for a run by hand.
_TIMEOUT_MARGIN_S = 30
# Internal to torch. Importing it registers the backend "fake".
_STAND_IN = "torch.testing._internal.distributed.fake_pg"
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
    scratch = Scratch(assignment.scratch)
    log = NcclLog(assignment.scratch) if device.is_gpu else None
    if log:
        log.link_from(scratch.nccl_log(assignment.slot))
    network = (log.facts if log else gloo_facts) if between_nodes else dict
    with CollectiveWatch(scratch, assignment.slot) as watch:
        try:
            dist.init_process_group(
                backend,
                rank=assignment.rank,
                world_size=assignment.world_size,
                timeout=timedelta(seconds=collective_patience_s(assignment.row) + _TIMEOUT_MARGIN_S),
                device_id=device.where if device.is_gpu else None,
            )
            watch.joined()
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


def has_stand_in() -> bool:
    try:
        import_module(_STAND_IN)
    except (ImportError, AttributeError):
        return False
    return True


@contextmanager
def stand_in_group(device: Device) -> Iterator[None]:
    """A group whose collectives return at once, so that a rank can try its share of a step alone."""
    if device.position.world_size == 1:
        yield
        return
    import_module(_STAND_IN)
    position = device.position
    dist.init_process_group(
        "fake", store=dist.HashStore(), rank=position.rank, world_size=position.world_size
    )
    try:
        yield
    finally:
        dist.destroy_process_group()
