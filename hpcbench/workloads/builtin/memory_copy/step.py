from dataclasses import replace

import torch

from hpcbench.errors import BenchmarkFailed, Unsupported
from hpcbench.measure.device import Device
from hpcbench.measure.peaks import peak_share
from hpcbench.measure.step import Step, Timing
from hpcbench.records.events import Result
from hpcbench.workloads.builtin.memory_copy import CopyOptions

# A prime, so that no stretch of a power of two repeats another.
_RANDOM_WORDS = 1_000_003


def _fill(words: torch.Tensor) -> None:
    """With no zeros, and from a short random stretch, since a host's generator takes seconds for each GiB."""
    stretch = words.new_empty(_RANDOM_WORDS).random_(1, None)
    for part in words.split(_RANDOM_WORDS):
        part.copy_(stretch[: len(part)])


def build(options: CopyOptions, device: Device) -> Step:
    host = torch.device("cpu")
    if options.path == "peer" and (device.position.slots < 2 or " MIG " in device.name):
        raise Unsupported("a copy between GPUs needs two whole ones on the node.")
    if (
        options.path == "peer"
        and device.is_gpu
        and not torch.cuda.can_device_access_peer(device.where, device.neighbour)
    ):
        # Still measured, so that a GPU that has lost its links reads slow beside the rest.
        device.flags.add("no_peer_access")
    ends = {
        "device": (device.where, device.where),
        "host_to_device": (host, device.where),
        "device_to_host": (device.where, host),
        "peer": (device.where, device.neighbour),
        "host": (host, host),
    }[options.path]
    # Zeroing is parallel, so each page starts out near the thread that will copy it.
    source, target = (
        torch.zeros(
            options.size // 4, dtype=torch.int32, device=end, pin_memory=device.is_gpu and end == host
        )
        for end in ends
    )
    _fill(source)
    # Within one memory, each byte is read and then written, as STREAM counts it.
    moved = source.nbytes * (2 if options.path in ("device", "host") else 1)

    def conclude(timing: Timing) -> Result:
        # Only now: between windows, a pause in one GPU's copies would speed up those that share its link.
        if not torch.equal(target.to(device.where), source.to(device.where)):
            raise BenchmarkFailed("wrong answer: the copy differs from its source.")
        share = peak_share(device.name, "memory", timing.result.perf) if options.path == "device" else {}
        return replace(timing.result, metrics=share)

    return Step(
        run=lambda: target.copy_(source, non_blocking=True), items=moved / 1e9, flops=0, conclude=conclude
    )
