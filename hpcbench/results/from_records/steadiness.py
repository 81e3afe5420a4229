"""How steadily each process ran, from its raw windows. Older records hold no such reading."""

import numpy as np

# A window has stalled when it takes this many times the median time for each item.
STALL = 1.5
FEWEST_WINDOWS = 30


def stalls(
    items: np.ndarray, seconds: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> dict[str, np.ndarray]:
    """`stall_pct` and `timed_windows` of each process, whose counted windows are `[start:stop]` of both series."""
    counts = stops - starts
    stalled = np.full(len(counts), np.nan)
    for count in np.unique(counts[counts >= FEWEST_WINDOWS]).tolist():
        alike = np.flatnonzero(counts == count)
        work, clock = (
            np.lib.stride_tricks.sliding_window_view(it, count)[starts[alike]] for it in (items, seconds)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            pace = np.divide(clock, work, out=clock)
        pace.partition(count // 2, axis=1)
        stalled[alike] = np.count_nonzero(pace[:, count // 2 :] > STALL * pace[:, count // 2, None], axis=1)
    windows = np.where(np.isnan(stalled), np.nan, counts)
    return {"stall_pct": 100 * stalled / windows, "timed_windows": windows}
