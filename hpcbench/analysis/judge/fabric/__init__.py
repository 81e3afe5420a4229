"""The verdict on the network between nodes. docs/fabric.md gives its rules."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from hpcbench.analysis.finding import LEVELS, Finding
from hpcbench.analysis.judge.fabric import groups, ports
from hpcbench.analysis.judge.fabric.cause import Cause
from hpcbench.analysis.judge.fabric.cells import NO_LEAF, Cells, Norm
from hpcbench.analysis.judge.fabric.measured import Measured, is_fabric
from hpcbench.analysis.judge.fabric.pairs import Pairs
from hpcbench.cluster.hostlist import compress
from hpcbench.results.model import Results

__all__ = ["fabric_findings", "innocent_partners", "is_fabric", "judged_rows"]


def fabric_findings(
    results: Results, sweep: Results | None = None, floors: Mapping[str, float] | None = None
) -> list[Finding]:
    """`sweep` is the run that this one retests. `floors` has, by row, the least rate of every pair or group."""
    measured, before = Measured(results), Measured(sweep) if sweep else None
    if not measured.jobs:
        return []
    transport = ports.transport_findings(measured)
    host_at = {host: at for at, host in enumerate(measured.hosts)}
    off_their_path = [
        Cause("node", Cells.none(), tuple(host_at[host] for host in finding.nodes), 0, 1)
        for finding in transport
        if finding.level == "fail"
    ]
    pairs = Pairs(measured, before, off_their_path)
    of_pairs = pairs.findings(floors or {})
    if any(finding.part == "fleet" and finding.level == "fail" for finding in transport):
        of_pairs = [it for it in of_pairs if it.evidence[0].reading != "port_share_pct"]
    of_groups = groups.group_findings(measured, before, pairs.causes, floors or {})
    return _each_part_once(
        [*transport, *of_pairs, *of_groups, *_without_leaves(measured), *_not_filled(measured)]
    )


def judged_rows(results: Results, sweep: Results | None = None) -> set[str]:
    """The rows whose speed had peers, ports' rates or pairs to be held against."""
    measured, before = Measured(results), Measured(sweep) if sweep else None
    judged = {
        row.name
        for position, row in enumerate(results.rows)
        if is_fabric(row) and row.measured and groups.is_judged(measured, before, position)
    }
    for survey in measured.surveys:
        norm = Norm.of(survey.cells, rough=survey.rough)
        share, _ = ports.best_port_share(measured, survey, ports.port_shares(survey), norm)
        if np.isfinite(share) or len(np.unique(survey.cells.target)) > 2:
            judged |= {row.name for row in survey.rows}
    return judged


def innocent_partners(results: Results) -> set[str]:
    """Nodes whose jobs across nodes failed only beside one that completed none, or failed two partners."""
    measured = Measured(results)
    jobs = [job for own in measured.jobs.values() for job in own if len(job.nodes) > 1]
    failed = {frozenset(job.nodes) for job in jobs if not job.ok}
    let_down = Counter(node for nodes in failed if len(nodes) == 2 for node in nodes)
    working = {node for job in jobs if job.ok for node in job.nodes if let_down[node] < 2}
    unexplained = set[int]().union(*(nodes for nodes in failed if nodes <= working))
    return {measured.hosts[node] for node in (set[int]().union(*failed) & working) - unexplained}


def _without_leaves(measured: Measured) -> Iterator[Finding]:
    paired = [survey for survey in measured.surveys if not survey.within_nodes]
    nodes = (
        np.unique(np.concatenate([survey.cells.target for survey in paired])) if paired else np.array([], int)
    )
    unplaced = [measured.hosts[node] for node in nodes[measured.leaf[nodes] == NO_LEAF]]
    if len(nodes) > 2 and unplaced:
        which = (
            "No node's leaf is known"
            if len(unplaced) == len(nodes)
            else f"{compress(unplaced)} have no known leaf"
        )
        yield Finding(
            level="note",
            kind="not_measured",
            part="fleet",
            message=f"{which}, so no uplink was filled for them, "
            "and a slow leaf cannot be told from slow links or nodes.",
            action="Give each node its `switch` in system.yaml, or have Slurm's topology set up.",
        )


def _not_filled(measured: Measured) -> Iterator[Finding]:
    """Partners are few on purpose, so nothing is said of a run that borrowed some."""
    fullest, paired = np.zeros(len(measured.switches), int), np.zeros(len(measured.hosts), bool)
    for cells in (survey.cells for survey in measured.surveys if not survey.within_nodes):
        paired[cells.target] = True
        np.maximum.at(fullest, cells.target_leaf[cells.crossing], cells.together[cells.crossing])
    sizes = np.bincount(measured.leaf[paired & (measured.leaf != NO_LEAF)], minlength=len(fullest))
    leaves = [measured.switches[leaf] for leaf in np.flatnonzero(2 * fullest < sizes)]
    if leaves and np.count_nonzero(sizes) > 1 and not measured.results.info.partners:
        yield Finding(
            level="note",
            kind="not_measured",
            part="fleet",
            message=f"The uplinks of {compress(leaves)} were not filled: "
            "fewer than half of a leaf's nodes ever crossed at the same time.",
            action="pairs-across-leaves fills them, between leaves of like size.",
        )


def _each_part_once(findings: list[Finding]) -> list[Finding]:
    """Where several tests show the same part, the surest speaks for all."""
    kept: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=lambda it: LEVELS.index(it.level)):
        reading = finding.evidence[0].reading if finding.evidence else ""
        key = finding.part, finding.nodes, finding.rail, finding.switch, finding.kind, reading
        first = kept.setdefault(key, finding)
        kept[key] = replace(first, benchmarks=tuple(dict.fromkeys(first.benchmarks + finding.benchmarks)))
    return list(kept.values())
