"""CPU time and memory of the supervisor's descendants, and of everything else on the node."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    memory_mib: float


@dataclass(frozen=True)
class HostSample:
    time: float
    foreign_cpu_seconds: float
    # Each slot's process with its descendants. One that is not ours, as in a container, is missing.
    slots: dict[int, Usage]

    def __or__(self, later: "HostSample") -> "HostSample":
        """CPU times only grow, so the later one stands for both, with the larger memory."""
        memory = {slot: usage.memory_mib for slot, usage in self.slots.items()}
        slots = {
            slot: Usage(usage.cpu_seconds, max(usage.memory_mib, memory.get(slot, 0)))
            for slot, usage in later.slots.items()
        }
        return HostSample(later.time, later.foreign_cpu_seconds, slots)


def sample_host(watched: Mapping[int, int]) -> HostSample:
    """`watched` maps slots to process ids."""
    supervisor = psutil.Process()
    usage, children = {}, defaultdict(list)
    for process in [supervisor, *supervisor.children(recursive=True)]:
        with suppress(psutil.Error), process.oneshot():
            # With the children that it has waited for, so that the sum does not fall when one ends.
            usage[process.pid] = Usage(sum(process.cpu_times()[:4]), process.memory_info().rss / 2**20)
            children[process.ppid()].append(process.pid)

    def total(pid: int) -> Usage:
        parts = [usage[pid], *map(total, children[pid])]
        return Usage(sum(part.cpu_seconds for part in parts), sum(part.memory_mib for part in parts))

    # Interrupts are left out, since our own traffic causes them.
    node = psutil.cpu_times()
    foreign = node.user + node.nice + node.system - sum(each.cpu_seconds for each in usage.values())
    slots = {slot: total(pid) for slot, pid in watched.items() if pid in usage}
    return HostSample(time.time(), foreign, slots)
