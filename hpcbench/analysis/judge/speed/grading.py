"""From lags to levels. Each array has a line for each kind of row, and a column for each GPU or node.

docs/check.md states these limits, and benchmarks/verdict.py measures how often they are wrong.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from hpcbench.analysis.judge.speed.crowd import edge, far, lag_of, medians_by, middle, spread_of

FINE, WATCH, FAIL = 0, 1, 2

# In one row.
DOUBT, CLEAR_DOUBT, FAULT = lag_of(0.035), lag_of(0.075), 0.10
# Beyond this, either way, a few scattered peers are no excuse.
GROSS = lag_of(0.30)
# In most rows of a sort, or twice in one. The last needs only a slight gap from the crowd.
STEADY_DOUBT, STEADY_FAULT, STEADY_GROSS = lag_of(0.03), lag_of(0.05), lag_of(0.14)
FAST_DOUBT, FAST_FAULT = math.log(1.1), math.log(1.25)
# How often a healthy tail may show a gap that is taken for a fault, or for a doubt.
FAULT_CHANCE, DOUBT_CHANCE = 0.015, 0.05
# A blip is this many deviations out in one row, and in no other.
_BLIP = 3.5


@dataclass
class Table:
    # NaN where nothing was measured.
    lags: np.ndarray
    # The same, less what a node's GPUs share where that is ordinary, as in a warmer aisle.
    own: np.ndarray
    # For each line: its crowd's spread, the least spread to believe, and the least share that fails it alone.
    spreads: np.ndarray
    noises: np.ndarray
    faults: np.ndarray
    # The lines that load the same parts, and so can bear each other out.
    sorts: list[list[int]]
    # The cells that an earlier run found doubtful.
    doubted: np.ndarray

    @cached_property
    def blips(self) -> np.ndarray:
        scores = np.abs(self.own) / self.spreads[:, None]
        return np.asarray((scores >= _BLIP) & (np.count_nonzero(scores >= 2.5, axis=0) == 1))


def own_lags_of(lags: np.ndarray, nodes: np.ndarray, noise: float) -> np.ndarray:
    """A node's GPUs share its air and its power, so what they share counts only if it is odd among nodes."""
    if np.abs(lags).max() < STEADY_DOUBT:
        return lags
    shared, counts, place = medians_by(nodes, lags)
    odd = _apart(shared, _past_silicon(shared), max(spread_of(shared), noise), noise, FAULT_CHANCE)
    ordinary = (counts >= 3) & (np.abs(shared) > 0.015) & (shared < odd)
    return np.asarray(lags - np.where(ordinary, shared, 0)[place])


def grade(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's level for being slow, and for being too fast to believe."""
    slow, fast = np.zeros((2, *table.lags.shape), np.int8)
    lines = np.flatnonzero((np.abs(table.lags) >= STEADY_DOUBT).any(axis=1)).tolist()
    if not lines:
        return slow, fast
    faults = _faults_beyond_blips(table)
    for line in lines:
        slow[line], fast[line] = _alone(table, line, faults[line])
        slow[line, _repeated(table, line)] = FAIL
    for sort in table.sorts:
        if len(sort) > 1 and not set(sort).isdisjoint(lines):
            slow[sort] = np.maximum(slow[sort], _steady(table, sort))
    return slow, fast


def _faults_beyond_blips(table: Table) -> np.ndarray:
    """The lag that fails in each row alone. Where healthy parts blip, one large blip is no proof."""
    cells = np.count_nonzero(np.isfinite(table.lags), axis=1)
    counts = np.count_nonzero(table.blips & (np.abs(table.own) < lag_of(FAULT)), axis=1)
    excess = max(counts.sum() - int(1 + 0.0015 * cells.sum()), 0)
    # If blips thin out with the cube of their size, one run in 200 has one this large on the slow side.
    largest = _BLIP * table.spreads * (100 * excess) ** (1 / 3)
    most = min(0.27 * max(cells.sum() / 2048, 1) ** (1 / 3), 0.40)
    quiet = (counts == 0) & (excess * cells >= 4 * cells.sum())
    return np.asarray(-np.log1p(-np.clip(np.where(quiet, 0, largest), table.faults, most)))


def _apart(lags: np.ndarray, least: float, spread: float, noise: float, chance: float) -> float:
    """The lag from which a figure is both material and no part of the crowd."""
    return max(least, min(spread * far(len(lags)), edge(lags, max(least, 4 * spread), chance, noise)))


def _doubtful(lags: np.ndarray, least: float, spread: float, noise: float) -> float:
    # One healthy run in four has a figure this many deviations out.
    unusual = NormalDist().inv_cdf(1 - 0.25 / len(lags))
    odd = min(spread * max(4, unusual + 0.7), edge(lags, least, DOUBT_CHANCE, noise))
    return min(max(least, odd), max(CLEAR_DOUBT, spread * unusual))


def _alone(table: Table, line: int, fault: float) -> tuple[np.ndarray, np.ndarray]:
    lags, spread, noise = table.lags[line], table.spreads[line], table.noises[line]
    known = lags[np.isfinite(lags)]
    gross, remote = max(GROSS, fault, 5 * spread), spread * far(len(known))
    fails = lags >= min(_apart(known, fault, spread, noise, FAULT_CHANCE), gross)
    slow = np.where(fails, FAIL, lags >= _doubtful(known, DOUBT, spread, noise))
    wrong = -lags >= min(max(FAST_FAULT, min(fault, math.log(1.4)), remote), max(GROSS, 5 * spread))
    return slow, np.where(wrong, FAIL, -lags >= max(FAST_DOUBT, remote))


def _past_silicon(lags: np.ndarray) -> float:
    """The least steady lag that is a fault. Sound cards differ by up to 10%, unless this fleet shows otherwise."""
    ordered, spread = np.sort(lags), spread_of(lags)
    if len(lags) < 16:
        return STEADY_FAULT if len(lags) >= 8 and spread <= 0.004 else lag_of(FAULT)
    fast, centre, slow = (ordered[len(lags) * tenths // 10] for tenths in (1, 5, 9))
    trails = slow - centre > 1.3 * (centre - fast)
    return (
        float(np.clip(9 * spread, STEADY_FAULT, lag_of(FAULT))) if trails and spread > 0.011 else STEADY_FAULT
    )


def _repeated(table: Table, line: int) -> np.ndarray:
    """The doubts that a retest bears out. A blip does not repeat, so other parts' blips are no excuse."""
    own, doubted = table.own[line], table.doubted[line]
    if not doubted.any():
        return doubted
    known = np.isfinite(own)
    blips = table.blips[line] & ~doubted & (len(table.lags) > 1)
    crowd = np.where(blips, 0, own)[known]
    least = _apart(crowd, _past_silicon(crowd), table.spreads[line], table.noises[line], FAULT_CHANCE)
    return np.asarray(doubted & (own >= least))


def _steady(table: Table, sort: list[int]) -> np.ndarray:
    lags = table.lags[sort]
    counts = np.count_nonzero(np.isfinite(lags), axis=0)
    places = np.flatnonzero(counts > 1)
    levels = np.zeros(lags.shape, np.int8)
    if len(places) < 4:
        return levels
    lags, noise = lags[:, places], float(table.noises[sort].min())
    whole, own = (_in_most_rows(each, counts[places]) for each in (lags, table.own[sort][:, places]))
    spread = max(spread_of(whole), noise)
    least = max(_past_silicon(own), _past_coincidence(table, sort, len(places)))
    fails = own >= _apart(own, least, max(spread_of(own), noise), noise, FAULT_CHANCE)
    fails |= whole >= edge(whole, max(STEADY_GROSS, 4.5 * spread), 0.2, noise)
    level = np.where(fails, FAIL, whole >= _doubtful(whole, STEADY_DOUBT, spread, noise))
    levels[:, places] = np.where(lags >= whole / 2, level, FINE)
    return levels


def _past_coincidence(table: Table, sort: list[int], places: int) -> float:
    """The lag that blips reach in most of these rows at once, somewhere in one fleet of 200."""
    rows, needed = len(sort), len(sort) // 2 + 1
    # A normal crowd has one blip in 2,000, and half of all blips are on the slow side.
    rate = max(np.count_nonzero(table.blips[sort]) / rows / places - 0.0015, 0) / 2
    expected = places * math.comb(rows, needed) * rate**needed
    return float(_BLIP * table.spreads[sort].min() * (200 * expected) ** (1 / 3 / needed))


def _in_most_rows(lags: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The lag that each part reaches in most of its rows, against the usual part's."""
    worst_first = -np.sort(-lags, axis=0)
    reached = worst_first[counts // 2, np.arange(len(counts))]
    return np.asarray(reached - middle(np.sort(reached)))
