"""The drawing of the fabric: leaves against leaves, and nodes against rails."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.judge.fabric.cells import NO_LEAF, Cells, Norm
from hpcbench.analysis.judge.fabric.graph import best_of_each
from hpcbench.analysis.judge.fabric.measured import Measured, Survey
from hpcbench.analysis.judge.fabric.uplinks import Meetings, expected_across
from hpcbench.analysis.verdict import Verdict
from hpcbench.cluster.hostlist import compress
from hpcbench.results.model import Results

# Up to so many, each cell has room for its figure.
MOST_NODES_IN_FIGURES, MOST_LEAVES_IN_FIGURES = 48, 12
# A block of nodes is a leaf, or a part of one that is larger than this.
_BLOCK = 64
_MOST_SLOW_NAMED = 4


@dataclass(frozen=True)
class Meeting:
    source: int
    target: int
    # Its slowest rail's median pair, as a share of the usual rate.
    share: float
    state: str
    rail: int


@dataclass(frozen=True)
class Block:
    """One leaf's nodes."""

    title: str
    blamed: bool
    hosts: list[str]
    # By node and rail.
    shares: list[list[float]]
    states: list[list[str]]

    @property
    def paths(self) -> dict[str, str]:
        """For each state, an SVG path with a column for each node, in which neighbours that are alike are joined."""
        paths: dict[str, str] = {}
        for y, along_rail in enumerate(zip(*self.states, strict=True)):
            x = 0
            for state, run in groupby(along_rail):
                width = len(list(run))
                paths[state] = paths.get(state, "") + f"M{x} {y}h{width}v.86h-{width}z"
                x += width
        return paths

    @property
    def slow_hosts(self) -> str:
        slow = [
            host for host, own in zip(self.hosts, self.states, strict=True) if {"slow", "doubt"} & set(own)
        ]
        return compress(slow) if len(slow) <= _MOST_SLOW_NAMED else f"{len(slow)} nodes"


@dataclass(frozen=True)
class Drawing:
    rows: list[str]
    usual: float
    unit: str
    rails: list[int]
    # Each leaf's name, and whether a finding blames it.
    leaves: list[tuple[str, bool]]
    meetings: list[Meeting]
    blocks: list[Block]

    @property
    def states(self) -> set[str]:
        of_adapters = {state for block in self.blocks for own in block.states for state in own}
        return of_adapters | {meeting.state for meeting in self.meetings}

    @property
    def nodes_in_figures(self) -> bool:
        return sum(len(block.hosts) for block in self.blocks) <= MOST_NODES_IN_FIGURES

    @property
    def leaves_in_figures(self) -> bool:
        return len(self.leaves) <= MOST_LEAVES_IN_FIGURES


def fabric_view(results: Results, verdict: Verdict) -> list[Drawing] | None:
    """One drawing for each kind of node. Other pair rows are drawn only where the fabric's own did not run."""
    measured = Measured(results)
    paired = [survey for survey in measured.surveys if not survey.within_nodes]
    own = [survey for survey in paired if survey.rows[0].workload == "fabric"] or paired
    faults = [finding for finding in verdict.findings if finding.level != "note"]
    normed = ((survey, Norm.of(survey.cells, rough=survey.rough)) for survey in own)
    return [_drawing(measured, survey, norm, faults) for survey, norm in normed if norm.healthy > 0] or None


def rail_figures(results: Results) -> list[tuple[int, str, str, np.ndarray]]:
    """For each row with flows: its position, a label, its unit, and each adapter's best rate by node and rail."""
    figures = []
    for survey in Measured(results).surveys:
        for position in np.unique(survey.cells.row).tolist():
            best = _best_by_adapter(survey.cells.where(survey.cells.row == position), len(results.hosts))
            figures.append((position, "with its best partner", results.rows[position].unit, best))
    return figures


def _best_by_adapter(cells: Cells, nodes: int) -> np.ndarray:
    width = int(max(cells.rail.max(), cells.source_rail.max())) + 1
    ends = cells.source * width + cells.source_rail, cells.target * width + cells.rail
    return best_of_each(*ends, cells.value, nodes * width).reshape(nodes, width)


def _drawing(measured: Measured, survey: Survey, norm: Norm, faults: list[Finding]) -> Drawing:
    cells, blamed = survey.cells, {finding.switch for finding in faults}
    leaves = np.setdiff1d(np.union1d(cells.source_leaf, cells.target_leaf), [NO_LEAF]).tolist()
    rails = np.unique(cells.rail).tolist()
    planned = measured.results.array("hosts", "n")
    assert planned is not None
    nodes = np.flatnonzero(planned[np.unique(cells.row)].any(axis=0))
    shares = _best_by_adapter(cells, len(measured.hosts))[:, rails] / norm.healthy
    return Drawing(
        rows=[row.name for row in survey.rows],
        usual=norm.healthy,
        unit=survey.rows[0].unit,
        rails=rails,
        leaves=[(measured.switches[leaf], measured.switches[leaf] in blamed) for leaf in leaves],
        meetings=_meetings(_between_sound_adapters(measured, cells, faults), leaves, norm)
        if len(leaves) > 1
        else [],
        blocks=list(_blocks(measured, nodes, shares, norm, blamed)),
    )


def _between_sound_adapters(measured: Measured, cells: Cells, faults: list[Finding]) -> Cells:
    """On a small leaf, one slow adapter would otherwise be drawn as a slow leaf."""
    faulty = np.zeros((len(measured.hosts), max(cells.rail.max(), cells.source_rail.max()) + 1), bool)
    host_at = {host: at for at, host in enumerate(measured.hosts)}
    pair_rows = {row.name for row in measured.results.rows if row.pairs}
    for finding in faults:
        if finding.part in ("nic", "node") and pair_rows.intersection(finding.benchmarks):
            rails = finding.rail is None or np.arange(faulty.shape[1]) == finding.rail
            faulty[[host_at[node] for node in finding.nodes if node in host_at]] |= rails
    return cells.where(~(faulty[cells.source, cells.source_rail] | faulty[cells.target, cells.rail]))


def _states(shares: np.ndarray, norm: Norm) -> np.ndarray:
    return np.select(
        [np.isnan(shares), shares < norm.sure, shares < norm.part], ["none", "slow", "doubt"], "fine"
    )


def _meetings(cells: Cells, leaves: list[int], norm: Norm) -> list[Meeting]:
    placed = cells.where((cells.source_leaf != NO_LEAF) & (cells.target_leaf != NO_LEAF))
    all_, crossing = Meetings.of(placed), Meetings.of(placed.where(placed.crossing))
    # Where no pair got across at all, they are all slow, and not alike.
    across = expected_across([crossing], norm) or norm.healthy
    shares = all_.value / norm.healthy
    states = _states(np.where(all_.source == all_.target, shares, all_.value / across), norm)
    # As slow as every other meeting, which is the fabric's doing and no one leaf's.
    states = np.where((states == "fine") & (shares < norm.part), "narrow", states)
    position, worst = {leaf: at for at, leaf in enumerate(leaves)}, {}
    for at in np.argsort(-shares).tolist():
        place = position[all_.source[at]], position[all_.target[at]]
        worst[place] = Meeting(*place, float(shares[at]), str(states[at]), int(all_.rail[at]))
    return [worst[place] for place in sorted(worst)]


def _blocks(
    measured: Measured, nodes: np.ndarray, shares: np.ndarray, norm: Norm, blamed: set[str | None]
) -> Iterator[Block]:
    states = _states(shares, norm)
    for leaf in np.unique(measured.leaf[nodes]).tolist():
        own = nodes[measured.leaf[nodes] == leaf]
        name = "" if leaf == NO_LEAF else measured.switches[leaf]
        for part in np.array_split(own, -(-len(own) // _BLOCK)):
            hosts = [measured.hosts[node] for node in part]
            span = f"{hosts[0]} to {hosts[-1]}"
            title = name if name and len(part) == len(own) else f"{name}: {span}" if name else span
            yield Block(title, name in blamed, hosts, shares[part].tolist(), states[part].tolist())
