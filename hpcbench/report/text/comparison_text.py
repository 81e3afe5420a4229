"""A comparison as text and as JSON. Its page shows the same tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hpcbench.analysis.compare.compare import (
    QUALIFYING,
    Comparison,
    Line,
    Ratio,
    per_gpu,
    per_joule,
    per_node,
)
from hpcbench.analysis.history.run_settings import differences
from hpcbench.inputs.units import plural
from hpcbench.report.formats.tabular import without_nan
from hpcbench.report.text.terminal import grid, section, title_of
from hpcbench.report.words import MISSING, figure, fixed, one_line
from hpcbench.results.model import Results, RowResult, caveats

# Its first line is the header.
Table = list[list[str]]
ENERGY_NOTE = "By the power that the GPUs report. Hosts, network and cooling are not counted."
BESIDE_NOTE = "These did unlike work, so they are in no mean."


def ratio_words(ratio: Ratio) -> str:
    if ratio.within_noise is None:
        return f"{ratio.value:.3f} (no interval)"
    return f"{ratio.value:.3f} [{ratio.low:.3f}, {ratio.high:.3f}]" + (" ~" if ratio.within_noise else "  ")


def notes_on(line: Line) -> list[str]:
    notes = sorted({flag for row in line.rows for flag in row.flags} & QUALIFYING)
    notes += ["some processes failed or are unfinished"] * any(not row.complete for row in line.rows)
    if len({row.ranks for row in line.rows}) > 1:
        notes.append(f"ranks {' / '.join(str(row.ranks) for row in line.rows)}")
    return notes


@dataclass(frozen=True)
class Compared:
    runs: Sequence[Results]
    labels: Sequence[str]
    comparison: Comparison
    prices: Sequence[float] = ()

    @cached_property
    def differences(self) -> dict[str, list[str]]:
        return differences(self.runs)

    @property
    def counted(self) -> str:
        return plural(sum(weight > 0 for weight in self.comparison.weights), "benchmark")

    def _header(self, *last: str) -> list[str]:
        return ["bench", "unit", self.labels[0], *(w for it in self.labels[1:] for w in (it, "ratio")), *last]

    @property
    def energy_table(self) -> Table:
        lines = [
            [line.name, _per_joule_unit(line.rows[0]), *_with_ratios([per_joule(row) for row in line.rows])]
            for line in self.comparison.lines
            if any(per_joule(row) > 0 for row in line.rows)
        ]
        return lines and [self._header(), *lines]

    @property
    def beside_table(self) -> Table:
        lines = [
            [
                it.rows[0].name,
                it.rows[0].unit,
                *_with_ratios([per_gpu(row) for row in it.rows]),
                it.difference,
            ]
            for it in self.comparison.beside
        ]
        return lines and [self._header("what differs"), *lines]

    @property
    def difference_table(self) -> Table:
        lines = [[label, *values] for label, values in self.differences.items()]
        return lines and [["what", *self.labels], *lines]


def _per_joule_unit(row: RowResult) -> str:
    return f"{row.unit.removesuffix('/s')}/J" if row.unit.endswith("/s") else f"{row.unit} per W"


def _with_ratios(values: list[float]) -> list[str]:
    first, *others = values
    pairs = ((figure(value), f"{value / first:.3f}" if value / first > 0 else MISSING) for value in others)
    return [figure(first), *(cell for pair in pairs for cell in pair)]


def comparison_text(compared: Compared) -> str:
    comparison, labels = compared.comparison, compared.labels
    lines = [f"{'Against' if at else 'Baseline':<8} {title_of(run)}" for at, run in enumerate(compared.runs)]
    if comparison.lines:
        columns = (word for label in labels[1:] for word in (label, "ratio [95%]"))
        table = [["bench", "unit", labels[0], *columns, "weight", "notes"]]
        for line, weight in zip(comparison.lines, comparison.weights, strict=True):
            first, *others = line.rows
            pairs = zip(others, line.ratios[1:], strict=True)
            cells = [cell for row, ratio in pairs for cell in (fixed(row.perf), ratio_words(ratio))]
            table.append(
                [line.name, first.unit, fixed(first.perf), *cells, f"{weight:.2f}", ", ".join(notes_on(line))]
            )
        text_columns = (0, 1, *range(4, len(table[0]) - 2, 2), len(table[0]) - 1)
        lines += ["", *grid(table, left=text_columns), "", "~ within noise: the interval holds 1"]
        lines += section(f"Weighted geometric mean over {compared.counted}", _means(compared))
    if table := compared.energy_table:
        lines += section("Work per joule", [*grid(table, left=(0, 1)), ENERGY_NOTE])
    if table := compared.beside_table:
        lines += section("Per GPU, side by side", [*grid(table, left=(0, 1, len(table[0]) - 1)), BESIDE_NOTE])
    if table := compared.difference_table:
        lines += section("What differs", grid(table, left=range(len(table[0]))))
    left_out = [one_line(f"{name}: {reason}") for name, reason in comparison.left_out.items()]
    return "\n".join(lines + section("Left out", left_out))


def _means(compared: Compared) -> list[str]:
    comparison, labels, prices, lines = compared.comparison, compared.labels, compared.prices, []
    for at, label in enumerate(labels[1:], 1):
        mean = comparison.mean(at)
        words = f"{label}: {ratio_words(mean).rstrip(' ~')}, {relation(mean)} {labels[0]}"
        if prices:
            words += f"; {comparison.per_cost(at, prices):.3f} times the performance per cost"
        energy, count = comparison.per_energy(at)
        if count:
            words += f"; {energy:.3f} times the work per joule, over {plural(count, 'benchmark')}"
        lines.append(one_line(words, 600))
    return lines


def relation(mean: Ratio) -> str:
    if mean.within_noise is None:
        return "against"
    return "within noise of" if mean.within_noise else "faster than" if mean.value > 1 else "slower than"


def _described(ratio: Ratio) -> dict[str, Any]:
    return {"ratio": ratio.value, "low": ratio.low, "high": ratio.high, "within_noise": ratio.within_noise}


def comparison_json(compared: Compared) -> Any:
    comparison, labels, prices = compared.comparison, compared.labels, compared.prices
    summaries = [
        {"run": label, "cluster": run.info.cluster, "labels": caveats(run.rows)}
        | _described(comparison.mean(at))
        | {
            "price": prices[at] if prices else None,
            "per_cost": comparison.per_cost(at, prices) if prices else None,
            "per_joule": comparison.per_energy(at)[0],
        }
        for at, (run, label) in enumerate(zip(compared.runs, labels, strict=True))
    ]
    benchmarks = [
        {
            "name": line.rows[0].name,
            "unit": line.rows[0].unit,
            "weight": weight,
            "runs": [
                {
                    "run": labels[at],
                    "name": row.name,
                    "perf": row.perf,
                    **_described(ratio),
                    "flags": row.flags,
                }
                | {"perf_per_cost": per_node(row) / prices[at] if prices else math.nan}
                | {"work_per_joule": per_joule(row)}
                for at, (row, ratio) in enumerate(zip(line.rows, line.ratios, strict=True))
            ],
        }
        for line, weight in zip(comparison.lines, comparison.weights, strict=True)
    ]
    beside = [
        {"name": it.rows[0].name, "unit": it.rows[0].unit, "difference": it.difference}
        | {"perf_per_gpu": [per_gpu(row) for row in it.rows]}
        for it in comparison.beside
    ]
    return without_nan(
        {
            "baseline": labels[0],
            "runs": summaries,
            "benchmarks": benchmarks,
            "per_gpu": beside,
            "differences": [
                {"name": name, "values": values} for name, values in compared.differences.items()
            ],
            "left_out": [{"name": name, "reason": reason} for name, reason in comparison.left_out.items()],
        }
    )
