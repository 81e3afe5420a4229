"""The drawing of the fabric: leaves against leaves, and nodes against rails."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.judge.fabric.limits import LinkLimits
from hpcbench.analysis.judge.fabric.measured import Measured, Survey
from hpcbench.analysis.judge.fabric.rates import NO_LEAF, PairRates
from hpcbench.analysis.judge.fabric.uplinks import meetings_of, standard_across
from hpcbench.analysis.verdict import Verdict
from hpcbench.cluster.hostlist import compress

# Up to so many, each cell has room for its figure.
MOST_NODES_IN_FIGURES, MOST_LEAVES_IN_FIGURES = 48, 12
# A block of nodes is a leaf, or a part of one that is larger than this.
_BLOCK = 64
_MOST_SLOW_NAMED = 4


@dataclass(frozen=True)
class Meeting:
    source: int
    target: int
    # Its slowest rail's median pair, as a share of the standard.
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
    standard: float
    # As a share of it: under this, an adapter or a leaf is doubtful.
    limit: float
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


def fabric_view(verdict: Verdict) -> list[Drawing] | None:
    """One drawing for each kind of node. Other pair rows are drawn only where the fabric's own did not run."""
    if not (fabric := verdict.fabric):
        return None
    paired = [
        (survey, limits) for survey, limits in fabric.surveys if limits.standard and not survey.within_nodes
    ]
    own = [it for it in paired if it[0].rows[0].workload == "fabric"] or paired
    faults = [finding for finding in verdict.findings if finding.level != "note"]
    return [_drawing(fabric.measured, survey, limits, faults) for survey, limits in own] or None


def rail_figures(measured: Measured) -> list[tuple[int, str, str, np.ndarray]]:
    """For each row with flows: its position, a label, its unit, and each adapter's best rate by node and rail."""
    figures, results = [], measured.results
    for survey in measured.surveys:
        for position in np.unique(survey.rates.row).tolist():
            best = _best_by_adapter(survey.rates.where(survey.rates.row == position), len(results.hosts))
            figures.append((position, "with its best partner", results.rows[position].unit, best))
    return figures


def _best_by_adapter(rates: PairRates, nodes: int) -> np.ndarray:
    return np.pad(rates.best, ((0, nodes - len(rates.best)), (0, 0)), constant_values=np.nan)


def _drawing(measured: Measured, survey: Survey, limits: LinkLimits, faults: list[Finding]) -> Drawing:
    rates, blamed = survey.rates, {finding.switch for finding in faults}
    leaves = np.setdiff1d(np.union1d(rates.source_leaf, rates.target_leaf), [NO_LEAF]).tolist()
    rails = np.unique(rates.rail).tolist()
    planned = measured.results.array("hosts", "n")
    assert planned is not None
    nodes = np.flatnonzero(planned[np.unique(rates.row)].any(axis=0))
    shares = _best_by_adapter(rates, len(measured.hosts))[:, rails] / limits.standard
    return Drawing(
        rows=[row.name for row in survey.rows],
        standard=limits.standard,
        limit=limits.part,
        unit=survey.rows[0].unit,
        rails=rails,
        leaves=[(measured.switches[leaf], measured.switches[leaf] in blamed) for leaf in leaves],
        meetings=_meetings(_between_sound_adapters(measured, rates, faults), leaves, limits)
        if len(leaves) > 1
        else [],
        blocks=list(_blocks(measured, nodes, shares, limits, blamed)),
    )


def _between_sound_adapters(measured: Measured, rates: PairRates, faults: list[Finding]) -> PairRates:
    """On a small leaf, one slow adapter would otherwise be drawn as a slow leaf."""
    faulty = np.zeros((len(measured.hosts), rates.shape[1]), bool)
    host_at, pair_rows = measured.host_at, {row.name for row in measured.results.rows if row.pairs}
    for finding in faults:
        if finding.part in ("nic", "node") and pair_rows.intersection(finding.benchmarks):
            rails = finding.rail is None or np.arange(faulty.shape[1]) == finding.rail
            faulty[[host_at[node] for node in finding.nodes if node in host_at]] |= rails
    return rates.where(~(faulty[rates.source, rates.source_rail] | faulty[rates.target, rates.rail]))


def _states(shares: np.ndarray, limits: LinkLimits) -> np.ndarray:
    return np.select(
        [np.isnan(shares), shares < limits.sure, shares < limits.part], ["none", "slow", "doubt"], "fine"
    )


def _meetings(rates: PairRates, leaves: list[int], limits: LinkLimits) -> list[Meeting]:
    placed = rates.where((rates.source_leaf != NO_LEAF) & (rates.target_leaf != NO_LEAF))
    all_, crossing = meetings_of(placed), meetings_of(placed.where(placed.crossing))
    # Where no pair got across at all, they are all slow, and not alike.
    across = standard_across([crossing], limits) or limits.standard
    shares = all_.value / limits.standard
    states = _states(np.where(all_.source == all_.target, shares, all_.value / across), limits)
    # As slow as every other meeting, which is the fabric's doing and no one leaf's.
    states = np.where((states == "fine") & (shares < limits.path), "narrow", states)
    position, worst = {leaf: at for at, leaf in enumerate(leaves)}, {}
    for at in np.argsort(-shares).tolist():
        place = position[all_.source[at]], position[all_.target[at]]
        worst[place] = Meeting(*place, float(shares[at]), str(states[at]), int(all_.rail[at]))
    return [worst[place] for place in sorted(worst)]


def _blocks(
    measured: Measured, nodes: np.ndarray, shares: np.ndarray, limits: LinkLimits, blamed: set[str | None]
) -> Iterator[Block]:
    states = _states(shares, limits)
    for leaf in np.unique(measured.leaf[nodes]).tolist():
        own = nodes[measured.leaf[nodes] == leaf]
        name = "" if leaf == NO_LEAF else measured.switches[leaf]
        for part in np.array_split(own, -(-len(own) // _BLOCK)):
            hosts = [measured.hosts[node] for node in part]
            span = f"{hosts[0]} to {hosts[-1]}"
            title = name if name and len(part) == len(own) else f"{name}: {span}" if name else span
            yield Block(title, name in blamed, hosts, shares[part].tolist(), states[part].tolist())
