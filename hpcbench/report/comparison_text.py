"""A comparison as text and as JSON."""

import math
from collections.abc import Sequence
from typing import Any

from hpcbench.analysis.compare import QUALIFYING, Comparison, Ratio, per_node
from hpcbench.inputs.units import plural
from hpcbench.report.tabular import without_nan
from hpcbench.report.terminal import grid, section, title_of
from hpcbench.report.words import fixed, one_line
from hpcbench.results.model import Results, caveats


def ratio_words(ratio: Ratio) -> str:
    if ratio.within_noise is None:
        return f"{ratio.value:.3f} (no interval)"
    return f"{ratio.value:.3f} [{ratio.low:.3f}, {ratio.high:.3f}]" + (" ~" if ratio.within_noise else "  ")


def comparison_text(
    runs: Sequence[Results], labels: Sequence[str], comparison: Comparison, prices: Sequence[float]
) -> str:
    lines = [f"{'Baseline' if at == 0 else 'Against':<8} {title_of(run)}" for at, run in enumerate(runs)]
    if comparison.lines:
        table = [
            [
                "bench",
                "unit",
                labels[0],
                *(word for label in labels[1:] for word in (label, "ratio [95%]")),
                "weight",
                "notes",
            ]
        ]
        for line, weight in zip(comparison.lines, comparison.weights, strict=True):
            first, *others = line.rows
            pairs = zip(others, line.ratios[1:], strict=True)
            cells = [cell for row, ratio in pairs for cell in (fixed(row.perf), ratio_words(ratio))]
            notes = sorted({flag for row in line.rows for flag in row.flags} & QUALIFYING)
            notes += ["some processes failed or are unfinished"] * any(not row.complete for row in line.rows)
            if len({row.ranks for row in line.rows}) > 1:
                notes.append(f"ranks {' / '.join(str(row.ranks) for row in line.rows)}")
            table.append(
                [first.name, first.unit, fixed(first.perf), *cells, f"{weight:.2f}", ", ".join(notes)]
            )
        text_columns = (0, 1, *range(4, len(table[0]) - 2, 2), len(table[0]) - 1)
        lines += ["", *grid(table, left=text_columns), "", "~ within noise: the interval holds 1"]
        counted = plural(sum(weight > 0 for weight in comparison.weights), "benchmark")
        lines += section(f"Weighted geometric mean over {counted}", _means(labels, comparison, prices))
    left_out = [one_line(f"{name}: {reason}") for name, reason in comparison.left_out.items()]
    return "\n".join(lines + section("Left out", left_out))


def _means(labels: Sequence[str], comparison: Comparison, prices: Sequence[float]) -> list[str]:
    lines = []
    for at, label in enumerate(labels[1:], 1):
        mean = comparison.mean(at)
        reading = {
            True: "within noise of",
            False: "faster than" if mean.value > 1 else "slower than",
            None: "against",
        }
        cost = f"; {comparison.per_cost(at, prices):.3f} times the performance per cost" if prices else ""
        figure = ratio_words(mean).rstrip(" ~")
        lines.append(one_line(f"{label}: {figure}, {reading[mean.within_noise]} {labels[0]}{cost}", 600))
    return lines


def comparison_json(
    runs: Sequence[Results], labels: Sequence[str], comparison: Comparison, prices: Sequence[float]
) -> Any:
    def described(ratio: Ratio) -> dict[str, Any]:
        return {
            "ratio": ratio.value,
            "low": ratio.low,
            "high": ratio.high,
            "within_noise": ratio.within_noise,
        }

    summaries = [
        {
            "run": label,
            "cluster": run.info.cluster,
            "labels": caveats(run.rows),
            **described(comparison.mean(at)),
        }
        | {
            "price": prices[at] if prices else None,
            "per_cost": comparison.per_cost(at, prices) if prices else None,
        }
        for at, (run, label) in enumerate(zip(runs, labels, strict=True))
    ]
    benchmarks = [
        {
            "name": line.rows[0].name,
            "unit": line.rows[0].unit,
            "weight": weight,
            "runs": [
                {"run": labels[at], "perf": row.perf, **described(ratio), "flags": row.flags}
                | {"perf_per_cost": per_node(row) / prices[at] if prices else math.nan}
                for at, (row, ratio) in enumerate(zip(line.rows, line.ratios, strict=True))
            ],
        }
        for line, weight in zip(comparison.lines, comparison.weights, strict=True)
    ]
    left_out = [{"name": name, "reason": reason} for name, reason in comparison.left_out.items()]
    return without_nan(
        {"baseline": labels[0], "runs": summaries, "benchmarks": benchmarks, "left_out": left_out}
    )
