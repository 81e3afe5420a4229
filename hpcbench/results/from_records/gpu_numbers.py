"""Which of its node's GPUs each process had, as nvidia-smi or amd-smi numbers them."""

from typing import Any

from hpcbench.records.accounting import Process, TaskAccount


class GpuNumbers:
    """A process that died early never learned its number, so what its job's other tasks learned is kept."""

    def __init__(self) -> None:
        self._by_job: dict[tuple[Any, ...], list[int]] = {}

    def number(self, account: TaskAccount) -> None:
        if account.plain:
            return self._number(account.job_id, account.processes, account.plain.indexes())
        slots = account.row.slots
        for first in range(0, len(account.processes), slots):
            on_node = account.processes[first : first + slots]
            self._number(account.job_id, on_node, [process.facts.get("index") for process in on_node])

    def _number(self, job_id: str | None, on_node: list[Process], numbers: list[Any]) -> None:
        key = (job_id, on_node[0].node, len(on_node))
        if numbers != self._by_job.get(key):
            numbers = self._completed(numbers, key)
        for slot, process in enumerate(on_node):
            process.device = numbers[slot]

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
