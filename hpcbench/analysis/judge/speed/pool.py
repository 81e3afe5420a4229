"""The figures of one kind of row, from a run and from the run that it is judged against."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcbench.analysis.figures import Figures, Peers, figures_in
from hpcbench.analysis.judge.speed.crowd import LEAST_NOISE, Crowd, medians_by, middle
from hpcbench.analysis.judge.speed.healthy import depends_on_wiring, stays_on_the_gpu
from hpcbench.results.model import Kind, Results, RowResult

# Rates that scatter by more than this, in a tiny or CPU row, show how the machine was shared and no more.
_REHEARSAL_SCATTER = 0.02
_JUMPY = 0.05
_SAMPLED = 64


def is_rehearsal(row: RowResult) -> bool:
    return "tiny" in row.flags or "cpu" in row.flags


def like_figures(results: Results, kind: Kind, group: str, variable: str) -> list[Figures]:
    return [it for at in results.by_kind.get(kind, ()) if (it := figures_in(results, at, group, variable))]


@dataclass(frozen=True)
class Pool:
    """Its arrays hold the figures of `own`, and then those of `others`, which only serve as peers."""

    own: list[Figures]
    others: list[Figures]

    @property
    def row(self) -> RowResult:
        return self.own[0].row

    @cached_property
    def values(self) -> np.ndarray:
        return np.concatenate([part.values for part in self.own + self.others])

    @cached_property
    def devices(self) -> np.ndarray:
        """Positions along a dimension that both runs share, from 1. A whole node's is 0."""
        return np.concatenate([part.numbers + 1 for part in self.own + self.others])

    @cached_property
    def nodes(self) -> np.ndarray:
        """The other run's are numbered after this one's."""
        first = self.own[0].results.groups["hosts"].sizes["node"]
        return np.concatenate([it.nodes for it in self.own] + [it.nodes + first for it in self.others])

    def shares(self, values: np.ndarray) -> list[tuple[Figures, np.ndarray]]:
        """Deals an array over the pool out to the run's own rows."""
        ends = np.cumsum([len(part.values) for part in self.own])
        return list(zip(self.own, np.split(values, ends), strict=False))

    def peers(self, among: np.ndarray) -> Peers:
        parts = self.own + self.others
        masks = np.split(among, np.cumsum([len(part.values) for part in parts]))
        return Peers.of(
            [it.only(mask) for it, mask in zip(parts, masks, strict=False) if mask.any()] or parts
        )

    @cached_property
    def jitter(self) -> float:
        """How far a typical process's own windows scatter. NaN where they were not kept."""
        part = self.own[0]
        steps = part.results.array("devices/steps", "rate")
        if steps is None or part.of_nodes or part.variable != "perf":
            return math.nan
        some = slice(None, None, len(part.values) // _SAMPLED + 1)
        rates = steps[part.position, part.nodes[some], part.devices[some]].astype(float)
        counts = np.isfinite(rates).sum(axis=1, keepdims=True)
        # The first third may be warm-up.
        counted = np.isfinite(rates) & (3 * np.arange(rates.shape[1]) >= counts)
        enough = counted.sum(axis=1) >= 3
        if not enough.any():
            return math.nan
        rates, counted = rates[enough], counted[enough]
        scatter = rates.std(axis=1, where=counted) / np.maximum(rates.mean(axis=1, where=counted), 1e-30)
        return middle(np.sort(scatter))

    @cached_property
    def noise(self) -> float:
        matters = self.values.max() > 1.06 * self.values.min()
        return self.jitter / 2 if matters and self.jitter / 2 > LEAST_NOISE else LEAST_NOISE

    @cached_property
    def design(self) -> np.ndarray:
        """Each figure's due share of the best, where a design of server, or a slot, always gives less."""
        ones = np.ones(len(self.values))
        if self.values.min() > 0.92 * self.values.max() or stays_on_the_gpu(self.row):
            return ones
        names = [_servers(part) for part in self.own + self.others]
        codes = {name: code for code, name in enumerate(dict.fromkeys(it for own in names for it in own))}
        labels = np.concatenate(
            [
                np.array([codes[it] for it in own])[part.nodes]
                for own, part in zip(names, self.own + self.others, strict=True)
            ]
        )
        if depends_on_wiring(self.row):
            labels = labels * (self.devices.max() + 1) + self.devices
        if not np.ptp(labels):
            return ones
        usual, _, place = medians_by(labels, self.values)
        nodes = np.bincount(np.unique(self.nodes * len(usual) + place) % len(usual))
        # Of two nodes, the better is believed, so that one bad link is no design.
        best = np.zeros(len(usual))
        np.maximum.at(best, place, self.values)
        usual = np.where(nodes > 2, usual, best)
        if not (repeated := nodes > 1).any():
            return ones
        share = usual / usual[repeated].max()
        return np.asarray(np.where(repeated & (share < np.where(nodes > 4, 0.92, 0.75)), share, 1)[place])

    @cached_property
    def crowd(self) -> Crowd:
        return Crowd.of(np.log(self.values / self.design), self.nodes, self.noise)

    @property
    def is_jumpy(self) -> bool:
        """Whether most of its processes ran so unevenly that one's stutter or sag says little of its GPU."""
        return len(self.values) > 1 and self.jitter > _JUMPY

    @property
    def is_steady(self) -> bool:
        if not is_rehearsal(self.row):
            return True
        if math.isnan(self.jitter):
            return self.crowd.spread <= _REHEARSAL_SCATTER / 4
        return max(self.jitter, self.crowd.spread) <= _REHEARSAL_SCATTER


def _servers(figures: Figures) -> list[tuple[object, ...]]:
    """What tells the design of each of the run's nodes."""
    results = figures.results
    facts = [results.labels(*at) for at in (("hosts", "cpu_model"), ("inventory", "server_model"))]
    return list(zip([figures.row.slots] * len(results.hosts), *filter(None, facts), strict=True))


def pool_of(results: Results, other: Results | None, kind: Kind, group: str, variable: str) -> Pool | None:
    own = like_figures(results, kind, group, variable)
    others = like_figures(other, kind, group, variable) if other and own else []
    if others and variable.endswith("perf"):
        # A part that is slow in both runs must not vouch for itself.
        again = {results.hosts[node] for part in own for node in np.unique(part.nodes).tolist()}
        measured_again = np.array([host in again for host in others[0].results.hosts])
        usual = Peers.of(others).norm.median
        kept = (it.only(~measured_again[it.nodes] | (it.values > 0.97 * usual)) for it in others)
        others = [part for part in kept if len(part.values)]
    return Pool(own, others) if own else None
