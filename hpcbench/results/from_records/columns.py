"""What a row's processes reported, as a column for each reading. What cannot be kept is noted."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hpcbench.records.manifest import Row
from hpcbench.records.readings import READINGS, Reading
from hpcbench.records.readings.hardware import UNDER_LOAD
from hpcbench.results import format_1
from hpcbench.results.from_records.reports import Table, transposed
from hpcbench.results.from_records.row_groups import RowGroup
from hpcbench.results.inventory import known
from hpcbench.results.model import LARGEST, TABLE
from hpcbench.results.naming import free_name, listed

# Of a row, beside the built-in ones and those that its workload declares.
MOST_UNDECLARED = 64
TEXT_CHARACTERS = 2000

# The dimensions and the other variables of /devices.
_TAKEN = {"node", "device", "step", "steps", "perf", "fail", "model", "index"}
_Values = Sequence[Any]


@dataclass
class Columns:
    """By stored name, with a value for each process. A missing number is NaN, and missing text is empty."""

    values: dict[str, np.ndarray] = field(default_factory=dict)
    # Those that the table gives a mean of. The rest are texts, or describe the device.
    metrics: set[str] = field(default_factory=set)
    # The meanings of those that are not built in.
    own: dict[str, Reading] = field(default_factory=dict)
    # From the name that was reported, where it had to change.
    renamed: dict[str, str] = field(default_factory=dict)
    # Those that their workload declared not to be shared.
    withheld: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def numbers(values: Any) -> np.ndarray:
    """Whatever is not a number becomes NaN."""
    try:
        return np.array(values, dtype=float).reshape(len(values))
    except (TypeError, ValueError):
        return np.array([value if isinstance(value, int | float) else math.nan for value in values], float)


def columns_of(row_group: RowGroup, types: dict[str, str]) -> Columns:
    """`types` holds the type of each name that the run's earlier rows stored, and gains this row's."""
    reader = _Reader(row_group.row, types)
    reader.add(row_group.reports.of("device", row_group.members), metrics=False, by_workload=False)
    reader.add(row_group.reports.of("monitor", row_group.members), metrics=True, by_workload=False)
    reader.add(row_group.reports.of("metrics", row_group.members), metrics=True, by_workload=True)
    reader.add(row_group.reports.of("facts", row_group.members), metrics=False, by_workload=True)
    if reader.past_limit:
        reader.columns.notes.append(
            f"{listed(reader.past_limit)}: past the limit of {MOST_UNDECLARED} undeclared readings, and only "
            "in the records. Declare those that matter."
        )
    return reader.columns


def standing_readings(row_group: RowGroup, columns: Columns) -> dict[str, np.ndarray]:
    """Of the processes that were disturbed, and then of those that were run again: what neither undoes."""
    answers = {it.name for it in row_group.row.readings if it.type == "text" and it.rules} - _TAKEN
    # A link sleeps until there is load, which a cancelled process may never have brought.
    kept = (READINGS.keys() | answers) - set(UNDER_LOAD)
    entries = [it.facts | {"temperature_c": it.monitored.get("temperature_c")} for it in row_group.disturbed]
    versions = {name: set(columns.values.get(name, ())) for name in ("driver", "torch")}
    for process in row_group.superseded:
        facts = process.facts | (process.result["facts"] if process.result else {})
        # Other software may rightly give other bits.
        alike = all(facts.get(name) in now for name, now in versions.items() if now)
        entries.append({name: facts.get(name) for name in ("throttle_reasons", *(answers if alike else ()))})
    reader = _Reader(row_group.row, {})
    table = {name: values for name, values in transposed(entries).items() if name in kept}
    reader.add(table, metrics=False, by_workload=False)
    return reader.columns.values


class _Reader:
    def __init__(self, row: Row, types: dict[str, str]) -> None:
        self.columns = Columns()
        self.past_limit: list[str] = []
        self._declared = {reading.name: reading for reading in row.readings}
        self._types = types
        self._undeclared = 0
        self._stored: dict[str, str] = {}

    def add(self, columns: Table, *, metrics: bool, by_workload: bool) -> None:
        # So that `a b` does not take the name of `a_b`.
        for name in sorted(columns, key=lambda name: (not name.isidentifier(), name)):
            built_in = self._built_in(name, columns[name], by_workload)
            if built_in is None or not self._add_built_in(built_in, columns[name], metrics):
                self._add_own(name, columns[name], clashes=name in READINGS)

    def _built_in(self, name: str, values: _Values, by_workload: bool) -> Reading | None:
        """None where the name is not built in, or the workload means something else by it."""
        if (reading := READINGS.get(name)) is None or not by_workload:
            return reading
        meant = self._declared.get(name, reading)
        agrees = (meant.unit, meant.type) == (reading.unit, reading.type) and meant.shared >= reading.shared
        fits = _type_of(values) in (reading.type, None)
        return (
            reading if agrees and fits and reading.scope in ("process", "gpu") and name != "index" else None
        )

    def _add_built_in(self, reading: Reading, values: _Values, is_metric: bool) -> bool:
        """False where these values would replace others."""
        if reading.name == "index":
            return True
        name = "model" if reading.name == "device" else reading.name
        # No reason is not the same as no reading.
        new = self._array(reading, values, empty="none" if name == "throttle_reasons" else "")
        if name in self.columns.values:
            if not self._merge(name, new):
                return False
        elif known(new).any():
            self.columns.values[name] = new
        if is_metric and reading.type == "number" and name in self.columns.values:
            self.columns.metrics.add(name)
        return True

    def _merge(self, name: str, new: np.ndarray) -> bool:
        """Where two events gave one reading. False, with nothing changed, if any process's two disagree."""
        old = self.columns.values[name]
        if old.dtype != new.dtype or (known(old) & known(new) & (old != new)).any():
            return False
        self.columns.values[name] = np.where(known(old), old, new)
        return True

    def _add_own(self, reported: str, values: _Values, clashes: bool) -> None:
        reading = self._declared.get(reported)
        if reading is None:
            kind = _type_of(values) or "number"
            reading = format_1.READINGS.get(reported)
            if reading is None or reading.type != kind:
                reading = Reading(reported, reported, type=kind, shared=False)  # type: ignore[arg-type]
                self._undeclared += 1
                if self._undeclared > MOST_UNDECLARED:
                    self.past_limit.append(reported)
                    return
        array, columns = self._array(reading, values), self.columns
        if not known(array).any():
            if reading.type == "number":
                columns.notes.append(f"{listed([reported])} was reported, but never as a finite number.")
            return
        if reported in self._stored and self._merge(self._stored[reported], array):
            return

        def is_taken(name: str) -> bool:
            unlike = self._types.get(name, reading.type) != reading.type
            return unlike or name in _TAKEN or name in READINGS or name in columns.values

        name = free_name(reported, is_taken)
        if name != reported:
            columns.notes.append(f"{listed([reported])} is stored as {name}.")
            if not (clashes or reported in TABLE):
                columns.renamed.setdefault(reported, name)
        self._stored.setdefault(reported, name)
        self._types[name] = reading.type
        columns.values[name] = array
        if reported in self._declared and not reading.shared:
            columns.withheld.append(name)
        columns.own[name] = replace(reading, name=name, label=reading.label or reported, scope="process")
        if reading.type == "number":
            columns.metrics.add(name)

    def _array(self, reading: Reading, values: _Values, empty: str = "") -> np.ndarray:
        # Most readings are the same on every GPU.
        distinct = (
            values[:1] if values[0] == values[-1] and values.count(values[0]) == len(values) else values
        )
        if reading.type == "text":
            array = self._texts(reading, distinct, empty)
        else:
            array = numbers(distinct)
            if (huge := np.abs(array) > LARGEST).any():
                self.columns.notes.append(f"{listed([reading.name])}: values over {LARGEST:g} are left out.")
                array[huge] = np.nan
        return array if distinct is values else array.repeat(len(values))

    def _texts(self, reading: Reading, values: _Values, empty: str) -> np.ndarray:
        if set(map(type, values)) == {str} and all(values) and max(map(len, values)) <= TEXT_CHARACTERS:
            return np.fromiter(values, object, len(values))
        try:
            texts = {value: _as_text(value, empty) for value in set(values)}
        except TypeError:
            values = tuple(_as_text(value, empty) for value in values)
            texts = {value: value for value in values}
        if max(map(len, texts.values())) > TEXT_CHARACTERS:
            self.columns.notes.append(f"{listed([reading.name])} is cut to {TEXT_CHARACTERS} characters.")
            texts = {value: text[:TEXT_CHARACTERS] for value, text in texts.items()}
        return np.array(list(map(texts.__getitem__, values)), object)


def _type_of(values: _Values) -> str | None:
    kinds = set(map(type, values)) - {type(None)}
    return None if not kinds else "number" if kinds <= {int, float, bool} else "text"


def _as_text(value: Any, empty: str) -> str:
    if value is None:
        return ""
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)) or empty
