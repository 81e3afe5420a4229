"""Which of its node's GPUs each process had, as nvidia-smi or amd-smi numbers them."""

from typing import Any

from hpcbench.records.accounting import TaskAccount


class GpuNumbers:
    """A process that died early never learned its number, so what its job's other tasks learned is kept."""

    def __init__(self) -> None:
        self._by_job: dict[tuple[Any, ...], list[int]] = {}

    def number(self, account: TaskAccount) -> None:
        slots = account.row.slots
        for first in range(0, len(account.processes), slots):
            on_node = account.processes[first : first + slots]
            key = (account.job_id, on_node[0].node, slots)
            numbers: list[Any] = [process.facts.get("index") for process in on_node]
            if numbers != self._by_job.get(key):
                numbers = self._completed(numbers, key)
            for process, number in zip(on_node, numbers, strict=True):
                process.device = number

    def _completed(self, indexes: list[Any], key: tuple[Any, ...]) -> list[int]:
        stated = {slot: int(index) for slot, index in enumerate(indexes) if str(index).isdecimal()}
        slots = range(len(indexes))
        before = self._by_job.get(key)
        if before and all(before[slot] == number for slot, number in stated.items()):
            return before
        # A job's GPUs come in ascending order, and mostly without gaps.
        nearest = [min(stated, key=lambda other: abs(other - slot), default=None) for slot in slots]
        numbers = [slot if it is None else stated[it] + slot - it for slot, it in enumerate(nearest)]
        if len(set(numbers)) < len(slots) or min(numbers) < 0:
            # MIG instances share their card's number.
            return list(slots)
        if len(stated) == len(slots):
            self._by_job[key] = numbers
        return numbers
