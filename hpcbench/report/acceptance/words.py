"""An acceptance in words, and as the terminal shows it."""

import shlex
from collections.abc import Iterator, Sequence

import click

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.history.acceptance import HistoryEvent
from hpcbench.analysis.sentences import place_of
from hpcbench.cluster.hostlist import compress
from hpcbench.report.acceptance.summary import Acceptance
from hpcbench.report.text.terminal import section
from hpcbench.report.words import one_line

STATES = {
    "open": "not settled by a retest",
    "repaired": "repaired, and not tested since",
    "confirmed": "confirmed by a retest",
    "intermittent": "intermittent: a retest did not repeat it",
}
EVENTS = {
    "tested": "Tested",
    "fail": "Failed",
    "watch": "In doubt",
    "confirmed": "Confirmed",
    "intermittent": "Intermittent",
    "cleared": "Cleared",
    "repaired": "Repaired",
    "swapped": "Part swapped",
}


def finding_line(finding: Finding) -> str:
    return f"{finding.level}: {place_of(finding)}: {finding.message} ({STATES[finding.state or 'open']})"


def remark_line(finding: Finding) -> str:
    place = compress(finding.nodes) if finding.device is None else place_of(finding)
    return f"{place}: {finding.message}" if place else finding.message


def event_line(event: HistoryEvent) -> str:
    place = f"{place_of(event.finding)}: " if event.finding else ""
    run = f" in {event.run}" if event.run else ""
    return f"{EVENTS[event.event]}{run}: {place}{event.message}"


def terminal_text(accepted: Acceptance, base_words: Sequence[str]) -> str:
    word = click.style(
        "PASS" if accepted.passed else "FAIL", fg="green" if accepted.passed else "red", bold=True
    )
    caveats = f" ({', '.join(accepted.caveats)})" if accepted.caveats else ""
    gaps = [remark_line(finding) for finding in accepted.gaps]
    return "\n".join(
        [
            f"{word}  {one_line(accepted.name)}{caveats}: {accepted.headline}",
            *section("Findings", [line for it in accepted.standing for line in _finding_lines(it)]),
            *section("Not covered, and remarks", [one_line(gap, 700) for gap in gaps]),
            *section("Next", list(_next_steps(accepted, base_words))),
            f"\nDocument: {accepted.report}, with .json and .csv beside it",
        ]
    )


def _finding_lines(finding: Finding) -> Iterator[str]:
    yield one_line(finding_line(finding), 10**6)
    if finding.action:
        yield f"  {one_line(finding.action, 10**6)}"


def _next_steps(accepted: Acceptance, base_words: Sequence[str]) -> Iterator[str]:
    again = [
        "hpcbench",
        "accept",
        *base_words,
        *(["--"] if accepted.name.startswith("-") else []),
        accepted.name,
    ]
    failed = {node.name for node in accepted.nodes if node.status == "failed"}
    failed |= {
        it.switch
        for it in accepted.standing
        if it.level == "fail" and it.switch and not accepted.blamed_by(it)
    }
    if failed:
        yield f"Once they are repaired: {shlex.join([*again[:2], '--repaired', compress(failed), *again[2:]])}"
    if any(finding.kind == "left_out" for finding in accepted.gaps):
        yield f"To test the rest: {shlex.join(again)}"
