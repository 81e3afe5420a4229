"""How every node stands now, as all of its forms show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.history.fold import Fold
from hpcbench.analysis.history.node_states import node_states
from hpcbench.analysis.verdict import Verdict
from hpcbench.report.node_status import STATES, Status
from hpcbench.results.from_records.gathering import natural_order


@dataclass(frozen=True)
class NodeStanding:
    name: str
    status: Status
    # When the run that last tested it in full was made, in ISO 8601.
    tested: str | None
    cluster: str
    partition: str


@dataclass(frozen=True)
class NodesView:
    nodes: list[NodeStanding]
    # By cluster: the open ones.
    findings: dict[str, list[Finding]]
    # The partition that it is narrowed to.
    partition: str | None
    # Why each run that is left out could not be read.
    unreadable: Sequence[str]

    @property
    def verdict(self) -> Verdict:
        return Verdict([finding for own in self.findings.values() for finding in own])


def nodes_view(
    folds: Mapping[str, Fold], partition: str | None = None, unreadable: Sequence[str] = ()
) -> NodesView:
    nodes, findings = [], {}
    for cluster, fold in folds.items():
        roster = fold.roster
        chosen = set(hosts := sorted(roster.names(partition), key=natural_order))
        findings[cluster] = [
            replace(it, nodes=own)
            for it in fold.findings()
            if (own := tuple(node for node in it.nodes if node in chosen)) or (chosen and not it.nodes)
        ]
        states = node_states(hosts, [roster.is_tested(it) for it in hosts], findings[cluster])
        nodes += [
            NodeStanding(host, STATES[state].status, roster.tested(host), cluster, roster.partition_of(host))
            for host, state in zip(hosts, states, strict=True)
        ]
    return NodesView(nodes, findings, partition, list(unreadable))
