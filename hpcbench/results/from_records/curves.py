"""A row's curves: those that its processes reported, and its rate over time."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from hpcbench.records.readings import Curve, Reading
from hpcbench.results import format_1
from hpcbench.results.from_records.columns import numbers
from hpcbench.results.from_records.row_groups import RowGroup
from hpcbench.results.from_records.series import elapsed
from hpcbench.results.group import Group, Variable, labels
from hpcbench.results.model import LARGEST, RATE
from hpcbench.results.naming import free_name, listed

RATE_POINTS = 100
# The rate's median is that of so many evenly spaced processes. Its slowest and fastest are of all.
MEDIAN_OF = 500
MOST_POINTS = 1000
# Of curves in a row, and of columns in a curve, beside those that are declared.
MOST_UNDECLARED = 16

_POSITION = Reading("point", "point")
_Reported = dict[str, list[Any]]


@dataclass
class Drawn:
    curve: Curve
    x: np.ndarray
    # By column.
    ys: dict[str, np.ndarray]
    # The columns that its workload declared not to be shared.
    withheld: tuple[str, ...] = ()


@dataclass
class Curves:
    # By stored name.
    drawn: dict[str, Drawn] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def withheld(self) -> list[str]:
        return [name for drawn in self.drawn.values() for name in drawn.withheld]


def curves_of(row_group: RowGroup, x_names: dict[str, str]) -> Curves:
    """`x_names` holds the x of each curve that the run's earlier rows stored, and gains this row's."""
    curves, declared = Curves(), {curve.name: curve for curve in row_group.row.curves}
    reported: dict[str, list[_Reported]] = defaultdict(list)
    for own in filter(None, row_group.results("curves")):
        for name, columns in own.items() if isinstance(own, dict) else [("curve", own)]:
            columns = columns if isinstance(columns, dict) else {name: columns}
            reported[name].append({key: it if isinstance(it, list) else [it] for key, it in columns.items()})
    for name in _within_limit(list(reported), list(declared), "curves", curves.notes):
        meant = declared.get(name) or format_1.CURVES.get(name)
        if drawn := _draw(name, meant, reported[name], curves.notes):
            x_name = drawn.curve.columns[0].name
            taken = {RATE.name, *curves.drawn, *(other for other, x in x_names.items() if x != x_name)}
            if (stored := free_name(name, taken.__contains__)) != name:
                curves.notes.append(f"The curve {listed([name])} is stored as {stored}.")
            x_names[stored] = x_name
            curves.drawn[stored] = replace(drawn, curve=replace(drawn.curve, name=stored))
    if rate := _rate_over_time(row_group):
        curves.drawn[RATE.name] = rate
    return curves


def _within_limit(names: list[str], declared: list[str], what: str, notes: list[str]) -> list[str]:
    others = [name for name in names if name not in declared]
    if past := others[MOST_UNDECLARED:]:
        notes.append(
            f"{listed(past)}: past the limit of {MOST_UNDECLARED} undeclared {what}, and only in the records."
        )
    return [name for name in declared if name in names] + others[:MOST_UNDECLARED]


def _draw(name: str, meant: Curve | None, reported: list[_Reported], notes: list[str]) -> Drawn | None:
    """At each x, the median over processes or jobs."""
    names = list(dict.fromkeys(chain.from_iterable(reported)))
    meanings = {column.name: column for column in meant.columns} if meant else {}
    if meanings and next(iter(meanings)) not in names:
        meanings = {}
    names = _within_limit(names, list(meanings), "columns", notes)
    columns = [meanings.get(key) or Reading(key, key, shared=False) for key in names]
    lengths = [max(map(len, one.values()), default=0) for one in reported]
    values = [_joined(key, reported, lengths) for key in names]
    if len(columns) == 1 or (columns and np.isnan(values[0]).all()):
        columns.insert(0, _POSITION)
        values.insert(0, np.concatenate([np.arange(1.0, length + 1) for length in lengths]))
    if not columns or np.isnan(values[0]).all():
        notes.append(f"The curve {listed([name])} has no points.")
        return None
    placed = ~np.isnan(values[0])
    x, point = np.unique(values[0][placed], return_inverse=True)
    if len(x) > MOST_POINTS:
        notes.append(f"The {len(x):,} points of the curve {listed([name])} are joined into {MOST_POINTS:,}.")
        joined = np.arange(len(x)) * MOST_POINTS // len(x)
        x, point = _medians(joined, x, MOST_POINTS), joined[point]
    stored: dict[str, Reading] = {}
    ys, withheld = {}, []
    for column, column_values in zip(columns, values, strict=True):
        if np.isnan(column_values[placed]).all():
            notes.append(f"The column {listed([column.name])} of the curve {listed([name])} holds no number.")
            continue
        key = free_name(column.name, stored.__contains__)
        if stored:
            ys[key] = _medians(point, column_values[placed], len(x))
        if column.name in meanings and not column.shared:
            withheld.append(key)
        stored[key] = replace(column, name=key, label=column.label or column.name)
    if any((~placed & ~np.isnan(column_values)).any() for column_values in values):
        notes.append(f"Points of the curve {listed([name])} that have no x are left out.")
    label = meant.label if meant and meanings else ""
    return Drawn(Curve(name, label or name, tuple(stored.values())), x, ys, tuple(withheld)) if ys else None


def _joined(name: str, reported: list[_Reported], lengths: list[int]) -> np.ndarray:
    """One column of every process, end to end. One that is shorter than its neighbours is padded."""
    values: list[Any] = []
    for one, length in zip(reported, lengths, strict=True):
        values += (column := one.get(name, ()))
        values += [None] * (length - len(column))
    array = numbers(values)
    return np.where(np.abs(array) <= LARGEST, array, np.nan)


def _medians(group: np.ndarray, values: np.ndarray, groups: int) -> np.ndarray:
    group, values = group[~np.isnan(values)], values[~np.isnan(values)]
    ordered = np.append(values[np.lexsort((values, group))], np.nan)
    counts = np.bincount(group, minlength=groups)
    first = np.where(counts > 0, np.cumsum(counts) - counts, len(values))
    return np.asarray(ordered[first + np.maximum(counts - 1, 0) // 2] + ordered[first + counts // 2]) / 2


def _rate_over_time(row_group: RowGroup) -> Drawn | None:
    took, rate = row_group.series.binned(row_group.windows, RATE_POINTS)
    # Past the point where most processes have ended, the median would be of a few stragglers.
    if not (shared := np.flatnonzero(2 * np.isfinite(rate).sum(axis=0) > len(rate))).size:
        return None
    some = slice(None, None, -(-len(rate) // MEDIAN_OF))
    ys = {
        "seconds": np.fmax.accumulate(_column_medians(elapsed(took[some]))),
        "rate": _column_medians(rate[some]),
        "slowest": np.fmin.reduce(rate),
        "fastest": np.fmax.reduce(rate),
    }
    return Drawn(RATE, np.arange(len(shared)), {name: values[shared] for name, values in ys.items()})


def _column_medians(values: np.ndarray) -> np.ndarray:
    """As nanmedian, and several times as quick. NaN sorts last."""
    ordered, counts = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    at = np.arange(len(counts))
    return np.asarray(ordered[(counts - 1) // 2, at] + ordered[counts // 2, at]) / 2


def curve_datasets(names: list[str], rows: list[Curves]) -> dict[str, Group]:
    groups = {}
    for name in sorted({name for row in rows for name in row.drawn}):
        drawn = {position: row.drawn[name] for position, row in enumerate(rows) if name in row.drawn}
        x_name = next(iter(drawn.values())).curve.columns[0].name
        x = np.unique(np.concatenate([one.x for one in drawn.values()]))
        ys: dict[str, np.ndarray] = {}
        for position, one in drawn.items():
            for key, values in one.ys.items():
                ys.setdefault(key, np.full((len(names), len(x)), np.nan, np.float32))
                ys[key][position, np.searchsorted(x, one.x)] = values
        variables = {key: Variable(("benchmark", x_name), values) for key, values in ys.items()}
        groups[f"curves/{name}"] = Group(variables | labels(benchmark=names, **{x_name: x}))
    return groups
