"""One clause of a contract, with what was required and what was measured."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal

from hpcbench.analysis.sentences import amount

Value = float | str
Test = Literal["floor", "ceiling", "equals", "identical"]


@dataclass(frozen=True, kw_only=True)
class Clause:
    # A row's name. It is empty for a reading of nodes, GPUs or adapters.
    benchmark: str
    metric: str
    label: str
    unit: str = ""
    model: str = ""
    test: Test
    # None for `identical`.
    required: Value | None
    # By node. A job across nodes is under "".
    measured: Mapping[str, tuple[Value, ...]]
    # The nodes on which some part lacks the reading.
    unread: frozenset[str] = frozenset()

    @property
    def key(self) -> tuple[object, ...]:
        """It is the same in every run, though a run on one class of node names its rows without the class."""
        return self.benchmark.partition("@")[0], self.metric, self.model, self.test, self.required

    @property
    def subject(self) -> str:
        """Such as "burn: temperature"."""
        return f"{self.benchmark}: {self.label}" if self.benchmark else self.label

    @property
    def demand(self) -> str:
        """Such as "at least 250 TFLOP/s"."""
        lead = {"floor": "at least ", "ceiling": "at most "}.get(self.test, "")
        return "one value throughout" if self.required is None else lead + amount(self.required, self.unit, 7)

    @cached_property
    def values(self) -> list[Value]:
        return [value for own in self.measured.values() for value in own]

    @cached_property
    def median(self) -> Value | None:
        """For a text, the commonest."""
        numbers = [value for value in self.values if not isinstance(value, str)]
        if numbers and self.test != "identical":
            return statistics.median(numbers)
        return Counter(self.values).most_common(1)[0][0] if self.values else None

    @cached_property
    def worst(self) -> Value | None:
        """For a text, the commonest of those that break the clause, if any does."""
        if self.values and self.test in ("floor", "ceiling"):
            return min(self.values) if self.test == "floor" else max(self.values)
        broken = Counter(value for value in self.values if not self.allows(value))
        return broken.most_common(1)[0][0] if broken else self.median

    @cached_property
    def broken_on(self) -> list[str]:
        return [node for node, own in self.measured.items() if not all(map(self.allows, own))]

    @property
    def held(self) -> bool:
        """What was not measured has not held."""
        return bool(self.values) and not self.unread and not self.broken_on

    def allows(self, value: Value) -> bool:
        if self.required is None:
            return value == self.median
        if isinstance(value, str) or isinstance(self.required, str):
            return fnmatchcase(str(value).lower(), str(self.required).lower())
        if self.test == "equals":
            return value == self.required
        return value >= self.required if self.test == "floor" else value <= self.required


def latest(clauses: Iterable[Clause]) -> list[Clause]:
    """Joins several runs' clauses, given oldest first, so that each node counts with its last measurement."""
    joined: dict[tuple[object, ...], Clause] = {}
    for clause in clauses:
        earlier = joined.get(clause.key, clause)
        kept = {node: own for node, own in earlier.measured.items() if node not in clause.unread}
        unread = earlier.unread.difference(clause.measured) | clause.unread
        joined[clause.key] = replace(clause, measured=kept | dict(clause.measured), unread=unread)
    return list(joined.values())
