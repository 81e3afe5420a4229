"""Numbers and text as every kind of report shows them."""

import math
from collections.abc import Iterable

from hpcbench.cluster.hostlist import compress
from hpcbench.console import printable
from hpcbench.inputs.units import plural
from hpcbench.records.outcomes import Outcome
from hpcbench.results.model import Problem, RowResult
from hpcbench.results.score import Totals

MISSING = "-"
_COUNTED = {Outcome.NODE_FAILURE: "lost with a node", Outcome.TIMEOUT: "timed out"}


def one_line(text: str, most: int = 300) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= most else line[: most - 3] + "..."


def fixed(value: float, digits: int = 2, suffix: str = "") -> str:
    if not math.isfinite(value):
        return MISSING
    # Two decimals would show a small rate as zero.
    return (f"{value:.3g}" if digits == 2 and 0 < abs(value) < 1 else f"{value:.{digits}f}") + suffix


def figure(value: float, digits: int = 4) -> str:
    """To a few significant digits, with no exponent for the rates that benchmarks have."""
    if not math.isfinite(value):
        return MISSING
    if not 1e-3 <= abs(value) < 1e12:
        return f"{value:.{digits - 1}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def per(row: RowResult) -> str:
    """What a row's perf is the rate of."""
    if row.plan == "per_gpu":
        return "per GPU" if row.on_gpu else "per process"
    return "per pair" if row.pairs else "per node" if row.node_count == 1 else f"on {row.node_count:,} nodes"


def outcome_words(outcome: str) -> str:
    return outcome.replace("_", " ")


def outcomes_of(row: RowResult) -> str:
    """Those other than ok."""
    counts = ((outcome, row.outcomes.get(outcome, 0)) for outcome in Outcome if outcome is not Outcome.OK)
    return ", ".join(
        f"{count:,} {_COUNTED.get(outcome) or outcome_words(outcome)}" for outcome, count in counts if count
    )


def coverage(total: Totals) -> str:
    if not total.weighted_rows:
        return "no benchmark has a weight"
    return f"from {total.scored_rows} of {plural(total.weighted_rows, 'weighted benchmark')}"


def device_words(numbers: Iterable[int]) -> str:
    """Such as "devices 0-3,6"."""
    known = set(numbers)
    ranges = compress(map(str, known)).strip("[]")
    return f"device{'s' * (len(known) > 1)} {ranges}" if known else ""


def margin(interval_pct: float) -> str:
    return "" if math.isnan(interval_pct) else "<0.1%" if interval_pct < 0.05 else f"{interval_pct:.1f}%"


def place_of(problems: list[Problem]) -> str:
    hosts = compress(problem.host for problem in problems if problem.host)
    if len(problems) == 1 and hosts and problems[0].devices:
        return f"{hosts} {device_words(problems[0].device_numbers)}"
    return hosts


def failures_by_cause(problems: list[Problem]) -> dict[str, list[list[Problem]]]:
    """By row: those that failed with the same words, the first cause first."""
    rows: dict[str, dict[tuple[str, str], list[Problem]]] = {}
    for problem in problems:
        if Outcome(problem.outcome).failed:
            rows.setdefault(problem.row, {}).setdefault((problem.outcome, problem.message), []).append(
                problem
            )
    return {row: list(causes.values()) for row, causes in rows.items()}
