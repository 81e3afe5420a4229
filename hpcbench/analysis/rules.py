"""A reference file: floors, ceilings and tolerances, as data."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from hpcbench.errors import did_you_mean
from hpcbench.inputs.strict import Strict, validate
from hpcbench.inputs.yaml_text import read_mapping
from hpcbench.records.readings import METRICS
from hpcbench.results.detail import NUMERIC_FACTS
from hpcbench.results.model import RowResult

_METRICS = ("perf", *METRICS, *NUMERIC_FACTS)


def _share(value: Any) -> float:
    match = re.fullmatch(r"(\d{1,2}(?:\.\d{1,6})?)\s*%", str(value).strip())
    if not match:
        raise ValueError(f'"{value}" should be a percentage under 100, with its sign, such as 5%')
    return float(match[1]) / 100


def _metric(value: Any) -> str:
    if (name := str(value).strip().lower()) not in _METRICS:
        raise ValueError(f'"{value}" is not a metric. {did_you_mean(name, _METRICS)}')
    return name


def _as_rules(value: Any) -> list[Any]:
    """A bare number is a floor."""
    if value is None or value == []:
        raise ValueError("it has no rule. Give a floor, or check the indentation below it")
    rules = value if isinstance(value, list) else [value]
    return [{"floor": rule} if isinstance(rule, str) else rule for rule in rules]


Share = Annotated[float, BeforeValidator(_share)]


class Rule(Strict):
    metric: Annotated[str, BeforeValidator(_metric)] = "perf"
    floor: Annotated[float, Field(gt=0)] | None = None
    ceiling: float | None = None
    expect: Annotated[float, Field(gt=0)] | None = None
    tolerance: Share | None = None
    # Part of the device's name, or a glob, in any letter case.
    model: str = ""

    @model_validator(mode="after")
    def _has_one_bound(self) -> Self:
        if sum(bound is not None for bound in (self.floor, self.ceiling, self.expect)) != 1:
            raise ValueError("give exactly one of floor, ceiling and expect")
        if self.tolerance is not None and self.expect is None:
            raise ValueError("a tolerance goes with expect, since a floor or a ceiling is exact")
        return self

    def fits(self, row: RowResult) -> bool:
        return fnmatchcase(row.model.lower(), f"*{self.model.lower()}*")


class Rules(Strict):
    tolerance: Share = 0.05
    # By a benchmark's name, or a glob.
    benchmarks: Annotated[dict[str, Annotated[list[Rule], BeforeValidator(_as_rules)]], Field(min_length=1)]


def read_rules(path: Path) -> Rules:
    def place(location: tuple[int | str, ...]) -> str:
        return f"{path}: {'.'.join(part for part in location if isinstance(part, str))}"

    return validate(Rules, read_mapping(path), place)


def plain_names(row: RowResult) -> tuple[str, str]:
    """A name without "@" stands for the row of every node class."""
    return row.name, row.name.partition("@")[0]


def names(pattern: str, row: RowResult) -> bool:
    return any(fnmatchcase(name, pattern) for name in plain_names(row))
