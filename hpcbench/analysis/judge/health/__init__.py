"""Judges nodes by their readings, with the rules of records/readings/hardware.py. It needs only numpy."""

from typing import TYPE_CHECKING

from hpcbench.analysis.finding import LEVELS, Finding
from hpcbench.analysis.judge.health.coverage import not_covered
from hpcbench.analysis.judge.health.fleet import Fleet
from hpcbench.analysis.judge.health.likeness import Likeness
from hpcbench.analysis.judge.health.rules import breaches
from hpcbench.analysis.judge.health.wording import findings_of

if TYPE_CHECKING:
    from hpcbench.results.model import Results

__all__ = ["Fleet", "health_findings", "judge_fleet"]


def health_findings(results: "Results", sweep: "Results | None" = None) -> list[Finding]:
    """The gravest first. A retest's nodes are held against the other nodes of its `sweep` too."""
    fleet = Fleet.of(results)
    return judge_fleet(fleet.among(Fleet.of(sweep)) if sweep else fleet)


def judge_fleet(fleet: Fleet) -> list[Finding]:
    likeness = Likeness(fleet)
    findings = [finding for breach in breaches(fleet, likeness) for finding in findings_of(breach, fleet)]
    findings += not_covered(fleet, likeness)
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))
