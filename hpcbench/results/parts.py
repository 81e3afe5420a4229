"""A planned row's processes, divided into the parts that may be pooled."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hpcbench.records.accounting import Process, TaskAccount
from hpcbench.records.manifest import Row
from hpcbench.records.outcomes import Outcome
from hpcbench.results.series import Series


@dataclass(slots=True)
class Counted:
    """What `n` counts once: a process under per_gpu, and a job otherwise."""

    account: TaskAccount
    lead: Process
    members: list[Process]
    # Each member's GPU: its number on the node where known, else its slot.
    devices: list[int]
    windows: int
    model: str

    @property
    def result(self) -> dict[str, Any]:
        return self.lead.result or {}


@dataclass
class Part:
    """Processes of one fingerprint on one model of device."""

    row: Row
    series: Series
    name: str
    model: str = ""
    resized: dict[str, Any] = field(default_factory=dict)
    counted: list[Counted] = field(default_factory=list)
    # Of the row's processes, and so of its weight.
    share: float = 1.0

    @cached_property
    def ok(self) -> list[Counted]:
        return [one for one in self.counted if one.lead.outcome is Outcome.OK]


def divide(row: Row, accounts: Iterable[TaskAccount]) -> list[Part]:
    series = Series()
    counted = [one for account in accounts for one in _count(account, series)]
    models = {one.model for one in counted} - {""}
    kinds: dict[tuple[str, str], list[Counted]] = defaultdict(list)
    for one in counted:
        if one.lead.outcome is Outcome.OK:
            # A row is of one node class, so a device that gave no name is taken for the only model there is.
            model = one.model or (next(iter(models)) if len(models) == 1 else "")
            kinds[model, _changes(row, one.result.get("resized"))].append(one)
    if len(kinds) <= 1:
        model, resized = next(iter(kinds), (min(models, default=""), "{}"))
        return [Part(row, series, row.name, model, json.loads(resized), counted)]
    parts = [
        Part(row, series, _part_name(row, kind, list(kinds)), kind[0], json.loads(kind[1]), ones)
        for kind, ones in sorted(kinds.items(), key=lambda item: (-len(item[1]), item[0]))
    ]
    by_model = {part.model: part for part in reversed(parts) if part.model}
    by_node = {one.lead.node: part for part in reversed(parts) for one in part.counted}
    for one in counted:
        if one.lead.outcome is not Outcome.OK:
            (by_model.get(one.model) or by_node.get(one.lead.node) or parts[0]).counted.append(one)
    for part in parts:
        part.share = len(part.counted) / len(counted)
    return parts


def _changes(row: Row, resized: dict[str, Any] | None) -> str:
    """As JSON. An option that was set to what it already was is no change."""
    if not resized:
        return "{}"
    return json.dumps(
        {key: new for key, new in resized.items() if row.options.get(key) != new}, sort_keys=True
    )


def _part_name(row: Row, kind: tuple[str, str], kinds: list[tuple[str, str]]) -> str:
    model, resized = kind
    words = []
    if len({other for other, _ in kinds}) > 1:
        words.append((model or "unknown").replace(" ", "_"))
    if len({other for _, other in kinds}) > 1:
        words += [f"{key}={value}" for key, value in json.loads(resized).items()]
    return "@".join([row.name, *words])


def _count(account: TaskAccount, series: Series) -> list[Counted]:
    processes = account.processes
    for process in processes:
        if process.outcome is Outcome.OK and not _is_rate((process.result or {}).get("perf")):
            process.outcome, process.message, process.result = Outcome.LOST, "its result is damaged", None
    devices = _device_numbers(account)
    if account.row.plan == "per_gpu":
        groups = [(one, [one], [device]) for one, device in zip(processes, devices, strict=True)]
    else:
        groups = [(account.decisive, processes, devices)]
    counted = [
        Counted(
            account, lead, members, numbers, series.add(lead.items, lead.seconds), _model(account, members)
        )
        for lead, members, numbers in groups
    ]
    for process in processes:
        process.items, process.seconds = [], []
    return counted


def _is_rate(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf


def _device_numbers(account: TaskAccount) -> list[int]:
    slots = account.row.slots
    numbers: list[int] = []
    for first in range(0, len(account.processes), slots):
        indexes = [process.facts.get("index") for process in account.processes[first : first + slots]]
        here = [int(index) if str(index).isdecimal() else slot for slot, index in enumerate(indexes)]  # type: ignore[arg-type]
        # MIG instances share their card's number.
        numbers += here if len(set(here)) == slots else range(slots)
    return numbers


def _model(account: TaskAccount, members: list[Process]) -> str:
    if account.row.device == "cpu":
        # A job across nodes measures their links, whatever their CPUs.
        start = account.starts.get(members[0].node or "") if account.row.nodes == 1 else None
        return str(start.get("facts", {}).get("cpu_model") or "") if start else ""
    if len(members) == 1:
        return str(members[0].facts.get("device") or "")
    return " + ".join(sorted({str(member.facts.get("device") or "") for member in members} - {""}))


def commonest_first(values: Iterable[Any]) -> str:
    return ", ".join(str(value) for value, _ in Counter(values).most_common() if value not in (None, ""))
