"""What `check` finds."""

from dataclasses import dataclass, field

from hpcbench.cluster.hostlist import compress


@dataclass(frozen=True, kw_only=True)
class Failure:
    # An outcome, or: left_out, nothing_measured, under_au_floor, cached, under_reference or not_measured.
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
    # What `expected` is: the median of its "peers" or of a "reference" run, or a "rule" of a reference file.
    against: str
    metric: str = "perf"


@dataclass
class Verdict:
    failures: list[Failure] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    # What was not judged, and what else deserves a look. Notes fail nothing.
    notes: list[str] = field(default_factory=list)
    # The rows whose speed was judged against peers or a reference.
    judged: set[str] = field(default_factory=set)

    @property
    def passed(self) -> bool:
        return not self.failures and not self.suspects

    @property
    def suspect_nodes(self) -> set[str]:
        return {suspect.node for suspect in self.suspects}

    @property
    def hostlist(self) -> str:
        return compress(self.suspect_nodes)

    def by_node(self) -> dict[str, list[Suspect]]:
        """The worst node first. Within a node, its GPUs come before the node as a whole, the worst first."""
        nodes: dict[str, list[Suspect]] = {}
        for suspect in sorted(self.suspects, key=lambda suspect: suspect.ratio):
            nodes.setdefault(suspect.node, []).append(suspect)
        return {node: sorted(own, key=lambda suspect: suspect.device is None) for node, own in nodes.items()}
