"""Ratios between runs, over the benchmarks that did the same work in all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hpcbench.results.model import RowResult
from hpcbench.results.pooling import pool_rows

# Flags that make a figure less fit to be compared.
QUALIFYING = {"throttled", "cached", "cpu_bound", "shared_node", "few_cpus", "drifting", "memory_capped"}
# Flags whose rows say nothing of what the hardware does at full size, and what to say of each.
UNREAL = {"imported": "was imported from milabench", "tiny": "is tiny", "cpu": "ran on the CPU"}


@dataclass(frozen=True)
class Ratio:
    value: float
    # Half the width of the 95% interval, on a log scale. NaN where a run gave no error.
    margin: float = 0.0

    @property
    def low(self) -> float:
        return self.value * math.exp(-min(self.margin, 50))

    @property
    def high(self) -> float:
        return self.value * math.exp(min(self.margin, 50))

    @property
    def within_noise(self) -> bool | None:
        """None where there is no interval to tell by."""
        return None if math.isnan(self.margin) else self.low <= 1 <= self.high


@dataclass(frozen=True)
class Line:
    """One benchmark in every run. The first run is the baseline."""

    rows: list[RowResult]
    ratios: list[Ratio]

    @property
    def name(self) -> str:
        return " / ".join(dict.fromkeys(row.name for row in self.rows))


@dataclass(frozen=True)
class Beside:
    """One benchmark whose work differs with the nodes, such as in ranks or batch size. It is in no mean."""

    rows: list[RowResult]
    difference: str


@dataclass
class Comparison:
    lines: list[Line] = field(default_factory=list)
    beside: list[Beside] = field(default_factory=list)
    # A benchmark's name, and why it is not compared.
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def weights(self) -> list[float]:
        """The baseline's, or equal ones where it gives none to any."""
        weights = [line.rows[0].weight for line in self.lines]
        return weights if any(weights) else [1.0] * len(weights)

    def mean(self, run: int) -> Ratio:
        return geometric_mean([line.ratios[run] for line in self.lines], self.weights)

    def per_cost(self, run: int, prices: Sequence[float]) -> float:
        """What a node does for its price, against the baseline."""
        ratios = [Ratio(per_node(line.rows[run]) / per_node(line.rows[0])) for line in self.lines]
        return geometric_mean(ratios, self.weights).value * prices[0] / prices[run]

    def per_energy(self, run: int) -> tuple[float, int]:
        """Work per joule against the baseline, and the benchmarks behind that figure."""
        ratios = [Ratio(per_joule(line.rows[run]) / per_joule(line.rows[0])) for line in self.lines]
        known = [pair for pair in zip(ratios, self.weights, strict=True) if pair[0].value > 0]
        known = [pair for pair in known if pair[1]] or [(ratio, 1.0) for ratio, _ in known]
        return geometric_mean([ratio for ratio, _ in known], [weight for _, weight in known]).value, len(
            known
        )


def per_joule(row: RowResult) -> float:
    """Items for each joule that the GPUs drew. NaN where no power was read."""
    energy = row.metrics.get("energy_per_item_j", math.nan)
    if math.isnan(energy):
        energy = row.metrics.get("power_w", math.nan) / per_gpu(row)
    return 1 / energy if energy > 0 else math.nan


def per_gpu(row: RowResult) -> float:
    """A GPU's share of the rate. NaN where the rate is not a sum over GPUs."""
    if not row.on_gpu or not (row.plan == "per_gpu" or (row.grows_with_nodes and row.load == row.ranks)):
        return math.nan
    return row.perf / row.ranks


def per_node(row: RowResult) -> float:
    if row.plan == "per_gpu":
        return row.perf * row.slots
    return row.perf / row.node_count if row.grows_with_nodes else row.perf


def ratio_of(row: RowResult, baseline: RowResult) -> Ratio:
    return Ratio(row.perf / baseline.perf, math.hypot(row.interval_pct, baseline.interval_pct) / 100)


def geometric_mean(ratios: Sequence[Ratio], weights: Sequence[float]) -> Ratio:
    shares = [(ratio, weight / sum(weights)) for ratio, weight in zip(ratios, weights, strict=True) if weight]
    if not shares:
        return Ratio(math.nan, math.nan)
    value = math.exp(sum(share * math.log(ratio.value) for ratio, share in shares))
    return Ratio(value, math.hypot(*(share * ratio.margin for ratio, share in shares)))


def compare(
    runs: Sequence[list[RowResult]], labels: Sequence[str], *, ignore_ranks: bool = False
) -> Comparison:
    comparison = Comparison()
    used: set[tuple[int, str, str]] = set()
    for row in runs[0]:
        found = [counterparts(row, rows, runs[0], ignore_ranks) for rows in runs[1:]]
        used |= {(at, it.name, it.fingerprint) for at, own in enumerate(found) for it in own}
        by_model = [_pooled_by_model(own) for own in found]
        if not all(by_model):
            comparison.left_out[row.name] = f"not in {labels[by_model.index([]) + 1]}"
            continue
        # A run with several other models gets a line for each, and they share the benchmark's weight.
        count = max(map(len, by_model))
        for at in range(count):
            others = [own[at % len(own)] for own in by_model]
            _add(comparison, [replace(row, weight=row.weight / count), *others], labels, ignore_ranks)
    for at, rows in enumerate(runs[1:]):
        for row in (row for row in rows if (at, row.name, row.fingerprint) not in used):
            comparison.left_out.setdefault(row.name, f"not in {labels[0]}")
    return comparison


def _add(comparison: Comparison, rows: list[RowResult], labels: Sequence[str], ignore_ranks: bool) -> None:
    first = rows[0]
    reasons = (_obstacle(first, row, label, ignore_ranks) for row, label in zip(rows, labels, strict=True))
    if not (reason := next(filter(None, reasons), None)):
        comparison.lines.append(Line(rows, [Ratio(1.0), *(ratio_of(row, first) for row in rows[1:])]))
        return
    comparison.left_out[first.name] = reason
    kinds = {(row.unit, row.workload, frozenset(UNREAL.keys() & row.flags)) for row in rows}
    if len(kinds) == 1 and all(per_gpu(row) > 0 for row in rows):
        unlike = (row for row in rows if _work(row, ignore_ranks) != _work(first, ignore_ranks))
        comparison.beside.append(Beside(rows, "; ".join(_difference(first, row) for row in unlike)))


def counterparts(
    row: RowResult, rows: list[RowResult], siblings: list[RowResult], ignore_ranks: bool = False
) -> list[RowResult]:
    """The rows that did its work under any name, or else those of its name. `siblings` are its own run's."""
    work = _work(row, ignore_ranks)
    # A row with the name of a sibling is that one's counterpart: they differ in what no fingerprint covers.
    taken = {other.family for other in siblings if _work(other, ignore_ranks) == work} - {row.family}
    kin = [
        other for other in rows if work and _work(other, ignore_ranks) == work and other.family not in taken
    ]
    kin = kin or [other for other in rows if other.variant == row.variant]
    for is_closer in (
        lambda other: other.family == row.family,
        lambda other: other.node_count == row.node_count,
        lambda other: other.variant == row.variant,
        lambda other: other.name == row.name,
        lambda other: other.measured,
        lambda other: other.model == row.model,
    ):
        kin = list(filter(is_closer, kin)) or kin
    return kin


def _pooled_by_model(rows: list[RowResult]) -> list[RowResult]:
    kinds: dict[tuple[str, str, str], list[RowResult]] = {}
    for row in rows:
        kinds.setdefault(row.kind, []).append(row)
    return [pool_rows(alike) if alike[0].measured else alike[0] for alike in kinds.values()]


def _work(row: RowResult, ignore_ranks: bool) -> str:
    return row.work_fingerprint if ignore_ranks else row.fingerprint


def _obstacle(row: RowResult, other: RowResult, label: str, ignore_ranks: bool) -> str | None:
    if not other.measured:
        return f"{'skipped' if other.skipped else 'no result'} in {label}"
    if _work(other, ignore_ranks) != _work(row, ignore_ranks) or other.unit != row.unit:
        only_ranks = row.work_fingerprint == other.work_fingerprint and row.ranks != other.ranks
        hint = " (--ignore-ranks compares them)" * only_ranks
        return f"unlike fingerprint in {label}: {_difference(row, other)}{hint}"
    return None


def _difference(row: RowResult, other: RowResult) -> str:
    for flag, what in UNREAL.items():
        if (flag in row.flags) != (flag in other.flags):
            return f"only one of them {what}"
    ours, theirs = row.settings, other.settings
    changed = [key for key in ours if key in theirs and ours[key] != theirs[key]]
    words = [f"{other.ranks} ranks against {row.ranks}"] * (row.ranks != other.ranks)
    if row.work_fingerprint != other.work_fingerprint or not words:
        options = [f"{key} is {theirs[key]} against {ours[key]}" for key in changed[:3]]
        words += options or ["its options, device or version differ"]
    return ", ".join(words)
