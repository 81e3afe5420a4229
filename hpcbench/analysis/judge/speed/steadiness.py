"""A GPU whose mean rate is good can still stutter, sag or overheat."""

from collections.abc import Iterator

import numpy as np

from hpcbench.analysis.figures import Figures, figures_in
from hpcbench.analysis.finding import Level
from hpcbench.analysis.judge.doubts import Doubts, doubts_of
from hpcbench.analysis.judge.speed.crowd import Crowd, edge, far, lag_of
from hpcbench.analysis.judge.speed.grading import FAULT_CHANCE
from hpcbench.analysis.judge.speed.pool import is_rehearsal, pool_of
from hpcbench.results.model import Kind, Results

# A share of the windows in percent, and a count, that must both be reached.
_STALLS: dict[Level, tuple[float, int]] = {"fail": (1.5, 5), "watch": (1.0, 3)}
# In percent. A sound card loses a little as it warms.
_SAG_DOUBT, _SAG_FAULT, _SAG_GROSS = 4.0, 6.0, 15.0
# Beyond its peers' sag.
_SAG_MARGIN = lag_of(0.035)
_SAG_NOISE = 0.003


def unsteady(results: Results, sweep: Results | None) -> Iterator[Doubts]:
    for kind, positions in results.by_kind.items():
        row = results.rows[positions[0]]
        if row.plan == "per_gpu" and not is_rehearsal(row) and "imported" not in row.flags:
            yield from _stutter(results, sweep, kind)
            yield from _sag(results, sweep, kind)


def _stutter(results: Results, sweep: Results | None, kind: Kind) -> Iterator[Doubts]:
    pool = pool_of(results, sweep, kind, "devices", "stall_pct")
    if not pool or pool.values.max() < _STALLS["watch"][0]:
        return
    # A product of two matrices has no reason to stall. A model may: its loader or its host can hold it up.
    plain = "flops" in pool.row.tags
    usual, calm = float(np.median(pool.values)), float(np.quantile(pool.values, 0.25, method="lower"))
    alone = len(pool.values) == 1
    for figures in pool.own:
        windows = figures_in(results, figures.position, "devices", "timed_windows")
        if not windows or len(windows.values) != len(figures.values):
            continue
        stalls = np.round(figures.values * windows.values / 100)
        # What chance would give a GPU that stalls as often as its calm peers.
        ordinary = (calm if plain else usual) * windows.values / 100 * (not alone)
        odd = stalls > 3 * ordinary + 3 * np.sqrt(ordinary)
        grave, doubtful = ((figures.values >= pct) & (stalls >= count) for pct, count in _STALLS.values())
        fails = grave & odd & plain & (not pool.is_jumpy)
        yield from doubts_of(figures, fails, calm, "fail", "stutter", "peers")
        yield from doubts_of(
            figures, (doubtful if plain else grave) & odd & ~fails, usual, "watch", "stutter", "peers"
        )
        yield from doubts_of(figures, grave & ~odd & plain, 0, "watch", "stutter", "healthy", everywhere=True)


def _sag(results: Results, sweep: Results | None, kind: Kind) -> Iterator[Doubts]:
    pool = pool_of(results, sweep, kind, "devices", "sag_pct")
    if not pool or pool.values.max() < _SAG_DOUBT:
        return
    crowd = Crowd.of(np.log1p(-np.minimum(pool.values, 99) / 100), pool.nodes, _SAG_NOISE)
    usual = -100 * float(np.expm1(crowd.level))
    beyond = min(
        crowd.spread * far(len(pool.values)), edge(crowd.lags, _SAG_MARGIN, FAULT_CHANCE, _SAG_NOISE)
    )
    apart = (crowd.behind > 0) | (crowd.lags >= max(_SAG_MARGIN, beyond))
    odd = apart | (crowd.lags >= max(_SAG_MARGIN, 3 * crowd.spread))
    for (figures, own_apart), (_, own_odd) in zip(pool.shares(apart), pool.shares(odd), strict=True):
        sag = _without_hiccups(figures)
        fails = ((sag >= _SAG_GROSS) | (own_apart & (sag >= _SAG_FAULT))) & (not pool.is_jumpy)
        shared = usual >= _SAG_FAULT and len(np.unique(pool.nodes)) > 1
        yield from doubts_of(figures, fails & own_odd, usual, "fail", "sag", "peers")
        yield from doubts_of(figures, fails & ~own_odd, 0, "fail", "sag", "healthy", everywhere=shared)
        yield from doubts_of(figures, own_odd & ~fails & (sag >= _SAG_DOUBT), usual, "watch", "sag", "peers")
        if usual >= _SAG_FAULT:
            rest = ~own_odd & ~fails & (sag >= _SAG_FAULT)
            yield from doubts_of(figures, rest, 0, "watch", "sag", "healthy", everywhere=shared)


def _without_hiccups(figures: Figures) -> np.ndarray:
    """One long window near the end moves a mean. Where the steps are fine enough, their medians must agree."""
    sag, steps = figures.values.copy(), figures.results.array("devices/steps", "rate")
    for which in np.flatnonzero(sag >= _SAG_DOUBT).tolist() if steps is not None else ():
        assert steps is not None
        rates = steps[figures.position, figures.nodes[which], figures.devices[which]]
        rates = rates[np.isfinite(rates)]
        last = rates[-(len(rates) // 10) :]
        if len(rates) >= 30 and last.min() < 0.8 * np.median(last):
            sag[which] = min(sag[which], 100 * (1 - np.median(last) / np.median(rates[: len(last)])))
    return sag
