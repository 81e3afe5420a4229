"""Holds a reading against the same reading of like parts."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hpcbench.analysis.judge.health.breach import Breach
from hpcbench.analysis.judge.health.likeness import Likeness
from hpcbench.records.readings.reading import Reading, UnlikePeers
from hpcbench.results.inventory import known

BUILT_SO = "Like nodes are the same in that place, so they may be built so."
_OTHER_BUILD = "It may be another build of node."
# Of like nodes, the share whose agreement on one place makes it part of their layout.
_LAYOUT_SHARE = 0.9


def against_peers(
    reading: Reading, rule: UnlikePeers, values: np.ndarray, likeness: Likeness
) -> Iterator[Breach]:
    readable, groups = known(values), likeness.groups(reading.scope, reading.name)
    if len(set(values[readable].tolist())) < 2:
        return
    breach = partial(Breach, reading, rule, values=values)
    for group in np.unique(groups[readable]):
        peers = readable & (groups == group)
        expected = _expected(reading, values[peers])
        # Slots of two widths, or boards with two kinds of firmware, repeat on every node of a build.
        layout = np.zeros_like(peers)
        for place, usual in _layout(values, peers).items():
            if expected is None or deviates(reading, usual, expected) or deviates(reading, expected, usual):
                here = peers & (np.arange(peers.shape[1]) == place)
                layout |= here
                yield breach(here & deviates(reading, values, usual), expected=usual)
                if rule.level == "fail" and expected is not None and deviates(reading, usual, expected):
                    yield breach(here & (values == usual), expected=expected, doubt=BUILT_SO)
        if not (peers := peers & ~layout).any():
            continue
        if (expected := _expected(reading, values[peers])) is None:
            yield breach(peers, divided=True)
            continue
        odd = peers & deviates(reading, values, expected)
        if odd.any() and reading.scope == "node" and rule.level == "fail":
            smaller = likeness.may_be_built_smaller(reading.name, values, expected, peers)
            yield breach(smaller, expected=expected, doubt=_OTHER_BUILD)
            odd &= ~smaller
        yield breach(odd, expected=expected)
        # Where most parts share a fault, it is the healthy ones that stand out.
        better = peers & deviates(reading, expected, values)
        if reading.worse and better.sum() >= max(2, math.ceil(peers.sum() / 10)):
            yield breach(peers & ~odd, divided=True)


def _expected(reading: Reading, values: np.ndarray) -> Any:
    """What most have, or None. Of numbers with a worse way, it is what at least half reach."""
    if reading.worse:
        ordered = np.sort(values)
        return (ordered if reading.worse == "lower" else ordered[::-1]).item(len(values) // 2)
    ((commonest, count),) = Counter(values.tolist()).most_common(1)
    return commonest if 2 * count > len(values) else None


def deviates(reading: Reading, values: Any, expected: Any) -> Any:
    if reading.worse == "lower":
        return values < expected * (1 - reading.ordinary_share) - reading.ordinary_gap
    if reading.worse == "higher":
        return values > expected * (1 + reading.ordinary_share) + reading.ordinary_gap
    return values != expected


def _layout(values: np.ndarray, peers: np.ndarray) -> dict[int, Any]:
    """By place on the node, the value that nearly all like nodes have there."""
    usual = {}
    for place in range(values.shape[1] if values.shape[1] > 1 else 0):
        here = values[peers[:, place], place].tolist()
        for commonest, count in Counter(here).most_common(1):
            if count >= max(2, min(_LAYOUT_SHARE * len(here), len(here) - 1), (len(here) + 1) / 2):
                usual[place] = commonest
    return usual
