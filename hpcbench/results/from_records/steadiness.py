"""How steadily each process ran, from its raw windows. Older records hold no such reading."""

import numpy as np

# A window has stalled when it takes this many times the median time for each item.
STALL = 1.5
FEWEST_WINDOWS = 30
_FEWEST_FOR_A_SCATTER = 3


def steadiness(
    items: np.ndarray, seconds: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> dict[str, np.ndarray]:
    """Readings of each process, whose counted windows are `[start:stop]` of both series."""
    counts = stops - starts
    stalled, scatter, sag = np.full((3, len(counts)), np.nan)
    for count in np.unique(counts[counts >= _FEWEST_FOR_A_SCATTER]).tolist():
        alike = np.flatnonzero(counts == count)
        work, clock = (
            np.lib.stride_tricks.sliding_window_view(it, count)[starts[alike]] for it in (items, seconds)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            pace = np.divide(clock, work, out=clock)
            scatter[alike] = 100 * pace.std(axis=1) / pace.mean(axis=1)
            if count >= FEWEST_WINDOWS:
                sag[alike] = _median_sag(pace)
                pace.partition(count // 2, axis=1)
                slower = pace[:, count // 2 :] > STALL * pace[:, count // 2, None]
                stalled[alike] = np.count_nonzero(slower, axis=1)
    windows = np.where(np.isnan(stalled), np.nan, counts)
    return {
        "stall_pct": 100 * stalled / windows,
        "timed_windows": windows,
        "window_scatter_pct": scatter,
        "median_sag_pct": sag,
    }


def _median_sag(pace: np.ndarray) -> np.ndarray:
    """From the first tenth to the last, where a stall in the last would pass for a sag of their means."""
    tenth = pace.shape[1] // 10
    sag = np.full(len(pace), np.nan)
    last = pace[:, -tenth:]
    stalled = last.max(axis=1) > STALL * last.min(axis=1)
    sag[stalled] = 100 * (1 - np.median(pace[stalled, :tenth], axis=1) / np.median(last[stalled], axis=1))
    return sag
