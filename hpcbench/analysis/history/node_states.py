"""What findings make of each node."""

from collections.abc import Iterable, Sequence

from hpcbench.analysis.finding import NODE_PARTS, Finding

# The worst first. "affected": the fault lies in something that it shares, such as a switch.
STATES = ("suspect", "failed", "watch", "affected", "waiting", "absent", "waived", "ok")


def blames_its_nodes(finding: Finding) -> bool:
    return finding.part in NODE_PARTS or (finding.part == "storage" and len(finding.nodes) == 1)


def slow_rows(finding: Finding) -> tuple[str, ...]:
    """Those whose rate it doubts. A part that is both slow and faulty has one finding, of the fault's kind."""
    if finding.nature == "speed":
        return finding.benchmarks
    return tuple(it.benchmark for it in finding.evidence if it.reading.endswith("perf") and it.benchmark)


def state_of(finding: Finding) -> str:
    """What it makes of the nodes that it names."""
    if finding.state == "waived":
        return "waived"
    if finding.kind == "not_measured" and finding.level == "note":
        return "ok"
    if finding.nature == "circumstance" and not (finding.state and blames_its_nodes(finding)):
        return "waiting" if finding.kind == "unfinished" else "absent"
    if finding.level == "note":
        return "ok"
    if not blames_its_nodes(finding):
        return "affected"
    if finding.level == "watch":
        return "watch"
    return "suspect" if finding.nature == "speed" else "failed"


def worst_by_node(findings: Iterable[Finding]) -> dict[str, Finding]:
    worst: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: STATES.index(state_of(finding))):
        for node in finding.nodes if state_of(finding) != "ok" else ():
            worst.setdefault(node, finding)
    return worst


def node_states(hosts: Sequence[str], tested: Iterable[bool], findings: Iterable[Finding]) -> list[str]:
    """A node that nothing counts against is sound only if it was tested."""
    worst = worst_by_node(findings)
    return [
        min(state_of(worst[host]) if host in worst else "ok", "ok" if ran else "absent", key=STATES.index)
        for host, ran in zip(hosts, tested, strict=True)
    ]
