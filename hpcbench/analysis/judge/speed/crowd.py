"""Where a row's healthy figures lie, and which stand apart from them.

Everything here is in logarithms. A figure's lag is how far it lies under its crowd: about 0.05 for 5%.
"""

import math
from dataclasses import dataclass

import numpy as np


def lag_of(share: float) -> float:
    """The lag of a figure that is slower by this share."""
    return -math.log1p(-share)


# No measurement is taken to repeat more closely than this.
LEAST_NOISE = 0.001
# Groups that lie closer than this are one crowd, as the warmer and cooler aisles of a room are.
GROUP_DOUBT = lag_of(0.05)
GROUP_FAULT = lag_of(0.10)
# The tail's slope is taken from this many figures.
_TAIL = 20


def _at(ordered: np.ndarray, share: float, start: np.ndarray | int, count: np.ndarray | int) -> np.ndarray:
    """A quantile of each stretch of sorted values."""
    place = start + share * (np.asarray(count) - 1)
    below = np.floor(place).astype(int)
    return np.asarray(
        ordered[below] + (place - below) * (ordered[np.ceil(place).astype(int)] - ordered[below])
    )


def middle(ordered: np.ndarray) -> float:
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def spread_of(lags: np.ndarray) -> float:
    """A standard deviation that outliers do not move. Silicon trails off on the slow side, so that side counts."""
    ordered = np.sort(lags)
    centre = middle(ordered)
    both_sides = middle(np.sort(np.abs(ordered - centre))) / 0.6745
    if len(ordered) < 32:
        return both_sides
    return max(both_sides, float(ordered[len(ordered) * 9 // 10] - centre) / 1.2816)


def far(count: int) -> float:
    """The deviations that no healthy figure reaches: a few peers say little, and many have a long tail."""
    return max(6 + 48 / count, 1.28 + 0.8 * math.log(10 * count))


def edge(lags: np.ndarray, least: float, chance: float, noise: float) -> float:
    """The smallest lag, of at least `least`, that a gap parts from the crowd. It is infinite without one.

    In an exponential tail, the k-th gap from the end times k has one distribution whatever k is. So each gap is
    held against those that follow it, and `chance` is about how often a healthy tail would show one so wide.
    """
    most = min(int(np.count_nonzero(lags >= least)), max(1, len(lags) // 8))
    following = min(_TAIL, len(lags) - most - 1)
    if not most or following < 2:
        return math.inf
    worst = np.sort(lags)[::-1][: most + following + 1]
    ranks = np.arange(1, len(worst))
    gaps = ranks * -np.diff(worst)
    total = np.cumsum(gaps)
    usual = np.maximum(total[following:] - total[:most], following * noise / 3)
    wide = np.flatnonzero((1 + gaps[:most] / usual) ** -following < chance / ranks[:most] ** 2)
    return float(worst[wide[-1]]) if len(wide) else math.inf


def medians_by(labels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each label's median and count, and each value's place among the labels."""
    _, place, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if counts.min() == counts.max() and (place[1:] >= place[:-1]).all():
        # A fleet of like nodes, in order, sorts far faster as a table.
        ordered = np.sort(values.reshape(len(counts), -1), axis=1).ravel()
    else:
        ordered = values[np.lexsort((values, place))]
    return _at(ordered, 0.5, np.cumsum(counts) - counts, counts), counts, place


@dataclass(frozen=True)
class Crowd:
    # The median of the fastest group.
    level: float
    # For each figure: how far its group lies under that, and how far it lies under its group.
    behind: np.ndarray
    lags: np.ndarray
    spread: float

    @classmethod
    def of(cls, logs: np.ndarray, nodes: np.ndarray, noise: float) -> "Crowd":
        """`noise` is the least spread to believe."""
        centres = _centres(logs, nodes, noise)
        level, lags = float(centres.max()), centres - logs
        return cls(level, level - centres, lags, max(spread_of(lags), noise))


def _centres(logs: np.ndarray, nodes: np.ndarray, noise: float) -> np.ndarray:
    """The median of each figure's group. Most fleets are one group."""
    fast = _faster_group(logs, nodes, noise) if np.ptp(logs) >= GROUP_DOUBT else None
    if fast is None:
        return np.full(len(logs), middle(np.sort(logs)))
    centres = np.empty(len(logs))
    for group in (fast, ~fast):
        centres[group] = _centres(logs[group], nodes[group], noise)
    return centres


def _faster_group(logs: np.ndarray, nodes: np.ndarray, noise: float) -> np.ndarray | None:
    """Whole nodes are tried first, since their medians part cleanly where their GPUs' figures overlap."""
    medians, counts, place = medians_by(nodes, logs)
    if 1 < len(medians) <= len(logs) / 2 and np.ptp(medians) >= GROUP_DOUBT:
        error = max(spread_of(medians[place] - logs), noise) * 1.25 / math.sqrt(counts.mean())
        if (cut := _valley(np.sort(medians), error, of_nodes=True)) is not None:
            return np.asarray(medians[place] > cut)
    ordered = np.sort(logs)
    # No group's median lies further out than these.
    if len(logs) < 4 or ordered[-1 - len(logs) // 70] - ordered[len(logs) // 21] < GROUP_DOUBT:
        return None
    if (cut := _valley(ordered, noise, of_nodes=False)) is not None:
        fast = logs > cut
        if fast.mean() >= 0.2 or len(np.unique(nodes[fast])) > 1:
            return fast
    return None


def _valley(ordered: np.ndarray, noise: float, of_nodes: bool) -> float | None:
    """A value that parts two groups, with more room between them than their facing flanks take up."""
    count, fewest = len(ordered), 1 if of_nodes else 2
    # The fast side may be small, since it shows what is possible.
    fewest_fast = fewest if count <= 20 else max(2, math.ceil(0.03 * count))
    slow = np.arange(fewest, count - fewest_fast + 1)
    fast = count - slow
    low, low_flank = _at(ordered, 0.5, 0, slow), _at(ordered, 0.9, 0, slow)
    high, high_flank = _at(ordered, 0.5, slow, fast), _at(ordered, 0.1, slow, fast)
    # A group of a few is as wide as the other, however close they happen to lie.
    start, size = np.where(slow > fast, 0, slow), np.maximum(slow, fast)
    width = (_at(ordered, 0.7, start, size) - _at(ordered, 0.3, start, size)) / 1.05
    flanks = 2 * np.max([low_flank - low, high - high_flank, 1.28 * np.maximum(width, noise)], axis=0)
    # A few figures fall into clumps by chance. Processes that vie for their host leave a lucky few far ahead.
    chance = min(0.7 + 10 / count, 2.5) if of_nodes else min(0.8 + 32 / count, 8)
    room = (high_flank - low_flank) / flanks / chance / np.where(4 * fast <= count, 1.5, 1)
    apart = high - low
    # A few that are a little faster are luck, and a few that are far faster are a wrong reading.
    believed = np.where(
        apart < GROUP_FAULT, fast >= count / 4, (apart < math.log(1.3)) | (fast >= count / 10)
    )
    # A few slow figures are outliers, and no group, unless they are whole nodes with no doubt about them.
    alone = of_nodes & (apart >= GROUP_FAULT) & (ordered[slow] - ordered[slow - 1] > flanks) & (room > 1.5)
    found = np.flatnonzero((room > 1) & (apart >= GROUP_DOUBT) & believed & ((slow >= count / 10) | alone))
    if not len(found):
        return None
    best = found[np.argmax(room[found])]
    return float(low_flank[best] + high_flank[best]) / 2
