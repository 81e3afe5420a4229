"""What one run says of each node: its findings, its figures against its peers', its readings and inventory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup

from hpcbench.analysis.history.digest import gpu_models
from hpcbench.measure.step_costs import STEP_SHARES
from hpcbench.records.readings import READINGS, Reading
from hpcbench.report.html import pages
from hpcbench.report.html.network_figures import job_rates, rail_rates
from hpcbench.report.html.node_tables import Label, NodeTables, shortened
from hpcbench.report.peer_figures import FAILED, PeerFigures
from hpcbench.report.row_readings import OPERATIONS
from hpcbench.report.words import per, unit_words
from hpcbench.results import inventory
from hpcbench.results.model import RowResult

if TYPE_CHECKING:
    from hpcbench.report.html.run_view import RunView

# These follow from one benchmark's work, so their extreme over a run says nothing of a GPU.
_OF_THE_WORK = {"tflops", "peak_share_pct", "energy_per_item_j", "batch_size", "rank_perf", "timed_windows"}
_NOT_BY_GPU = {*_OF_THE_WORK, *STEP_SHARES, OPERATIONS, "index", "device"}
_NOT_READINGS = {"perf", "fail", "model", "benchmark", "node", "device", "adapter", "n", "unfinished"}
_MOST_OWN_READINGS = 12


class NodeSheets:
    def __init__(self, run: "RunView") -> None:
        self._run, self._results, self._standings = run, run.results, run.standings
        self._hosts, numbers = run.results.hosts, run.standings.numbers
        self._part = "GPU" if any(row.on_gpu for row in run.results.rows) else "Process"
        self._numbers = sorted({*numbers, *run.results.labels(inventory.GROUPS["gpu"], "device")})

    def render(self) -> list[Markup]:
        """A section for each node, in the run's order."""
        run, sheet, cards = self._run, pages.macro("sheet", "sheet.html"), defaultdict(list)
        for finding in run.verdict.findings:
            for node in finding.nodes:
                cards[node].append(run.card(finding, brief=True))
        tables = [self._figures(), self._rails(), *self._parts(), self._node()]
        return [sheet(run, tile, cards[tile.host], tables, at) for at, tile in enumerate(run.tiles)]

    @cached_property
    def _likes(self) -> np.ndarray:
        """Readings are set against those of nodes with the same model of GPU, or else of CPU."""
        models = gpu_models(self._results)
        kinds: list[object] = list(self._results.labels("hosts", "cpu_model")) or [""] * len(self._hosts)
        if models is not None and models.size:
            kinds = [max(own) for own in models.tolist()]
        numbers: dict[object, int] = {}
        return np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds], int)

    def _figures(self) -> NodeTables:
        standings = self._standings
        parts = [f"{self._part} {number}" for number in standings.numbers] or ["This node"]
        tables = NodeTables("Figures", "Benchmark", parts, self._likes)
        cubes = self._variables("devices", 3)
        own = {name: cube for name, cube in cubes.items() if name not in READINGS and cube.dtype != object}
        jobs = job_rates(self._results)
        for view in self._run.benchmarks:
            at, row = view.position, view.row
            label = self._label(row, per(row))
            by_gpu = row.plan == "per_gpu" and bool(standings.numbers)
            marks = standings.marks[at, :, :-1] if by_gpu else standings.marks[at, :, -1:]
            rates = standings.rates.get(at)
            values = self._spread(rates, marks.shape[1])
            median = rates.usual if rates else np.nan
            if not rates and row.name in jobs:
                values[:, 0], median = jobs[row.name]
            tables.rates(label, values, median, marks)
            if ranks := standings.ranks.get(at):
                by_rank = standings.marks[at, :, :-1] % FAILED
                tables.rates(
                    Label("each rank", indented=True), self._spread(ranks, len(parts)), ranks.usual, by_rank
                )
            for name in [name for name in row.metrics if name in own][:_MOST_OWN_READINGS]:
                reading = self._results.reading(name, row.name)
                plane = own[name][at, :, :1] if row.slots == 1 and row.plan != "per_gpu" else own[name][at]
                tables.readings(replace(reading, unit=unit_words(reading.unit, row.unit)), plane, indent=True)
        return tables

    def _label(self, row: RowResult, words: str) -> Label:
        return Label(
            shortened(row.name), f"{shortened(row.unit)} {words}", self._run.links.benchmark(row.name)
        )

    def _rails(self) -> NodeTables:
        # A row with each rank's own rate shows its rails among the figures.
        lines = [
            it for it in rail_rates(self._results, self._run.verdict) if it.row not in self._standings.ranks
        ]
        rails = [f"Rail {number}" for number in range(lines[0].values.shape[1] if lines else 0)]
        tables = NodeTables("Rails", "Benchmark", rails, self._likes)
        for it in lines:
            tables.rates(self._label(self._results.rows[it.row], it.label), it.values, it.median, it.marks)
        return tables

    def _spread(self, found: PeerFigures | None, width: int) -> np.ndarray:
        values = np.full((len(self._hosts), width), np.nan)
        if found:
            values[found.figures.nodes, found.figures.devices] = found.values
        return values

    def _parts(self) -> Iterator[NodeTables]:
        parts = [f"{self._part} {number}" for number in self._numbers]
        tables = NodeTables("GPUs" if self._part == "GPU" else "Processes", "Reading", parts, self._likes)
        group = inventory.GROUPS["gpu"]
        stock, numbers = self._variables(group, 2), self._results.labels(group, "device")
        if "gpu_model" not in stock and (models := gpu_models(self._results)) is not None:
            tables.readings(self._results.reading("model"), self._widened(models, self._standings.numbers))
        seen = self._variables("devices", 3) | self._variables("devices", 2)
        for name in (name for name in READINGS if name in seen and name not in {*stock, *_NOT_BY_GPU}):
            values, note = _over_the_run(READINGS[name], seen[name])
            tables.readings(READINGS[name], self._widened(values, self._standings.numbers), note)
        for name, values in stock.items():
            self._from_inventory(tables, name, self._widened(values, numbers))
        yield tables
        if ports := self._variables(inventory.GROUPS["adapter"], 2):
            width = next(iter(ports.values())).shape[1]
            tables = NodeTables("Adapters", "Reading", [f"Port {at}" for at in range(width)], self._likes)
            for name, values in ports.items():
                self._from_inventory(tables, name, values)
            yield tables

    def _node(self) -> NodeTables:
        tables = NodeTables("Node", "Reading", ["This node"], self._likes)
        for name, values in (
            self._variables("hosts", 1) | self._variables(inventory.GROUPS["node"], 1)
        ).items():
            self._from_inventory(tables, name, values[:, None])
        return tables

    def _from_inventory(self, tables: NodeTables, name: str, values: np.ndarray) -> None:
        if name.endswith("_rise") and values.dtype != object:
            # A counter's rise is a line only on the nodes where it rose.
            values = np.where((values > 0).any(axis=1, keepdims=True), values, np.nan)
        tables.readings(self._results.reading(name), values)

    def _variables(self, group: str, dimensions: int) -> dict[str, np.ndarray]:
        names = map(str, self._results.groups[group].variables) if group in self._results.groups else ()
        arrays = {name: self._results.array(group, name) for name in names if name not in _NOT_READINGS}
        return {name: it for name, it in arrays.items() if it is not None and it.ndim == dimensions}

    def _widened(self, values: np.ndarray, numbers: list[int]) -> np.ndarray:
        """With a column for each GPU that either the benchmarks or the inventory saw."""
        if numbers == self._numbers:
            return values
        blank = "" if values.dtype == object else np.nan
        wide = np.full((len(values), len(self._numbers)), blank, object if blank == "" else float)
        wide[:, [self._numbers.index(number) for number in numbers]] = values
        return wide


def _over_the_run(reading: Reading, cube: np.ndarray) -> tuple[np.ndarray, str]:
    """By node and device, with a word on how its benchmarks were joined."""
    if cube.ndim == 2 or not len(cube):
        return (cube if cube.ndim == 2 else np.full(cube.shape[1:], np.nan)), ""
    if cube.dtype != object:
        lowest = reading.worse == "lower"
        note = ("lowest" if lowest else "highest") * (reading.scope == "process" and len(cube) > 1)
        return (np.fmin if lowest else np.fmax).reduce(cube), note
    joined = cube[0].copy()
    for plane in cube[1:]:
        if (unlike := plane != joined).any():
            pairs = list(zip(joined[unlike].tolist(), plane[unlike].tolist(), strict=True))
            unions = {pair: _union(*pair) for pair in set(pairs)}
            joined[unlike] = [unions[pair] for pair in pairs]
    return joined, ""


def _union(texts: str, more: str) -> str:
    """Of what a GPU showed in several benchmarks. "none" in one does not unsay another."""
    parts = dict.fromkeys(filter(None, (*texts.split("; "), more)))
    return "; ".join(part for part in parts if part != "none" or len(parts) == 1)[:400]
