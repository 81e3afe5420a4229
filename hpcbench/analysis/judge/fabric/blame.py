"""Finds the smallest parts that explain the slow figures, each once.

An adapter that was fast with any partner is sound. So the uplinks are judged first, between sound adapters;
then rails, whose adapters are nearly all slow; then single adapters; and what is left is put down to links.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpcbench.analysis.judge.fabric.cause import Cause, Shape
from hpcbench.analysis.judge.fabric.cells import NO_LEAF, Cells, Norm
from hpcbench.analysis.judge.fabric.graph import best_of_each, culprits
from hpcbench.analysis.judge.fabric.uplinks import (
    MOST,
    Meetings,
    alike_on_every_leaf,
    expected_across,
    slow_uplinks,
)

# More slow links than this are told of together.
_MOST_LINKS = 8
# With this share of the pairs slow, some nodes would meet only slow ones by chance.
_WIDESPREAD = 0.1


def blame(
    cells: Cells, norm: Norm, excused: np.ndarray, sweep: Cells | None = None, *, floor: bool = False
) -> list[Cause]:
    """`excused` figures have a cause already. With `floor`, the norm holds across leaves too, however full."""
    if not norm.healthy > 0:
        return []
    inquiry = _Inquiry(cells, norm, excused, floor)
    causes = [*inquiry.uplinks(sweep), *inquiry.rails(), *inquiry.rails_on_leaves()]
    adapters, links = list(inquiry.adapters()), list(inquiry.links())
    if len(links) <= _MOST_LINKS:
        return causes + adapters + links
    together = inquiry.joined(links)
    if inquiry.is_widespread():
        adapters = [it for it in adapters if it.ratio < norm.link * together.ratio]
    return [*causes, *adapters, together]


class _Inquiry:
    """Each step takes the figures that it explains out of `open`, or lowers what is expected of them."""

    def __init__(self, cells: Cells, norm: Norm, excused: np.ndarray, floor: bool) -> None:
        self.cells, self.norm, self.open, self.floor = cells, norm, ~excused, floor
        self.width = int(max(cells.rail.max(), cells.source_rail.max())) + 1
        nodes = int(max(cells.source.max(), cells.target.max())) + 1
        self.source, self.target = (
            cells.source * self.width + cells.source_rail,
            cells.target * self.width + cells.rail,
        )
        # By node and rail: the best that the adapter did, and what it should do.
        self.best = best_of_each(self.source, self.target, cells.value, nodes * self.width).reshape(nodes, -1)
        self.due = np.full(self.best.shape, norm.healthy)
        self.expected = np.full(len(cells), norm.healthy)
        self.leaf = np.full(nodes, NO_LEAF)
        self.leaf[cells.source], self.leaf[cells.target] = cells.source_leaf, cells.target_leaf

    @property
    def never_fast(self) -> np.ndarray:
        return self.best < self.norm.part * self.due

    @property
    def slow(self) -> np.ndarray:
        return self.open & (self.cells.value < self.norm.part * self.expected)

    def uplinks(self, sweep: Cells | None) -> Iterator[Cause]:
        cells, floor, usual = self.cells, self.floor, self.norm.healthy
        if not floor:
            before = [Meetings.of(sweep.where(sweep.crossing))] if sweep else []
            usual = expected_across([Meetings.of(self._across()), *before], self.norm)
            self.expected[cells.crossing] = usual
            # A partner that was borrowed only to cross leaves had no chance to do better than that.
            within = np.union1d(self.source[~cells.crossing], self.target[~cells.crossing])
            self.due.flat[np.setdiff1d(np.arange(self.due.size), within)] = usual
        meetings = Meetings.of(across := self._across())
        causes = list(alike_on_every_leaf(across, meetings, self.norm))
        if floor and causes:
            causes = [replace(causes[0], shape="spines", sure=True)]
        else:
            causes += slow_uplinks(across, meetings, usual, self.norm)
        for cause in causes:
            if cause.shape in ("uplinks", "some_uplinks"):
                cause = replace(cause, nodes=tuple(np.flatnonzero(np.isin(self.leaf, cause.leaves)).tolist()))
            if floor or cause.shape not in ("oversubscribed", "spines"):
                self.open &= ~(cause.touches(cells, by_rail=True) & cells.crossing)
            yield cause

    def _across(self) -> Cells:
        """The figures between sound adapters of different leaves."""
        sound = ~self.never_fast.ravel()
        return self.cells.where(self.cells.crossing & self.open & sound[self.source] & sound[self.target])

    def rails(self) -> Iterator[Cause]:
        everyone = np.flatnonzero(np.isfinite(self.best).any(axis=1))
        # Of two nodes, either may be the slow one.
        rails = self._slow_rails(everyone) if len(everyone) > 2 else []
        if rails and len(rails) == np.isfinite(self.best).any(axis=0).sum():
            yield self._lowered("everything", everyone, rails)
        else:
            yield from (self._lowered("rail", everyone, [rail]) for rail in rails)

    def rails_on_leaves(self) -> Iterator[Cause]:
        for leaf in np.unique(self.leaf[self.never_fast.any(axis=1)]).tolist():
            nodes = np.flatnonzero(self.leaf == leaf)
            rails = self._slow_rails(nodes) if leaf != NO_LEAF and len(nodes) > 1 else []
            if rails and len(rails) == np.isfinite(self.best[nodes]).any(axis=0).sum():
                yield self._lowered("leaf", nodes, rails, leaf)
            else:
                yield from (self._lowered("leaf_rail", nodes, [rail], leaf) for rail in rails)

    def _slow_rails(self, nodes: np.ndarray) -> list[int]:
        """The rails on which most of these nodes are slow, and not merely for the partners that they had."""
        never_fast, tried = self.never_fast[nodes], np.isfinite(self.best[nodes]).sum(axis=0)
        if not (never_fast.sum(axis=0) >= np.maximum(2, MOST * tried)).any():
            return []
        slow, ends = self.slow, self.best.size
        pairs = np.unique(np.sort([self.source[slow], self.target[slow]], axis=0), axis=1)
        partners = np.bincount(pairs.ravel(), minlength=ends).reshape(self.best.shape)
        firm = never_fast & (partners[nodes] > 1)
        return np.flatnonzero(firm.sum(axis=0) >= np.maximum(2, MOST * tried)).tolist()

    def _lowered(self, shape: Shape, nodes: np.ndarray, rails: list[int], *leaves: int) -> Cause:
        """An adapter that is slower still than its slow rail is a second fault."""
        block = np.ix_(nodes, np.array(rails))
        value, due = float(np.nanmedian(self.best[block])), float(np.median(self.due[block]))
        within = np.zeros(self.best.shape, bool)
        within[block] = True
        touching = within.ravel()[self.source] | within.ravel()[self.target]
        shown = self.cells.where(touching & self.slow)
        # The best of several figures reads high, and a slow part's figures scatter more.
        self.due[block] = lowered = 0 if self.floor else self.norm.link * value
        self.expected[touching] = np.minimum(self.expected[touching], lowered)
        some = tuple(rails) if shape in ("rail", "leaf_rail") else ()
        return Cause(
            shape, shown, tuple(nodes.tolist()), value, due, some, leaves, value < self.norm.sure * due
        )

    def adapters(self) -> Iterator[Cause]:
        found = culprits(self.source, self.target, self.slow, self.never_fast.ravel())
        groups: dict[tuple[Shape, tuple[int, ...]], list[tuple[list[int], np.ndarray]]] = defaultdict(list)
        for end, shown in found.proven.items():
            # With one partner there is no more to go on than for a link.
            alone = len({*self.source[shown].tolist(), *self.target[shown].tolist()}) == 2
            if not alone or self.best.flat[end] < self.norm.link * self.due.flat[end]:
                groups["adapter", (end // self.width,)].append(([end], shown))
        for ends, shown in found.tangled:
            nodes = tuple(sorted({end // self.width for end in ends}))
            groups["either", nodes].append((ends, shown))
        for (shape, nodes), members in groups.items():
            rails = {end % self.width for ends, _ in members for end in ends}
            if len(rails) == np.isfinite(self.best[list(nodes)]).any(axis=0).sum() > 1:
                yield self._of_ends("node" if len(nodes) == 1 else shape, nodes, members, ())
            elif shape == "either":
                yield self._of_ends(shape, nodes, members, tuple(sorted(rails)))
            else:
                yield from (self._of_ends(shape, nodes, [it], (it[0][0] % self.width,)) for it in members)
        hidden = defaultdict(list)
        for end in found.hidden:
            hidden[end // self.width].append(end)
        for node, ends in hidden.items():
            shown = np.flatnonzero(np.isin(self.source, ends) | np.isin(self.target, ends))
            rails_hidden = tuple(end % self.width for end in ends)
            yield replace(self._of_ends("hidden", (node,), [(ends, shown)], rails_hidden), sure=False)

    def _of_ends(
        self,
        shape: Shape,
        nodes: tuple[int, ...],
        members: list[tuple[list[int], np.ndarray]],
        rails: tuple[int, ...],
    ) -> Cause:
        ends, shown = [end for own, _ in members for end in own], np.concatenate([it for _, it in members])
        self.open[shown] = False
        value, due = float(np.median(self.best.flat[ends])), float(np.median(self.due.flat[ends]))
        return Cause(
            shape, self.cells.where(shown), nodes, value, due, rails, sure=value < self.norm.sure * due
        )

    def links(self) -> Iterator[Cause]:
        cells, crowded = self.cells, self.cells.crossing & (self.cells.together > 1)
        self.weak = self.open & (cells.value < self.norm.link * self.expected)
        by_path: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for at in np.flatnonzero(self.weak).tolist():
            sides = (cells.source_leaf, cells.target_leaf) if crowded[at] else (cells.source, cells.target)
            by_path[int(crowded[at]), *sorted(int(side[at]) for side in sides)].append(at)
        for (between_leaves, *ends), chosen in by_path.items():
            shown = cells.where(np.array(chosen))
            nodes = shown.nodes(np.ones(len(shown), bool))
            value, expected = float(np.median(shown.value)), float(np.median(self.expected[chosen]))
            ways = {
                *zip(
                    shown.source.tolist(),
                    shown.source_rail.tolist(),
                    shown.target.tolist(),
                    shown.rail.tolist(),
                    strict=True,
                )
            }
            # A stall seldom strikes both directions, which are measured one after the other.
            sure = any((*way[2:], *way[:2]) in ways for way in ways) or (
                len(ways) > 1 and value < expected / 2
            )
            if between_leaves:
                # Routing can put two of a wave's pairs on one uplink, and so halve them.
                most = np.bincount(shown.rail).max() > shown.together.max()
                sure = bool(most or (sure and len(nodes) == 2 and len(by_path) == 1))
            rails = tuple(np.unique(shown.rail).tolist())
            all_rails = len(rails) == np.isfinite(self.best[nodes[0]]).sum() > 1
            leaves = tuple(ends) if between_leaves else ()
            sure = sure or bool(shown.value.min() == 0)
            yield Cause("link", shown, nodes, value, expected, () if all_rails else rails, leaves, sure)

    def joined(self, links: list[Cause]) -> Cause:
        value, expected = np.median([[it.value, it.expected] for it in links], axis=0).tolist()
        sure = any(it.sure for it in links)
        return Cause(
            "links", self.cells.where(self.weak), self.cells.nodes(self.weak), value, expected, sure=sure
        )

    def is_widespread(self) -> bool:
        """Where the topology is known, the pairs within a leaf are not slowed by chance."""
        plain = ~self.cells.crossing
        return bool((self.weak & plain).sum() > _WIDESPREAD * plain.sum())
