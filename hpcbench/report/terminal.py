"""One run's results as text. Nothing is cut to fit the terminal, so a number is never half shown."""

import shlex
from collections.abc import Iterator, Sequence

import click

from hpcbench.cluster.hostlist import compress
from hpcbench.inputs.units import plural
from hpcbench.records.outcomes import FLAGS
from hpcbench.report.words import (
    coverage,
    failures_by_cause,
    fixed,
    one_line,
    outcome_words,
    outcomes_of,
    place_of,
)
from hpcbench.results.model import Results, RowResult, caveats, is_complete
from hpcbench.results.scaling import scaling_curves
from hpcbench.results.score import totals

_HEADER = ("bench", "fail", "n", "perf", "unit", "sem%", "std%", "peak_memory", "score", "weight", "notes")
_CAUSES_SHOWN = 3


def grid(lines: Sequence[Sequence[str]], left: Sequence[int]) -> list[str]:
    """The first line is the header. Columns in `left` hold text, and the others numbers."""
    cells = [[one_line(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = (
        " | ".join(
            cell.ljust(widths[i]) if i in left else cell.rjust(widths[i]) for i, cell in enumerate(line)
        )
        for line in cells
    )
    header, *body = (line.rstrip().removesuffix("|").rstrip() for line in padded)
    return [click.style(header, bold=True), *body]


def section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", click.style(title, bold=True), "-" * len(title), *lines] if lines else []


def title_of(results: Results) -> str:
    labels = caveats(results.rows)
    name = one_line(f"{results.info.name} on {results.info.cluster}")
    return name + (f" ({', '.join(labels)})" if labels else "")


def run_text(results: Results, run_words: Sequence[str] | None) -> str:
    """`run_words` name this run on a command line. A file of results has none."""
    rows = results.rows
    flags = sorted({flag for row in rows if row.n for flag in row.flags})
    lines = [
        click.style(f"Benchmark results: {title_of(results)}", bold=True),
        "",
        *grid([_HEADER, *map(_cells, rows)], left=(0, 4, 10)),
        *section("Scaling", list(_scaling(rows))),
        *section("Skipped", [one_line(f"{row.name}: {row.skipped}") for row in rows if row.skipped]),
        *section("Notes", [one_line(f"{flag}: {FLAGS[flag]}") for flag in flags if flag in FLAGS]),
        *section("Errors", list(_errors(results, run_words))),
        *section("Scores", list(_scores(results, run_words))),
    ]
    return "\n".join(lines)


def _cells(row: RowResult) -> list[str]:
    notes = "skipped" if row.skipped else ", ".join(filter(None, [outcomes_of(row), *row.flags]))
    return [
        row.name,
        str(row.fail),
        str(row.n),
        fixed(row.perf),
        row.unit,
        fixed(row.sem_pct, 1, "%"),
        fixed(row.std_pct, 1, "%"),
        fixed(row.peak_memory_mib // 1, 0, " MiB"),
        fixed(row.score),
        f"{row.weight:.2f}",
        notes,
    ]


def link_of(row: RowResult) -> str:
    return " on ".join(filter(None, (row.transport, row.interface)))


def _scaling(rows: list[RowResult]) -> Iterator[str]:
    for curve in scaling_curves(rows):
        points = ", ".join(f"{plural(row.node_count, 'node')} {row.efficiency:.0%}" for row in curve)
        yield one_line(f"{curve[0].family}: efficiency at {points}")
    for row in rows:
        if row.node_count > 1 and row.measured and (row.twin_ratio > 0 or link_of(row)):
            share = f"{row.twin_ratio:.0%} of what {row.twin} predicts" if row.twin_ratio > 0 else ""
            link = f"over {link_of(row)}" if link_of(row) else ""
            yield one_line(f"{row.name}: {', '.join(filter(None, (share, link)))}")


def _errors(results: Results, run_words: Sequence[str] | None) -> Iterator[str]:
    failures = failures_by_cause(results.problems)
    for name, causes in failures.items():
        for alike in causes[:_CAUSES_SHOWN]:
            where = f" on {one_line(place, 80)}" if (place := place_of(alike)) else ""
            what = click.style(outcome_words(alike[0].outcome), fg="red")
            yield f"{one_line(name)}: {what}{where}: {one_line(alike[0].message, 600)}".removesuffix(": ")
        if len(causes) > _CAUSES_SHOWN:
            yield f"{one_line(name)}: and {plural(len(causes) - _CAUSES_SHOWN, 'other error')}"
    if failures and run_words is not None and "imported" not in caveats(results.rows):
        yield f"Next: {shlex.join(['hpcbench', 'logs', *run_words])}"


def _scores(results: Results, run_words: Sequence[str] | None) -> Iterator[str]:
    total = totals(results.rows)
    state = "PASS" if is_complete(results.rows) else "FAIL" if total.fail else "INCOMPLETE"
    colour = {"PASS": "green", "FAIL": "red"}.get(state, "yellow")
    yield f"Failure rate: {fixed(100 * total.failure_rate, 2, '%'):>10} ({click.style(state, fg=colour)})"
    yield f"Score:        {fixed(total.score):>10} ({coverage(total)})"
    if total.unfinished:
        follow = f" Follow them with: {shlex.join(['hpcbench', 'status', *run_words])}" if run_words else ""
        yield f"Still queued or running: {total.unfinished:,} of {plural(total.n, 'process')}.{follow}"
    elif not total.n:
        yield "Nothing was measured."
    if results.left_out:
        yield f"Nodes left out: {one_line(compress(results.left_out))}"
