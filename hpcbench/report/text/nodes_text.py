"""How every node stands now, as text and as JSON."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from hpcbench.cluster.hostlist import compress
from hpcbench.inputs.units import plural
from hpcbench.report.formats.tabular import without_nan
from hpcbench.report.node_status import STATUSES
from hpcbench.report.nodes_view import NodesView
from hpcbench.report.text.terminal import section
from hpcbench.report.text.verdict_text import finding_sections, repair_command, to_retest, verdict_word
from hpcbench.report.words import one_line


def _by_status(view: NodesView) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {status: [] for status in STATUSES}
    for node in view.nodes:
        names[node.status].append(node.name)
    return {status: own for status, own in names.items() if own}


def nodes_headline(view: NodesView) -> str:
    counts = {status: len(own) for status, own in _by_status(view).items()}
    words = [f"{counts.pop('passed', 0):,} of {plural(len(view.nodes), 'node')} passed"]
    words += [f"{count:,} {'to watch' if status == 'watch' else status}" for status, count in counts.items()]
    unread = f" {plural(len(view.unreadable), 'run')} cannot be read." if view.unreadable else ""
    return f"{', '.join(words)}.{unread}"


def nodes_json(view: NodesView) -> Any:
    verdict = view.verdict
    return without_nan(
        {
            "hostlist": verdict.hostlist,
            "watchlist": verdict.watchlist,
            "findings": [asdict(it) | {"cluster": name} for name, own in view.findings.items() for it in own],
            "nodes": [asdict(node) for node in view.nodes],
            "unreadable": list(view.unreadable),
        }
    )


def nodes_text(view: NodesView, base_words: Sequence[str]) -> str:
    verdict = view.verdict
    gaps = bool(view.unreadable) or any(node.status == "untested" for node in view.nodes)
    word = verdict_word(verdict, incomplete=verdict.passed and gaps)
    dates = sorted(node.tested[:10] for node in view.nodes if node.tested)
    lines = [f"{status + ':':<10}{compress(own)}" for status, own in _by_status(view).items()]
    lines += [f"The oldest test is of {date}." for date in dates[:1]]
    return "\n".join(
        [
            f"{word}  {one_line(', '.join(view.findings))}: {nodes_headline(view)}",
            *finding_sections(verdict),
            *section("Nodes", [one_line(line, 10**6) for line in lines]),
            *section("Next", [one_line(line, 10**6) for line in _next_steps(view, base_words)]),
        ]
    )


def _next_steps(view: NodesView, base_words: Sequence[str]) -> Iterator[str]:
    by_run: dict[str, list[str]] = defaultdict(list)
    for finding in to_retest(view.verdict):
        by_run[finding.opened or ""] += finding.nodes
    for run, nodes in by_run.items():
        words = ["hpcbench", "submit", "--retest", run, "--nodelist", compress(nodes), *base_words]
        yield f"Retest them:   {shlex.join(words)}"
    if command := repair_command(view.verdict, base_words):
        yield f"Once repaired: {command}"
