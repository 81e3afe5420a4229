"""What every form of an acceptance's result is made from."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.history.acceptance import AcceptanceState, HistoryEvent, Status
from hpcbench.analysis.history.run_coverage import FLEET, GpuIdentity
from hpcbench.analysis.verdict import Verdict
from hpcbench.cluster.hostlist import compress, expand
from hpcbench.inputs.units import plural
from hpcbench.results.model import RunInfo, caveats


@dataclass(frozen=True)
class NodeResult:
    name: str
    status: Status
    # When it last ran, in ISO 8601.
    tested: str | None
    # Why it is untested.
    reason: str | None
    gpus: dict[int, GpuIdentity]
    history: list[HistoryEvent]


@dataclass(frozen=True)
class RunSummary:
    info: RunInfo
    nodes: str
    # Empty for the whole suite.
    benchmarks: list[str]


@dataclass(frozen=True, kw_only=True)
class Acceptance:
    name: str
    written: str
    # The HTML file. Its JSON and CSV lie beside it.
    report: Path
    verdict: Verdict
    nodes: list[NodeResult]
    # Those that a finding lies in.
    accused: set[str]
    # What befell switches, links and the fleet as a whole.
    fleet_history: list[HistoryEvent]
    runs: list[RunSummary]
    references: tuple[str, ...]
    # Such as "tiny": why it says nothing of the hardware's speed.
    caveats: list[str]

    @property
    def passed(self) -> bool:
        return self.verdict.passed and bool(self.runs)

    @property
    def hostlist(self) -> str:
        return self.verdict.hostlist

    @property
    def findings(self) -> list[Finding]:
        return self.verdict.findings

    @property
    def gaps(self) -> list[Finding]:
        """What was not tested or not judged, and the judge's other notes."""
        return [finding for finding in self.findings if not finding.state]

    @property
    def standing(self) -> list[Finding]:
        """The fails and watches that are open."""
        return [finding for finding in self.findings if finding.state]

    def blamed_by(self, finding: Finding) -> list[str]:
        """A switch's or a link's fault is no node's. Nodes that are slow together are each slow."""
        shared = finding.part in ("leaf", "rail", "link")
        return [] if shared else [it for it in finding.nodes if it in self.accused]

    @property
    def versions(self) -> dict[str, str]:
        """Every one that any run met."""
        met = {
            name: dict.fromkeys(
                one for run in self.runs for one in getattr(run.info, name).split(", ") if one
            )
            for name in ("hpcbench", "slurm", "driver", "runtime", "torch", "python", "kernel")
        }
        return {name: ", ".join(versions) for name, versions in met.items() if versions}

    @property
    def headline(self) -> str:
        counts = Counter[str](node.status for node in self.nodes)
        words = [f"{counts['passed']:,} of {plural(len(self.nodes), 'node')} passed"]
        words += [f"{counts[status]:,} {status}" for status in ("failed", "untested") if counts[status]]
        shared = sum(it.level == "fail" and not self.blamed_by(it) for it in self.standing)
        words += [f"{plural(shared, 'fault')} beyond any one node"] if shared else []
        return ", ".join(words) + "."


def summarise(name: str, state: AcceptanceState, report: Path, references: tuple[str, ...]) -> Acceptance:
    statuses, reasons = state.statuses(), state.untested()
    rows = [row for run in state.runs for row in run.results.rows]
    return Acceptance(
        name=name,
        written=datetime.now(UTC).isoformat(timespec="seconds"),
        report=report,
        verdict=state.verdict(),
        nodes=[
            NodeResult(
                node,
                statuses[node],
                state.tested_at.get(node),
                reasons[node] if statuses[node] == "untested" else None,
                state.gpus.get(node, {}),
                state.history.get(node, []),
            )
            for node in expand(compress(statuses))
        ],
        accused={record.node for record in state.fold.open_records},
        fleet_history=state.history.get(FLEET, []),
        runs=[
            RunSummary(
                run.results.info,
                compress(run.subjects),
                [] if run.in_full else list(dict.fromkeys(row.family for row in run.results.rows)),
            )
            for run in state.runs
        ],
        references=references,
        caveats=[caveat for caveat in caveats(rows) if caveat != "incomplete"],
    )
