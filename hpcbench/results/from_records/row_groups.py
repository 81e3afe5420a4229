"""A planned row's processes, divided into the groups that may be pooled."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hpcbench.records.accounting import TaskAccount
from hpcbench.records.manifest import Row
from hpcbench.records.outcomes import Outcome
from hpcbench.records.process import Process
from hpcbench.results.from_records.gpu_numbers import GpuNumbers
from hpcbench.results.from_records.reports import Reports, Table
from hpcbench.results.from_records.series import Series


@dataclass
class RowGroup:
    """Processes of one fingerprint on one model of device."""

    row: Row
    series: Series
    reports: Reports
    # All of the row's, by task.
    accounts: dict[int, TaskAccount]
    name: str
    model: str = ""
    resized: dict[str, Any] = field(default_factory=dict)
    # What `n` counts: each process under per_gpu, and otherwise the one that speaks for each job.
    leads: list[Process] = field(default_factory=list)
    # Of the row's processes, and so of its weight.
    share: float = 1.0

    def members_of(self, lead: Process) -> list[Process]:
        return [lead] if self.row.plan == "per_gpu" else self.accounts[lead.task].processes

    @cached_property
    def ok(self) -> list[Process]:
        ok = Outcome.OK
        return [lead for lead in self.leads if lead.outcome is ok]

    @cached_property
    def not_ok(self) -> list[Process]:
        if len(self.ok) == len(self.leads):
            return []
        return [lead for lead in self.leads if lead.outcome is not Outcome.OK]

    @cached_property
    def members(self) -> list[Process]:
        """Every process of what ended ok."""
        if self.row.plan == "per_gpu":
            return self.ok
        return [member for lead in self.ok for member in self.members_of(lead)]

    @cached_property
    def disturbed(self) -> list[Process]:
        """Those that have no rate through no fault of their own, and got as far as their device."""
        leads = (lead for lead in self.not_ok if lead.outcome.disturbed)
        return [member for lead in leads for member in self.members_of(lead) if member.facts]

    @cached_property
    def superseded(self) -> list[Process]:
        """Those of earlier attempts, on the nodes that ran the task again."""
        return [
            process
            for account in self.accounts.values()
            for attempt in account.earlier
            for process, latest in zip(attempt.processes, account.processes, strict=True)
            if process.facts and process.node == latest.node and self.share == 1
        ]

    def results(self, field: str) -> Sequence[Any]:
        """A field of their `result` events. Like the next two, it has an entry for each of `ok`."""
        return self._results.get(field) or [None] * len(self.ok)

    @cached_property
    def _results(self) -> Table:
        return self.reports.of("result", self.ok)

    @cached_property
    def perf(self) -> np.ndarray:
        return np.array(self.results("perf"), float) if self.row.rated else np.full(len(self.ok), np.nan)

    @cached_property
    def windows(self) -> list[int]:
        return [lead.windows for lead in self.ok]


def row_groups_of(
    row: Row, accounts: Iterable[TaskAccount], gpus: GpuNumbers, series: Series
) -> list[RowGroup]:
    reports, by_task = Reports(), {}
    leads: list[Process] = []
    for account in accounts:
        by_task[account.task.id] = account
        for attempt in (account, *account.earlier):
            gpus.number(attempt)
        for lead in (counted := account.counted):
            lead.windows = series.add(lead.packed or ())
        for process in account.processes:
            process.packed = None
        leads += counted
        if row.plan == "per_gpu":
            reports.take(account)
    whole = RowGroup(row, series, reports, by_task, row.name, leads=leads)
    models = _models(whole)
    named = set(models) - {""}
    if len(named) <= 1 and not any(whole.results("resized")):
        whole.model = min(named, default="")
        return [whole]
    return _split(whole, models)


def _split(whole: RowGroup, models: list[str]) -> list[RowGroup]:
    row, named = whole.row, set(models) - {""}
    # A row is of one node class, so a device that gave no name is taken for the only model there is.
    only = next(iter(named)) if len(named) == 1 else ""
    kinds: dict[tuple[str, str], list[Process]] = defaultdict(list)
    changes = iter(whole.results("resized"))
    for lead, model in zip(whole.leads, models, strict=True):
        if lead.outcome is Outcome.OK:
            kinds[model or only, _changes(row, next(changes))].append(lead)
    if len(kinds) <= 1:
        whole.model, resized = next(iter(kinds), (min(named, default=""), "{}"))
        whole.resized = json.loads(resized)
        return [whole]
    row_groups = [
        replace(
            whole, name=_name(row, kind, list(kinds)), model=kind[0], resized=json.loads(kind[1]), leads=ok
        )
        for kind, ok in sorted(kinds.items(), key=lambda item: (-len(item[1]), item[0]))
    ]
    by_model = {row_group.model: row_group for row_group in reversed(row_groups) if row_group.model}
    by_node = {lead.node: row_group for row_group in reversed(row_groups) for lead in row_group.leads}
    for lead, model in zip(whole.leads, models, strict=True):
        if lead.outcome is not Outcome.OK:
            (by_model.get(model) or by_node.get(lead.node) or row_groups[0]).leads.append(lead)
    for row_group in row_groups:
        row_group.share = len(row_group.leads) / len(whole.leads)
    return row_groups


def _changes(row: Row, resized: dict[str, Any] | None) -> str:
    """As JSON. An option that was set to what it already was is no change."""
    if not resized:
        return "{}"
    return json.dumps(
        {key: new for key, new in resized.items() if row.options.get(key) != new}, sort_keys=True
    )


def _name(row: Row, kind: tuple[str, str], kinds: list[tuple[str, str]]) -> str:
    model, resized = kind
    words = []
    if len({other for other, _ in kinds}) > 1:
        words.append((model or "unknown").replace(" ", "_"))
    if len({other for _, other in kinds}) > 1:
        words += [f"{key}={value}" for key, value in json.loads(resized).items()]
    return "@".join([row.name, *words])


def _models(row_group: RowGroup) -> list[str]:
    """For each lead, the model of its GPUs, or of its CPU."""
    if row_group.row.device == "cpu":
        # A job across nodes measures their links, whatever their CPUs.
        starts = (row_group.accounts[it.task].starts.get(it.node or "", {}) for it in row_group.leads)
        return [
            str(start.get("facts", {}).get("cpu_model") or "") * (row_group.row.nodes == 1)
            for start in starts
        ]
    if row_group.row.plan == "per_gpu":
        return _gpu_models(row_group.reports, row_group.leads)
    jobs = (set(_gpu_models(row_group.reports, row_group.members_of(lead))) for lead in row_group.leads)
    return [" + ".join(sorted(models - {""})) for models in jobs]


def _gpu_models(reports: Reports, processes: list[Process]) -> list[str]:
    named = reports.of("device", processes).get("device") or reports.of("facts", processes).get("device")
    return [str(model or "") for model in named or [None] * len(processes)]


def commonest_first(values: Iterable[Any], most: int | None = None) -> str:
    distinct = [str(value) for value, _ in Counter(values).most_common() if value not in (None, "")]
    return ", ".join(distinct[:most]) + (
        f" and {len(distinct) - most} more" if most and distinct[most:] else ""
    )
