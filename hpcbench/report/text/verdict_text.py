"""The verdict as text and as JSON, and the command that tests its doubtful nodes again."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import click

from hpcbench.analysis.finding import NODE_PARTS, Evidence, Finding
from hpcbench.analysis.judge.contract.clause import Clause
from hpcbench.analysis.sentences import amount, note_line, place_of
from hpcbench.analysis.verdict import Verdict
from hpcbench.cluster.hostlist import compress
from hpcbench.inputs.units import plural
from hpcbench.records.outcomes import Outcome
from hpcbench.records.readings import READINGS
from hpcbench.report.formats.tabular import without_nan
from hpcbench.report.text.terminal import section, title_of
from hpcbench.report.words import one_line
from hpcbench.results.inventory import VARIABLES
from hpcbench.results.model import Results, caveats

# Past this many, a finding gets one line.
_IN_FULL = 40
_LONGEST = 10**6
_NOUNS = {"gpu": "GPU", "node": "node", "nic": "adapter", "rail": "rail", "link": "link", "leaf": "switch"}
# These go by the name of their row.
_OF_ROW = ("perf", "rank_perf", "outcome")


def headline(verdict: Verdict) -> str:
    """Why it did not pass, or how much the pass rests on."""
    doubts = plural(len(verdict.at("watch")), "doubt")
    if verdict.at("fail"):
        return ", ".join(_reasons(verdict)) + (f"; {doubts} to watch." if verdict.at("watch") else ".")
    if not verdict.passed:
        return f"{doubts} to watch, which --strict counts."
    every = "Every"
    if verdict.too_large:
        every = f"{plural(len(verdict.too_large), 'cell')} of a matrix ran out of memory. Every other"
    if not verdict.judged:
        rest = f"{every} process ended well. Speed was not judged."
    else:
        judged = plural(len(verdict.judged), "judged benchmark")
        rest = f"{every} process ended well, and nothing {'fails' if verdict.at('watch') else 'is slow'} in {judged}."
    untested = f" {plural(len(verdict.untested), 'node')} not tested in full." if verdict.untested else ""
    return rest + untested + (f" {doubts} to watch." if verdict.at("watch") else "")


def _reasons(verdict: Verdict) -> list[str]:
    counts: Counter[str] = Counter()
    for failure in verdict.failures:
        counts[failure.kind] += failure.count
    parts: Counter[str] = Counter()
    for it in verdict.at("fail"):
        if it.nature != "circumstance" and it.kind != "crash":
            parts[it.part] += len(it.nodes) if it.part in ("node", "nic") else 1
    unjudged = [it for it in verdict.at("fail") if it.kind == "not_measured"]
    phrases = [
        *((parts[part], f"faulty {noun}", "") for part, noun in _NOUNS.items()),
        (parts["storage"], "fault", " of the storage"),
        (parts["fleet"], "fault", " of the whole fleet"),
        (sum(counts[outcome] for outcome in Outcome if outcome.failed), "failed process", ""),
        (counts["left_out"], "node", " left out"),
        (counts["cached"], "storage benchmark", " served from memory"),
        (len(unjudged) - counts["cached"] - counts["nothing_measured"], "test", " with nothing to judge"),
        (counts["pending"] + counts["running"], "process", " unfinished"),
    ]
    reasons = [plural(count, noun) + rest for count, noun, rest in phrases if count > 0]
    return reasons + ["nothing was measured"] * counts["nothing_measured"]


def place_name(node: str, device: int | None) -> str:
    return node if device is None else f"{node} device {device}"


def evidence_line(evidence: Evidence) -> str:
    """Such as "SM clock: 1100 MHz (expected: 1410 MHz)"."""
    known = READINGS.get(evidence.reading) or VARIABLES.get(evidence.reading)
    label = known.label if known else evidence.reading.replace("_", " ")
    if evidence.reading in _OF_ROW and evidence.benchmark:
        label = evidence.benchmark
    expected = "" if evidence.expected is None else f" (expected: {amount(evidence.expected, evidence.unit)})"
    return f"{label}: {amount(evidence.value, evidence.unit)}{expected}"


def retest_command(results: Results, verdict: Verdict, base_words: Sequence[str] = ()) -> str | None:
    """None for an export or an imported run, which do not say how they were started."""
    info, parts = results.info, (*NODE_PARTS, "link", "storage")
    doubts = [it for it in verdict.findings if it.level != "note" and it.part in parts and it.nodes]
    if not doubts or "options" not in results.private or "imported" in caveats(results.rows):
        return None
    words = ["hpcbench", "submit" if info.launcher == "slurm" else "run", "--retest", info.name]
    if info.launcher != "local":
        words += ["--nodelist", compress(node for it in doubts for node in it.nodes)]
    # A part that was repaired is tested in full.
    if all(it.nature == "speed" and it.benchmarks for it in doubts):
        rows = {name for it in doubts for name in it.benchmarks}
        if len(rows) < len(results.rows):
            words += [
                "--select",
                ",".join(dict.fromkeys(row.family for row in results.rows if row.name in rows)),
            ]
    return shlex.join([*words, *base_words])


def clause_json(clause: Clause) -> dict[str, Any]:
    return {
        "benchmark": clause.benchmark or None,
        "metric": clause.metric,
        "model": clause.model or None,
        "test": clause.test,
        "required": clause.required,
        "unit": clause.unit,
        "worst": clause.worst,
        "median": clause.median,
        "count": len(clause.values),
        "held": clause.held,
        "broken_on": compress(filter(None, clause.broken_on)),
        "unread_on": compress(filter(None, clause.unread)),
    }


def verdict_json(results: Results, verdict: Verdict, retest: str | None) -> Any:
    return without_nan(
        {
            "run": results.info.name,
            "passed": verdict.passed,
            "hostlist": verdict.hostlist,
            "watchlist": verdict.watchlist,
            "untested": compress(verdict.untested),
            "findings": [asdict(finding) for finding in verdict.findings],
            "clauses": [clause_json(clause) for clause in verdict.clauses],
            "failures": [vars(failure) for failure in verdict.failures],
            "suspects": [vars(suspect) for own in verdict.by_node().values() for suspect in own],
            "retest": retest,
            "judged": [row.name for row in results.rows if row.name in verdict.judged],
            "notes": verdict.notes,
        }
    )


def verdict_text(
    results: Results, verdict: Verdict, retest: str | None, run_words: Sequence[str] | None
) -> str:
    word = click.style(
        "PASS" if verdict.passed else "FAIL", fg="green" if verdict.passed else "red", bold=True
    )
    noted = [note_line(it) for it in verdict.at("note") if it.nature != "circumstance"] + verdict.remarks
    lines = [
        f"{word}  {title_of(results)}: {headline(verdict)}",
        *section("Failed", list(_finding_lines(verdict.at("fail")))),
        *section("To watch", list(_finding_lines(verdict.at("watch")))),
        *section("Contract", [one_line(_clause_line(clause), 700) for clause in verdict.clauses]),
        *section("Not covered", [one_line(note_line(it), 700) for it in verdict.not_judged]),
        *section("Notes", [one_line(note, 700) for note in noted]),
        *section("Next", list(_next_steps(results, verdict, retest, run_words))),
    ]
    return "\n".join(lines)


def title_of_finding(finding: Finding) -> str:
    place = place_of(finding)
    whole = (
        f"the fleet ({place})" if place and finding.part == "fleet" and finding.nature == "speed" else place
    )
    return f"{whole or 'the run'}: {finding.kind.replace('_', ' ')}"


def details_of(finding: Finding) -> list[str]:
    """Its message, the evidence that this does not give, and what to do."""
    unsaid = [it for it in finding.evidence if not it.benchmark] if len(finding.evidence) > 1 else []
    return [finding.message, *(f"- {evidence_line(it)}" for it in unsaid), *filter(None, [finding.action])]


def _finding_lines(findings: list[Finding]) -> Iterator[str]:
    for finding in findings[:_IN_FULL]:
        yield click.style(one_line(title_of_finding(finding), _LONGEST), bold=True)
        yield from (f"  {one_line(line, 2000)}" for line in details_of(finding))
    if rest := findings[_IN_FULL:]:
        yield f"and {len(rest):,} more, which --json gives in full:"
        yield from (f"  {one_line(title_of_finding(finding), _LONGEST)}" for finding in rest)


def _clause_line(clause: Clause) -> str:
    model = f" ({clause.model})" if clause.model else ""
    worst, median = (amount(value, clause.unit) for value in (clause.worst, clause.median))
    ranged = clause.test in ("floor", "ceiling")
    found = f"worst {worst}, median {median}" if ranged else " and ".join(dict.fromkeys((median, worst)))
    state = "held:" if clause.held else "MISSED:"
    return f"{state} {clause.subject}{model}, {clause.demand}: {found if clause.values else 'not measured'}"


def _next_steps(
    results: Results, verdict: Verdict, retest: str | None, words: Sequence[str] | None
) -> Iterator[str]:
    if verdict.failed_nodes:
        yield f"Failed nodes:  {one_line(verdict.hostlist, _LONGEST)}"
    if verdict.watched_nodes:
        yield f"Watch nodes:   {one_line(verdict.watchlist, _LONGEST)}"
    if retest and words:
        yield f"Retest them:   {retest}"
        # A retest finds its sweep by itself, but one that is moved elsewhere needs it named.
        rest = words[1:] if results.info.retests else ["--reference", *words]
        yield f"Then judge it: {shlex.join(['hpcbench', 'check', *rest])}"
    if words and "imported" not in caveats(results.rows):
        if any(it.kind in ("crash", "wrong_answer", "interrupted") for it in verdict.at("fail")) and any(
            row.fail for row in results.rows
        ):
            yield f"Read the errors: {shlex.join(['hpcbench', 'logs', *words])}"
            yield f"Run again what failed: {shlex.join(['hpcbench', 'retry', *words])}"
        if any(row.unfinished for row in results.rows):
            yield f"Follow the rest: {shlex.join(['hpcbench', 'status', *words])}"
