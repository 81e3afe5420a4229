"""Which ends explain the slow rates between them. An end is an adapter, or a leaf's uplinks on one rail."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

# Ends, and the positions of the rates that they explain.
Suspects = tuple[list[int], np.ndarray]


def culprits(
    source: np.ndarray, target: np.ndarray, slow: np.ndarray, never_fast: np.ndarray, marks: Mapping[int, int]
) -> tuple[list[Suspects], list[int]]:
    """The suspects, and the other ends that were never fast, but met only suspects.

    An end stands alone if a partner did better elsewhere. Ends that were slow only with each other stand together.
    `marks` has 1 for an end that was slow in another test, and -1 for one that was fast.
    """
    touching: dict[int, list[int]] = defaultdict(list)
    singled_out = set()
    for at in np.flatnonzero(slow & (never_fast[source] | never_fast[target])).tolist():
        ends = [end for end in (int(source[at]), int(target[at])) if never_fast[end]]
        for end in ends:
            touching[end].append(at)
        least = min(0, *(marks.get(end, 0) for end in ends))
        singled_out |= {end for end in ends if len(ends) == 1 or marks.get(end, 0) > least}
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
    return found, sorted(hidden)


def medians_by(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`keys` has a column for each value. Gives the distinct columns, and each one's median."""
    order = np.lexsort((values, *keys))
    keys, values = keys[:, order], values[order]
    starts = np.flatnonzero(np.r_[True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
    stops = np.r_[starts[1:], len(values)]
    return keys[:, starts], (values[(starts + stops - 1) // 2] + values[(starts + stops) // 2]) / 2
