"""What `check` finds. Findings decide it, and failures and suspects are the detail beneath some of them."""

from dataclasses import dataclass, field

from hpcbench.analysis.finding import NODE_PARTS, Finding, Level
from hpcbench.analysis.judge.contract.clause import Clause
from hpcbench.analysis.sentences import note_line
from hpcbench.cluster.hostlist import compress


@dataclass(frozen=True, kw_only=True)
class Failure:
    # An outcome; left_out, nothing_measured, under_au_floor, cached, under_reference or not_measured; or the
    # kind of a failing finding that no other failure or suspect stands for.
    kind: str
    benchmark: str | None = None
    node: str | None = None
    devices: tuple[int, ...] = ()
    count: int = 1
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Suspect:
    node: str
    # None for the node as a whole.
    device: int | None
    benchmark: str
    # value / expected
    ratio: float
    evidence: tuple[str, ...]
    value: float
    expected: float
    unit: str
    # What `expected` is: the median of its "peers" or of a "reference" run, a "rule" of a reference file, or
    # what a "healthy" card reaches.
    against: str
    metric: str = "perf"


@dataclass
class Verdict:
    failures: list[Failure] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    # What qualifies the run's figures, and is no finding.
    remarks: list[str] = field(default_factory=list)
    # The rows whose speed was judged against peers, a reference or a floor.
    judged: set[str] = field(default_factory=set)
    # The cells of matrices that ran out of memory through no part's fault.
    too_large: set[str] = field(default_factory=set)
    # The gravest first.
    findings: list[Finding] = field(default_factory=list)
    clauses: list[Clause] = field(default_factory=list)
    # Whether a `watch` fails it too.
    strict: bool = False

    @property
    def passed(self) -> bool:
        return not self.at("fail") and not (self.strict and self.at("watch"))

    def at(self, level: Level) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == level]

    @property
    def failed_nodes(self) -> set[str]:
        return self._nodes("fail")

    @property
    def watched_nodes(self) -> set[str]:
        return self._nodes("watch") - self.failed_nodes

    def _nodes(self, level: Level) -> set[str]:
        return {node for finding in self.at(level) if finding.part in NODE_PARTS for node in finding.nodes}

    @property
    def hostlist(self) -> str:
        return compress(self.failed_nodes)

    @property
    def watchlist(self) -> str:
        return compress(self.watched_nodes)

    @property
    def not_judged(self) -> list[Finding]:
        """What a pass does not cover."""
        return [finding for finding in self.at("note") if finding.nature == "circumstance"]

    @property
    def notes(self) -> list[str]:
        """What was not judged, and what else deserves a look. Notes fail nothing."""
        gaps = [it for it in self.at("watch") if it.nature == "circumstance"]
        return [*map(note_line, gaps + self.at("note")), *self.remarks]

    @property
    def untested(self) -> dict[str, str]:
        """The nodes that were not tested in full through no fault of their own, each with the reason."""
        kinds = ("left_out", "interrupted", "unfinished")
        found = (finding for finding in reversed(self.findings) if finding.kind in kinds)
        return {node: finding.message for finding in found for node in finding.nodes}

    @property
    def suspect_nodes(self) -> set[str]:
        return {suspect.node for suspect in self.suspects}

    def by_node(self) -> dict[str, list[Suspect]]:
        """The worst node first. Within a node, its GPUs come before the node as a whole, the worst first."""
        nodes: dict[str, list[Suspect]] = {}
        for suspect in sorted(self.suspects, key=lambda suspect: suspect.ratio):
            nodes.setdefault(suspect.node, []).append(suspect)
        return {node: sorted(own, key=lambda suspect: suspect.device is None) for node, own in nodes.items()}
