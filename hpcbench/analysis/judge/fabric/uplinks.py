"""What the pairs across leaves say of each leaf's uplinks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcbench.analysis.judge.fabric.cause import Cause, Shape
from hpcbench.analysis.judge.fabric.cells import Cells, Norm, typical
from hpcbench.analysis.judge.fabric.graph import best_of_each, culprits, medians_by

# So large a share of a whole being slow is put down to the whole.
MOST = 0.75
_NEARLY_FULL = 0.8


@dataclass(frozen=True)
class Meetings:
    """The median pair from one leaf to another, for each rail and each number of pairs at once."""

    source: np.ndarray
    target: np.ndarray
    rail: np.ndarray
    together: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, cells: Cells) -> "Meetings":
        keys = np.array([cells.source_leaf, cells.target_leaf, cells.rail, cells.together])
        columns, medians = medians_by(keys, cells.value) if len(cells) else (keys, cells.value)
        return cls(columns[0], columns[1], columns[2], columns[3], medians)


def expected_across(peers: list[Meetings], norm: Norm) -> float:
    """What a pair across leaves gets in the best of the fullest meetings.

    An emptier meeting may get more, but need not: a small leaf may have as few uplinks as it has nodes.
    """
    loads, values = (np.concatenate([getattr(it, name) for it in peers]) for name in ("together", "value"))
    if not len(loads):
        return norm.healthy
    fullest = loads >= _NEARLY_FULL * loads.max()
    if (best := typical(values[fullest], 0.9)) >= norm.part * norm.healthy:
        return min(best, norm.healthy)
    # The uplinks are full, so fewer pairs each get more.
    return typical(values[fullest] * loads[fullest] / loads.max(), 0.9)


def alike_on_every_leaf(cells: Cells, meetings: Meetings, norm: Norm) -> Iterator[Cause]:
    """`cells` cross leaves. One pair alone cannot fill the uplinks, so it cannot show oversubscription."""
    if len(cells):
        fullest = meetings.together >= _NEARLY_FULL * meetings.together.max()
        if (value := typical(meetings.value[fullest], 0.9)) < norm.part * norm.healthy:
            leaves = tuple(np.union1d(meetings.source[fullest], meetings.target[fullest]).tolist())
            shape: Shape = "oversubscribed" if meetings.together.max() > 1 and value > 0 else "spines"
            sure = shape == "spines" and value < norm.sure * norm.healthy
            everyone = cells.nodes(cells.crossing)
            yield Cause(shape, cells, everyone, value, norm.healthy, leaves=leaves, sure=sure)


def slow_uplinks(cells: Cells, meetings: Meetings, expected: float, norm: Norm) -> Iterator[Cause]:
    """A leaf is judged by its fullest meetings, since emptier ones hide its limit."""
    if not len(cells) or not expected > 0:
        return
    rails, leaves = int(meetings.rail.max()) + 1, int(max(meetings.source.max(), meetings.target.max())) + 1
    fullest = np.zeros(leaves)
    for side in (meetings.source, meetings.target):
        np.maximum.at(fullest, side, meetings.together)
    telling = 2 * meetings.together > np.minimum(fullest[meetings.source], fullest[meetings.target])
    source, target = (
        side[telling] * rails + meetings.rail[telling] for side in (meetings.source, meetings.target)
    )
    ratios = meetings.value[telling] / expected
    best = np.full(leaves * rails, np.inf)
    for own, side in ((source, meetings.source), (target, meetings.target)):
        full = 2 * meetings.together[telling] > fullest[side[telling]]
        best = np.fmin(best, best_of_each(own[full], own[full], ratios[full], leaves * rails))
    tried, never_fast = np.isfinite(best).reshape(leaves, rails), (best < norm.part).reshape(leaves, rails)
    slow = ratios < norm.part

    def cause(shape: Shape, of: list[int], on: list[int], shown: np.ndarray) -> Cause:
        touching = (np.isin(cells.source_leaf, of) | np.isin(cells.target_leaf, of)) & np.isin(cells.rail, on)
        nodes = np.union1d(
            cells.source[np.isin(cells.source_leaf, of)], cells.target[np.isin(cells.target_leaf, of)]
        )
        value = expected * float(np.median(ratios[shown]))
        some = () if len(on) >= MOST * tried[of].any(axis=0).sum() else tuple(on)
        sure = value < norm.sure * expected
        return Cause(
            shape, cells.where(touching), tuple(nodes.tolist()), value, expected, some, tuple(of), sure
        )

    everywhere = np.flatnonzero(never_fast.sum(axis=0) >= np.maximum(1, MOST * tried.sum(axis=0))).tolist()
    for rail in everywhere if len(everywhere) < MOST * tried.any(axis=0).sum() else ():
        on_it = source % rails == rail
        yield cause("spine_rail", np.flatnonzero(tried[:, rail]).tolist(), [rail], on_it & slow)
        slow &= ~on_it
    found = culprits(source, target, slow, never_fast.ravel())
    by_leaves: dict[tuple[int, ...], list[tuple[int, np.ndarray]]] = defaultdict(list)
    for ends, shown in (*(([end], shown) for end, shown in found.proven.items()), *found.tangled):
        # A leaf that met only one other may be no worse than the path between them.
        met = {*source[shown].tolist(), *target[shown].tolist()}
        if len(met) > 2 or len(ends) > 1:
            by_leaves[tuple(end // rails for end in ends)].append((ends[0] % rails, shown))
    for of, shown_by_rail in by_leaves.items():
        on, parts = zip(*shown_by_rail, strict=True)
        yield cause("uplinks" if len(of) == 1 else "some_uplinks", list(of), list(on), np.concatenate(parts))
