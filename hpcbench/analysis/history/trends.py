"""A cluster's figures over time, kept by benchmark and by node, so that a partial run hides nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from statistics import median

import numpy as np

from hpcbench.analysis.history.digest import Digest
from hpcbench.results.model import RowResult

# A benchmark that falls by more than this, and beyond noise, has regressed.
TOLERANCE = 0.05
# A node that has been in no run for this much longer than most has left the cluster.
LAPSE_DAYS = 90

# A fingerprint and a unit, and the benchmark's name where those alone do not tell it from another.
Work = tuple[str, str, str]


def ambiguous(sets_of_rows: Iterable[Iterable[RowResult]]) -> set[str]:
    """The fingerprints that one set has under two names. Such rows differ in what no fingerprint covers."""
    names = (
        Counter(it for it, _ in {(row.fingerprint, row.family) for row in rows}) for rows in sets_of_rows
    )
    return {"", *(fingerprint for own in names for fingerprint, count in own.items() if count > 1)}


def work_of(row: RowResult, unclear: set[str]) -> Work:
    return row.fingerprint, row.unit, row.family if row.fingerprint in unclear else ""


@dataclass(frozen=True)
class Change:
    row: RowResult
    ratio: float
    # The run in which it came, and the nodes that show it.
    run: Digest
    nodes: int


@dataclass
class Track:
    """One benchmark on one model. Its level is the mean over the nodes' latest figures."""

    row: RowResult
    runs: list[Digest]
    # After each of those runs.
    levels: np.ndarray
    # Behind the last level: the nodes, and their GPUs or jobs.
    nodes: int
    count: int
    # The last run's, against the same nodes' figures before it.
    change: Change | None
    # It fell under the best level that it has held, and the nodes measured since are not back there.
    regression: Change | None
    # Each of its nodes has since run the benchmark with other options.
    replaced: bool

    @property
    def level(self) -> float:
        return float(self.levels[-1])


@dataclass
class Entry:
    """What one run changed."""

    run: Digest
    compared: int = 0
    # Over the benchmarks compared, whatever their weights: the median ratio, and the lowest.
    typical: float = math.nan
    lowest: float = math.nan
    # The worst first.
    regressions: list[Change] = field(default_factory=list)
    # What differs on its nodes from their last run that recorded it: a label, the value then and the value now.
    settings: list[tuple[str, str, str]] = field(default_factory=list)
    # For each of the run's nodes, its figures over its own last ones.
    of_nodes: np.ndarray = field(default_factory=lambda: np.empty(0))


class History:
    """Of one cluster's runs, oldest first."""

    def __init__(self, runs: Sequence[Digest]) -> None:
        self.runs = runs
        self.hosts: dict[str, int] = {}
        self._tracks: dict[tuple[Work, str], int] = {}
        self._namesakes: dict[object, set[int]] = defaultdict(set)
        # Runs of one suite share their list of rows.
        suites = {id(run.rows): run.rows for run in runs}
        unclear = ambiguous(suites.values())
        places = {key: self._places_of(rows, unclear) for key, rows in suites.items()}
        # A cached row measured memory, and not the cluster's storage.
        self._uncached = {
            key: np.array(["cached" not in it.flags for it in rows], bool) for key, rows in suites.items()
        }
        # For each run, where its rows and its nodes lie among the cluster's.
        self.row_places = [places[id(run.rows)] for run in runs]
        self.node_places = self._nodes_of_each()
        shape = len(self._tracks), len(self.hosts)
        # Each node's latest rate in each benchmark, and the figures behind it, which are 0 where it has none.
        self.rates, self.counts = np.zeros((2, *shape), np.float32)
        self.lapsed, self._days = np.zeros(shape[1], bool), np.full(shape[1], -1)
        self._levels, self._ratios, self._intervals = np.full((3, len(runs), shape[0]), np.nan)
        # By run, each benchmark's row in it; and by benchmark, each node's latest run.
        self._rows, self._latest = np.zeros((len(runs), shape[0]), int), np.full(shape, -1)
        self._level, self._interval = np.full((2, shape[0]), np.nan)
        self._settings: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape[1], "", object))
        with np.errstate(all="ignore"):
            self.entries = [self._add(at) for at in range(len(runs))]

    def _places_of(self, rows: list[RowResult], unclear: set[str]) -> np.ndarray:
        places = [
            self._tracks.setdefault((work_of(row, unclear), row.model), len(self._tracks)) for row in rows
        ]
        for row, track in zip(rows, places, strict=True):
            self._namesakes[_name_of(row)].add(track)
        return np.array(places, int)

    def _nodes_of_each(self) -> list[np.ndarray]:
        places: list[np.ndarray] = []
        for at, run in enumerate(self.runs):
            if at and run.hosts == self.runs[0].hosts:
                places.append(places[0])
            else:
                places.append(np.array([self.hosts.setdefault(it, len(self.hosts)) for it in run.hosts], int))
        return places

    def widened(self, at: int, name: str, rows: slice | np.ndarray) -> np.ndarray:
        """Some rows of one of a run's arrays, with a column for each of the cluster's nodes."""
        values, nodes = self.runs[at].arrays[name][rows], self.node_places[at]
        if nodes is self.node_places[0] and len(nodes) == len(self.hosts):
            return values
        wide = np.zeros((len(values), len(self.hosts)), values.dtype)
        wide[:, nodes] = values
        return wide

    def _add(self, at: int) -> Entry:
        run, entry = self.runs[at], Entry(self.runs[at])
        self._lapse(at)
        widths = np.count_nonzero(run.arrays["count"], axis=1)
        rows = np.flatnonzero((widths > 0) & run.arrays["full_size"] & self._uncached[id(run.rows)])
        entry.of_nodes = np.full(len(run.hosts), np.nan)
        if not len(rows):
            return entry
        tracks = self.row_places[at][rows]
        rate, count = self.widened(at, "rate", rows), self.widened(at, "count", rows).astype(np.float32)
        rates, counts = self.rates[tracks], self.counts[tracks]
        known, measured = counts > 0, count > 0
        # A node is set against its own last figure. Only one that has none is set against the cluster's.
        expected = np.where(known, rates, self._level[tracks, None].astype(np.float32))
        ratios = (rate * count).sum(axis=1) / (expected * count).sum(axis=1)
        both = known & measured
        entry.of_nodes = ((rate / expected).sum(axis=0, where=both) / both.sum(axis=0))[self.node_places[at]]
        np.copyto(rates, rate, where=measured)
        np.copyto(counts, count, where=measured)
        self.rates[tracks], self.counts[tracks] = rates, counts
        intervals = run.arrays["interval_pct"][rows]
        fell = _fell(ratios, intervals, self._interval[tracks])
        self._levels[at, tracks] = self._level[tracks] = (rates * counts).sum(axis=1) / counts.sum(axis=1)
        self._intervals[at, tracks] = self._interval[tracks] = intervals
        self._ratios[at, tracks], self._rows[at, tracks] = ratios, rows
        self._latest[tracks] = np.where(measured, at, self._latest[tracks])
        if compared := sorted(ratios[np.isfinite(ratios)].tolist()):
            entry.compared, entry.lowest = len(compared), compared[0]
            entry.typical = median(compared)
        entry.regressions = sorted(
            (
                Change(run.rows[rows[it]], float(ratios[it]), run, int(widths[rows[it]]))
                for it in np.flatnonzero(fell).tolist()
            ),
            key=lambda change: change.ratio,
        )
        entry.settings = list(self._changed_settings(at))
        return entry

    def _changed_settings(self, at: int) -> Iterator[tuple[str, str, str]]:
        ran = self.runs[at].arrays["count"].sum(axis=0) > 0
        nodes = self.node_places[at][ran]
        for label, values in self.runs[at].settings.items():
            before = self._settings[label][nodes]
            now = np.broadcast_to(np.array(values, object), ran.shape)[ran]
            if (differs := (before != now)).any():
                self._settings[label][nodes] = np.where(now == "", before, now)
                if (differs := differs & (before != "") & (now != "")).any():
                    yield label, ", ".join(sorted(set(before[differs]))), ", ".join(sorted(set(now[differs])))

    def _lapse(self, at: int) -> None:
        nodes = self.node_places[at]
        with suppress(ValueError):
            self._days[nodes] = date.fromisoformat(self.runs[at].info.created[:10]).toordinal()
        self.lapsed[nodes] = False
        present = (self._days >= 0) & ~self.lapsed
        if len(days := self._days[present]) and days.max() - days.min() > LAPSE_DAYS:
            gone = present & (self._days < np.sort(days)[len(days) // 2] - LAPSE_DAYS)
            self.lapsed |= gone
            self.counts[:, gone] = 0

    @cached_property
    def tracks(self) -> list[Track]:
        """Those that a node still has a figure for."""
        return [self._track(at) for at in np.flatnonzero(self.counts.any(axis=1)).tolist()]

    @property
    def current_tracks(self) -> list[Track]:
        return [it for it in self.tracks if not it.replaced]

    def _track(self, track: int) -> Track:
        points = np.flatnonzero(np.isfinite(self._levels[:, track]))
        runs, last = [self.runs[at] for at in points.tolist()], int(points[-1])
        row, own = runs[-1].rows[self._rows[last, track]], self.counts[track] > 0
        ratio = float(self._ratios[last, track])
        width = int(np.count_nonzero(runs[-1].arrays["count"][self._rows[last, track]]))
        namesakes = self._latest[list(self._namesakes[_name_of(row)])].max(axis=0)
        replaced = bool((namesakes > self._latest[track])[own].all())
        return Track(
            row=row,
            runs=runs,
            levels=self._levels[points, track],
            nodes=int(own.sum()),
            count=int(self.counts[track].sum()),
            change=Change(row, ratio, runs[-1], width) if ratio > 0 else None,
            regression=None if replaced else self._regression(track, row, points),
            replaced=replaced,
        )

    def _regression(self, track: int, row: RowResult, points: np.ndarray) -> Change | None:
        """Each node is set against its own figure at the best level, so it does not matter whose turn it was."""
        rate, count = np.zeros((2, len(points), len(self.hosts)), np.float32)
        for point, at in enumerate(points.tolist()):
            arrays, nodes, position = self.runs[at].arrays, self.node_places[at], self._rows[at, track]
            rate[point, nodes], count[point, nodes] = arrays["rate"][position], arrays["count"][position]
        count[:, self.lapsed] = 0
        latest = np.maximum.accumulate(np.where(count > 0, np.arange(len(points))[:, None], -1))
        levels, intervals = self._levels[points, track], self._intervals[points, track]
        best = _best_held(levels)
        marks = np.where(latest[best] >= 0, rate[latest[best], np.arange(len(self.hosts))], levels[best])
        done, due = rate * count, marks * count
        with np.errstate(all="ignore"):
            fell = _fell(done.sum(axis=1) / due.sum(axis=1), intervals, intervals[best])
        found, since = None, None
        for point in range(best + 1, len(points)):
            # A retest has only the doubtful nodes, whose own findings tell of them.
            if since is None and fell[point] and not self.runs[points[point]].info.retests:
                since = point
            if since is not None:
                nodes = np.flatnonzero(latest[point] >= since)
                ratio = float(
                    done[latest[point, nodes], nodes].sum() / due[latest[point, nodes], nodes].sum()
                )
                found = Change(row, ratio, self.runs[points[since]], len(nodes))
                if ratio >= 1 - TOLERANCE:
                    found = since = None
        return found

    @property
    def regressions(self) -> list[Change]:
        """Those still open, the worst first."""
        return sorted((it.regression for it in self.tracks if it.regression), key=lambda change: change.ratio)

    def trend(self) -> list[tuple[Entry, float, float]]:
        """After each run with a figure: the median benchmark's level over its first, and the lowest one's."""
        known = np.isfinite(self._levels)
        if not known.any():
            return []
        tracks = np.flatnonzero(self.counts.any(axis=1))
        latest = np.maximum.accumulate(np.where(known, np.arange(len(known))[:, None], 0))[:, tracks]
        shares = self._levels[latest, tracks] / self._levels[known.argmax(axis=0)[tracks], tracks]
        runs = np.flatnonzero(known[:, tracks].any(axis=1))
        # NaN sorts last.
        ordered, count = np.sort(shares[runs], axis=1), np.isfinite(shares[runs]).sum(axis=1)
        middle = (
            ordered[np.arange(len(runs)), (count - 1) // 2] + ordered[np.arange(len(runs)), count // 2]
        ) / 2
        return [
            (self.entries[at], float(middle[it]), float(ordered[it, 0]))
            for it, at in enumerate(runs.tolist())
        ]


def _name_of(row: RowResult) -> object:
    """What it is called whatever its options."""
    return row.variant, row.node_count, row.model


def _fell(ratio: np.ndarray, interval: np.ndarray, interval_before: np.ndarray) -> np.ndarray:
    noise = np.minimum(np.hypot(np.fmax(interval, 0), np.fmax(interval_before, 0)) / 100, 50)
    return (ratio < 1 - TOLERANCE) & (ratio * np.exp(noise) < 1)


def _best_held(levels: np.ndarray) -> int:
    """The first, or the highest that is the middle one of three in a row, so that one lucky run sets no mark."""
    threes = np.arange(max(len(levels) - 2, 0))[:, None] + np.arange(3)
    middles = threes[np.arange(len(threes)), np.argsort(levels[threes], axis=1, kind="stable")[:, 1]]
    held = np.append(0, middles)
    return int(held[levels[held].argmax()])
