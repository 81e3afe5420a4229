"""Ratios between runs, over the benchmarks that did the same work in all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hpcbench.results.model import RowResult

# Flags that make a figure less fit to be compared.
QUALIFYING = {"throttled", "cached", "cpu_bound", "shared_node", "few_cpus", "drifting", "memory_capped"}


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


@dataclass
class Comparison:
    lines: list[Line] = field(default_factory=list)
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
    used = set()
    for row in runs[0]:
        matches = [row, *(counterpart(row, rows, ignore_ranks) for rows in runs[1:])]
        reasons = (
            _obstacle(row, other, label, ignore_ranks) for other, label in zip(matches, labels, strict=True)
        )
        if reason := next(filter(None, reasons), None):
            comparison.left_out[row.name] = reason
        else:
            rows = [other for other in matches if other]
            comparison.lines.append(Line(rows, [Ratio(1.0), *(ratio_of(other, row) for other in rows[1:])]))
        used |= {id(other) for other in matches}
    for row in (row for rows in runs[1:] for row in rows if id(row) not in used):
        comparison.left_out.setdefault(row.name, f"not in {labels[0]}")
    return comparison


def counterpart(row: RowResult, rows: list[RowResult], ignore_ranks: bool = False) -> RowResult | None:
    """The same benchmark, though a node class may have changed its name. None where several would do."""
    kin = [other for other in rows if other.family == row.family]
    for is_closer in (
        lambda other: other.node_count == row.node_count,
        lambda other: _work(other, ignore_ranks) == _work(row, ignore_ranks),
        lambda other: other.name == row.name,
        lambda other: other.model == row.model,
    ):
        kin = list(filter(is_closer, kin)) or kin
    return kin[0] if len(kin) == 1 else None


def _work(row: RowResult, ignore_ranks: bool) -> str:
    return row.work_fingerprint if ignore_ranks else row.fingerprint


def _obstacle(row: RowResult, other: RowResult | None, label: str, ignore_ranks: bool) -> str | None:
    if other is None:
        return f"not in {label}, or there more than once"
    if not other.measured:
        return f"{'skipped' if other.skipped else 'no result'} in {label}"
    if _work(other, ignore_ranks) != _work(row, ignore_ranks) or other.unit != row.unit:
        return f"unlike fingerprint in {label}: {_difference(row, other)}"
    return None


def _difference(row: RowResult, other: RowResult) -> str:
    kinds = {"imported": "was imported from milabench", "tiny": "is tiny", "cpu": "ran on the CPU"}
    for flag, words in kinds.items():
        if (flag in row.flags) != (flag in other.flags):
            return f"only one of them {words}"
    if row.work_fingerprint == other.work_fingerprint:
        return f"{other.ranks} ranks against {row.ranks} (--ignore-ranks sets them side by side)"
    ours, theirs = row.settings, other.settings
    changed = [key for key in ours if key in theirs and ours[key] != theirs[key]]
    words = ", ".join(f"{key} is {theirs[key]} against {ours[key]}" for key in changed[:3])
    return words or "its options, device or version differ"
