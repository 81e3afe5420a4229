"""Holds each GPU's and node's rate against those of its like."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from hpcbench.analysis.figures import MIN_PEERS
from hpcbench.analysis.finding import Level
from hpcbench.analysis.judge.doubts import Doubts, doubts_of
from hpcbench.analysis.judge.speed.crowd import GROUP_DOUBT, GROUP_FAULT, lag_of
from hpcbench.analysis.judge.speed.grading import FAIL, FAULT, FINE, WATCH, Table, grade, own_lags_of
from hpcbench.analysis.judge.speed.healthy import depends_on_wiring
from hpcbench.analysis.judge.speed.pool import Pool, is_rehearsal, pool_of
from hpcbench.analysis.sentences import Against
from hpcbench.results.model import CATEGORIES, Results, RowResult

# A node, a GPU's number or None for all of the node, and a benchmark as its suite names it.
Doubted = set[tuple[str, int | None, str]]

_LEVELS: dict[int, Level] = {FAIL: "fail", WATCH: "watch"}
_REHEARSAL_FAULT = 0.15
# Of two or three, one that is this far under the best is doubted.
_LONELY_DOUBT = lag_of(0.15)
# As a share of the time. Past it, a row's rate is the host's.
_HOST_BOUND_PCT = 20


@dataclass
class Comparison:
    doubts: list[Doubts] = field(default_factory=list)
    # Rows by name: those judged, the tiny or CPU ones that scatter, and those whose slots differ by design.
    judged: set[str] = field(default_factory=set)
    unsteady: set[str] = field(default_factory=set)
    wired: set[str] = field(default_factory=set)


def against_peers(
    results: Results,
    rows: Iterable[RowResult],
    other: Results | None = None,
    against: Against = "peers",
    doubted: Doubted | None = None,
) -> Comparison:
    """`other` lends its figures as peers. What was `doubted` in it fails, if it is clearly slow again."""
    found, pools = Comparison(), []
    for pool in _pools(results, rows, other):
        names = {part.row.name for part in pool.own}
        if not pool.is_steady:
            found.unsteady |= names
        elif len(pool.values) < MIN_PEERS:
            found.doubts += _among_few(pool, against)
        else:
            pools.append(pool)
            found.judged |= names
            found.wired |= names if pool.design.min() < 1 else set()
    if pools:
        table, columns = _table(pools, doubted or set())
        slow, fast = grade(table)
        for line, (pool, own) in enumerate(zip(pools, columns, strict=True)):
            if slow[line].any() or fast[line].any() or pool.crowd.behind.any():
                levels = np.maximum(slow[line, own], _of_groups(pool, table.doubted[line, own]))
                found.doubts += _doubts(pool, levels, fast[line, own], against)
    return found


def _pools(results: Results, rows: Iterable[RowResult], other: Results | None) -> Iterator[Pool]:
    for kind, row in {row.kind: row for row in rows if row.measured}.items():
        variables = [("devices" if row.plan == "per_gpu" else "hosts", "perf")]
        variables += [("devices", "rank_perf")] * (row.plan != "per_gpu" and row.slots > 1)
        yield from filter(None, (pool_of(results, other, kind, *each) for each in variables))


def _among_few(pool: Pool, against: Against) -> Iterator[Doubts]:
    best = pool.values.max()
    behind = np.log(best / pool.values) >= max(_LONELY_DOUBT, 6 * pool.noise)
    for figures, amiss in pool.shares(behind) if not is_rehearsal(pool.row) else ():
        yield from doubts_of(figures, amiss, best, "watch", "slow", against, pool.peers(~behind))


def _table(pools: list[Pool], doubted: Doubted) -> tuple[Table, list[np.ndarray]]:
    """The pools side by side, and the column of each one's figures."""
    width = max(pool.devices.max() for pool in pools) + 1
    columns = [pool.nodes * width + pool.devices for pool in pools]
    shape = len(pools), max(own.max() for own in columns) + 1
    lags, own_lags = np.full((2, *shape), np.nan)
    marks = np.zeros(shape, bool)
    sorts = defaultdict(list)
    for line, (pool, own) in enumerate(zip(pools, columns, strict=True)):
        lags[line, own], own_lags[line, own] = (
            pool.crowd.lags,
            own_lags_of(pool.crowd.lags, pool.nodes, pool.noise),
        )
        if doubted:
            places = (place for part in pool.own for place in part.places())
            family = pool.row.family
            again = [{(node, gpu, family), (node, None, family)} & doubted for node, gpu in places]
            marks[line, own[: len(again)]] = list(map(bool, again))
        sort = next((title for title, tags in CATEGORIES.items() if tags.intersection(pool.row.tags)), "")
        for key in (sort, None):
            sorts[key, pool.row.model, pool.own[0].group, pool.own[0].variable].append(line)
    table = Table(
        lags,
        own_lags,
        spreads=np.array([pool.crowd.spread for pool in pools]),
        noises=np.array([pool.noise for pool in pools]),
        faults=np.array([_REHEARSAL_FAULT if is_rehearsal(pool.row) else FAULT for pool in pools]),
        sorts=[list(lines) for lines in dict.fromkeys(map(tuple, sorts.values()))],
        doubted=marks,
    )
    return table, columns


def _of_groups(pool: Pool, doubted: np.ndarray) -> np.ndarray:
    behind = pool.crowd.behind
    fault = lag_of(_REHEARSAL_FAULT) if is_rehearsal(pool.row) else GROUP_FAULT
    levels = np.select([behind >= fault, behind >= GROUP_DOUBT], [FAIL, WATCH], FINE)
    if len(np.unique(pool.nodes[levels == WATCH])) == 1:
        # One node is no aisle.
        levels[doubted & (levels == WATCH)] = FAIL
    if depends_on_wiring(pool.row) and np.ptp(pool.nodes) == 0:
        # With no second node, nothing shows whether these slots are built so.
        levels = np.minimum(levels, WATCH)
    # A sound GPU on a slow node is not slow.
    return np.where(pool.crowd.lags > -behind / 2, levels, FINE)


def _doubts(pool: Pool, slow: np.ndarray, fast: np.ndarray, against: Against) -> Iterator[Doubts]:
    crowd = pool.crowd
    if pool.row.metrics.get("host_bound_pct", 0) >= _HOST_BOUND_PCT:
        slow, fast = np.minimum(slow, WATCH), np.minimum(fast, WATCH)
    # To outrun a slow group, or a reference, is no fault.
    fast = np.where((crowd.behind > 0) | (against != "peers"), FINE, fast)
    peers = pool.peers((slow == FINE) & (fast == FINE))
    expected = pool.shares(math.exp(crowd.level) * pool.design)
    for kind, levels in (("slow", slow), ("too_fast", fast)):
        for (figures, own), (_, usual) in zip(pool.shares(levels), expected, strict=True):
            for number, level in _LEVELS.items():
                yield from doubts_of(figures, own == number, usual, level, kind, against, peers)
