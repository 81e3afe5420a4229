"""Which ends explain the slow rates between them. An end is an adapter, or a leaf's uplinks on one rail."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Culprits:
    # Each has ends, and the rates that they explain. One end alone was slow with every partner, of which one did
    # better elsewhere. Several were never fast, and slow only with each other.
    found: list[tuple[list[int], np.ndarray]]
    # Ends that were never fast, but met only those that are found alone.
    hidden: list[int]


def culprits(
    source: np.ndarray,
    target: np.ndarray,
    slow: np.ndarray,
    never_fast: np.ndarray,
    known: Collection[int] = (),
) -> Culprits:
    """The `known` ends were slow in another test too."""
    touching: dict[int, list[int]] = defaultdict(list)
    singled_out = set()
    for at in np.flatnonzero(slow & (never_fast[source] | never_fast[target])).tolist():
        ends = [end for end in (int(source[at]), int(target[at])) if never_fast[end]]
        for end in ends:
            touching[end].append(at)
        singled_out |= {end for end in ends if len(ends) == 1 or end in known}
    left, groups, hidden = set(touching) - singled_out, [[end] for end in singled_out], []
    while left:
        group = [left.pop()]
        for end in group:
            group += (partners := left & {*source[touching[end]].tolist(), *target[touching[end]].tolist()})
            left -= partners
        if len(group) > 1:
            groups.append(sorted(group))
        else:
            hidden += group
    found = [(ends, np.unique([at for end in ends for at in touching[end]])) for ends in sorted(groups)]
    return Culprits(found, sorted(hidden))


def medians_by(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`keys` has a column for each value. Gives the distinct columns, and each one's median."""
    order = np.lexsort((values, *keys))
    keys, values = keys[:, order], values[order]
    starts = np.flatnonzero(np.r_[True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
    stops = np.r_[starts[1:], len(values)]
    return keys[:, starts], (values[(starts + stops - 1) // 2] + values[(starts + stops) // 2]) / 2
