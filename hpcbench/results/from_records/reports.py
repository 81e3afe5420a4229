"""What a row's processes reported, turned from a mapping for each process into a column for each name."""

from array import array
from collections.abc import Callable, MutableSequence, Sequence
from operator import itemgetter
from typing import Any, Literal

from hpcbench.records.accounting import NOTHING, TaskAccount
from hpcbench.records.outcomes import Outcome
from hpcbench.records.process import Process

Source = Literal["device", "monitor", "result", "metrics", "facts"]
Table = dict[str, Sequence[Any]]

_ENTRIES: dict[Source, Callable[[list[Process]], list[dict[str, Any]]]] = {
    "device": lambda processes: [it.facts for it in processes],
    "monitor": lambda processes: [it.monitored for it in processes],
    "result": lambda processes: [it.result or NOTHING for it in processes],
    "metrics": lambda processes: [it.result["metrics"] if it.result else NOTHING for it in processes],
    "facts": lambda processes: [it.result["facts"] if it.result else NOTHING for it in processes],
}
_OF_A_RESULT = ("perf", "seconds", "std_pct", "sem_pct", "batches", "warmup", "resized", "curves")
# So many processes' mappings fit in the processor's cache.
_BATCH = 48


def transposed(entries: list[dict[str, Any]], names: Sequence[str] = ()) -> Table:
    """A column for each of these keys, or for all. Entries mostly have the same, which is several times as quick."""
    if not any(entries):
        return {}
    if len(keys := names or list(entries[0])) > 1 and (names or len(set(map(len, entries))) == 1):
        try:
            return dict(zip(keys, zip(*map(itemgetter(*keys), entries), strict=True), strict=True))
        except KeyError:
            pass
    return {name: [entry.get(name) for entry in entries] for name in names or sorted(set().union(*entries))}


def _table(source: Source, processes: list[Process]) -> Table:
    return transposed(_ENTRIES[source](processes), _OF_A_RESULT if source == "result" else ())


def _extended(column: MutableSequence[Any], values: Sequence[Any]) -> MutableSequence[Any]:
    """Few of the parser's objects are kept, since they would scatter those that it makes next."""
    first = values[0]
    alike = first == values[-1] and values.count(first) == len(values)
    if alike:
        # Most readings are the same on every GPU, and then one object serves for all.
        same = column and type(column[-1]) is type(first) and column[-1] == first
        values = [column[-1] if same else first] * len(values)
    if isinstance(column, array) or not (column or alike):
        if set(map(type, values)) == {float}:
            column = column or array("d")
            column.extend(array("d", values))
            return column
        column = list(column)
    column.extend(values)
    return column


class Reports:
    """A fleet's mappings are several times as slow to go through once they have left the processor's cache."""

    def __init__(self) -> None:
        self._taken: dict[Source, dict[str, MutableSequence[Any]]] = {source: {} for source in _ENTRIES}
        self._count = 0
        self._waiting: list[Process] = []

    def take(self, account: TaskAccount) -> None:
        """Empties its processes that ended ok. Take all of a row's, in the order of their `windows`, or none."""
        self._waiting += account.processes
        if len(self._waiting) >= _BATCH:
            self._flush()

    def of(self, source: Source, processes: list[Process]) -> Table:
        """None stands where a process gave nothing."""
        self._flush()
        if not self._count:
            return _table(source, processes)
        if len(processes) == self._count:
            return dict(self._taken[source])
        positions = [process.windows for process in processes]
        some = {name: [values[at] for at in positions] for name, values in self._taken[source].items()}
        return {name: values for name, values in some.items() if values.count(None) < len(values)}

    def _flush(self) -> None:
        processes, self._waiting = self._waiting, []
        if not processes:
            return
        for source, taken in self._taken.items():
            table = _table(source, processes)
            for name in taken.keys() - table.keys():
                taken[name] = _extended(taken[name], [None] * len(processes))
            for name, values in table.items():
                taken[name] = _extended(taken.get(name) or [None] * self._count, values)
        self._count += len(processes)
        ok = Outcome.OK
        for process in processes:
            if process.outcome is ok:
                process.facts = process.monitored = NOTHING
                process.result = None
