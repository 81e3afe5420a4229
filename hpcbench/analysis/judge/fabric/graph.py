"""Which ends explain the slow figures between them. An end is an adapter, or a leaf's uplinks on one rail."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Culprits:
    # Slow with every partner, of which one did better elsewhere. Each has the figures that it explains.
    proven: dict[int, np.ndarray]
    # Sets of ends that were never fast, and slow only with each other, with the figures between them.
    tangled: list[tuple[list[int], np.ndarray]]
    # Ends that were never fast, but met only proven ones.
    hidden: list[int]


def best_of_each(source: np.ndarray, target: np.ndarray, values: np.ndarray, ends: int) -> np.ndarray:
    """What each end has shown that it can do, in the worse of its two directions. NaN if it was never tried."""
    sent, received = np.full(ends, np.nan), np.full(ends, np.nan)
    np.fmax.at(sent, source, values)
    np.fmax.at(received, target, values)
    return np.fmin(sent, received)


def culprits(source: np.ndarray, target: np.ndarray, slow: np.ndarray, never_fast: np.ndarray) -> Culprits:
    touching: dict[int, list[int]] = defaultdict(list)
    proven = set()
    for at in np.flatnonzero(slow & (never_fast[source] | never_fast[target])).tolist():
        ends = [end for end in (int(source[at]), int(target[at])) if never_fast[end]]
        for end in ends:
            touching[end].append(at)
        proven |= set(ends) if len(ends) == 1 else set()

    def partners(end: int) -> set[int]:
        return {*source[touching[end]].tolist(), *target[touching[end]].tolist()} - {end}

    left, tangled, hidden = set(touching) - proven, [], []
    while left:
        group = [left.pop()]
        for end in group:
            group += (found := partners(end) & left)
            left -= found
        if len(group) > 1:
            tangled.append((sorted(group), np.unique([at for end in group for at in touching[end]])))
        else:
            hidden += group
    return Culprits(
        {end: np.array(touching[end]) for end in sorted(proven)},
        sorted(tangled, key=lambda it: it[0]),
        sorted(hidden),
    )


def medians_by(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`keys` has a column for each value. Gives the distinct columns, and each one's median."""
    order = np.lexsort((values, *keys))
    keys, values = keys[:, order], values[order]
    starts = np.flatnonzero(np.r_[True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
    stops = np.r_[starts[1:], len(values)]
    return keys[:, starts], (values[(starts + stops - 1) // 2] + values[(starts + stops) // 2]) / 2
