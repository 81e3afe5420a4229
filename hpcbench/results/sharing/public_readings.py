"""Which of a run's readings and curves an export holds, and under what names."""

from collections.abc import Callable
from dataclasses import replace

from hpcbench.records.readings import Curve, Reading
from hpcbench.results import format_1
from hpcbench.results.model import RATE, Declared, Results, RowResult
from hpcbench.results.naming import free_name
from hpcbench.results.sharing.public_text import PublicText
from hpcbench.results.sharing.vocabulary import Workload, built_in

Convert = Callable[[str], str]


class PublicReadings:
    """A workload's own numbers are published, and its texts only where it declared them shared."""

    def __init__(self, results: Results, text: PublicText) -> None:
        self._results, self._text = results, text
        self._workloads = {row.name: built_in(row.workload) or Workload() for row in results.rows}
        self._ours = {
            it.name for workload in (Workload(), *self._workloads.values()) for it in workload.readings
        }
        self._ours |= {*format_1.CURVES, RATE.name, "point"}
        for curve in (RATE, *(it for workload in self._workloads.values() for it in workload.curves)):
            self._ours |= {curve.name, *(column.name for column in curve.columns)}
        self._own = {it.name for declared in results.declared.values() for it in declared.readings}
        self.withheld = {name for declared in results.declared.values() for name in declared.withheld}
        self._names: dict[str, str] = {}
        self.declared = {row: self._declared(row, it) for row, it in results.declared.items()}

    def name(self, name: str) -> str:
        """Of a workload's own reading, curve or column, which may name a person or a project."""
        if name not in self._names:
            public = name if name in self._ours else self._text.name(name, "own_")
            taken = {*self._names.values(), *self._own, *self._ours}
            self._names[name] = name if public == name else free_name(public, taken.__contains__)
        return self._names[name]

    def number(self, name: str) -> str | None:
        """The name under which it is published, if it is."""
        if name not in self._own and self._results.reading(name) != Reading(name, name, shared=False):
            return name if self._results.reading(name).shared else None
        return None if name in self.withheld else self.name(name)

    def numbers(self, values: dict[str, float]) -> dict[str, float]:
        return {public: value for name, value in values.items() if (public := self.number(name))}

    def converter(self, name: str, row: str) -> Convert | None:
        """What one row's values of a text reading become, if they are published."""
        reading = self._results.reading(name, row)
        if name not in self._own or reading in self._workloads[row].readings:
            shared = self._text.scrubbed if name == "interface" else self._text.reported
            return shared if reading.shared else None
        if self._text.keep_text and name not in self.withheld:
            return self._text.scrubbed
        if reading.shared and not self._text.hides_names:
            return self._text.scrubbed
        # A text that is judged against its peers' must still be, or the verdict would change.
        return self._text.opaque if reading.rules else None

    def text_name(self, name: str) -> str:
        return self.name(name) if name in self._own else name

    def texts(self, row: RowResult) -> dict[str, str]:
        converters = ((name, self.converter(name, row.name)) for name in row.texts)
        return {self.text_name(name): convert(row.texts[name]) for name, convert in converters if convert}

    def _declared(self, row: str, declared: Declared) -> Declared:
        readings = (
            self._reading(row, it)
            for it in declared.readings
            if (self.converter(it.name, row) if it.type == "text" else self.number(it.name))
        )
        return Declared(tuple(readings), tuple(self._curve(row, curve) for curve in declared.curves))

    def _reading(self, row: str, reading: Reading) -> Reading:
        workload = self._workloads[row]
        if reading in workload.readings or any(reading in curve.columns for curve in workload.curves):
            return reading
        name, text = self.name(reading.name), self._text
        rules = tuple(replace(rule, action=text.free(rule.action)) for rule in reading.rules)
        return replace(
            reading,
            name=name,
            label=text.label(reading.label, name),
            unit=text.label(reading.unit),
            rules=rules,
        )

    def _curve(self, row: str, curve: Curve) -> Curve:
        name = self.name(curve.name)
        ours = any(curve.label == it.label for it in self._workloads[row].curves)
        x, *ys = curve.columns
        columns = (self._reading(row, it) for it in (x, *(y for y in ys if y.name not in self.withheld)))
        return Curve(name, curve.label if ours else self._text.label(curve.label, name), tuple(columns))
