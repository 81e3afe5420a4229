"""A reference file: what a contract demands of rates and readings, as data."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from hpcbench.errors import UserError, did_you_mean
from hpcbench.inputs.strict import Strict, validate
from hpcbench.inputs.yaml_text import read_mapping
from hpcbench.results.inventory import VARIABLES
from hpcbench.results.model import RowResult


def _share(value: Any) -> float:
    match = re.fullmatch(r"(\d{1,2}(?:\.\d{1,6})?)\s*%", str(value).strip())
    if not match:
        raise ValueError(f'"{value}" should be a percentage under 100, with its sign, such as 5%')
    return float(match[1]) / 100


def _as_rules(value: Any) -> list[Any]:
    """A bare number is a floor."""
    if value is None or value == []:
        raise ValueError("it has no rule. Give a floor, or check the indentation below it")
    return [_spelt_out(rule) for rule in (value if isinstance(value, list) else [value])]


def _spelt_out(rule: Any) -> Any:
    if not isinstance(rule, str):
        return rule
    return {"identical": True} if rule.strip().lower() == "identical" else {"floor": rule}


Share = Annotated[float, BeforeValidator(_share)]
Text = Annotated[
    str, BeforeValidator(lambda it: it.strip() if isinstance(it, str) else it), Field(min_length=1)
]


class Bound(Strict):
    floor: float | None = None
    ceiling: float | None = None
    expect: Annotated[float, Field(gt=0)] | None = None
    tolerance: Share | None = None
    # A number, a text or a glob, in any letter case.
    equals: Text | None = None
    # The same on every part of one model.
    identical: bool = False
    # Part of the GPU's name, or a glob, in any letter case.
    model: str = ""

    @model_validator(mode="after")
    def _has_one_bound(self) -> Self:
        bounds = (self.floor, self.ceiling, self.expect, self.equals, self.identical or None)
        if sum(bound is not None for bound in bounds) != 1:
            raise ValueError("give exactly one of floor, ceiling, expect, equals and identical")
        if self.tolerance is not None and self.expect is None:
            raise ValueError("a tolerance goes with expect, since the other bounds are exact")
        return self

    def fits(self, model: str) -> bool:
        return fnmatchcase(model.lower(), f"*{self.model.lower()}*")


class Rule(Bound):
    # Only a run can say which readings its workloads have.
    metric: Text = "perf"

    @model_validator(mode="after")
    def _suits_a_rate(self) -> Self:
        if self.metric.lower() == "perf" and (self.identical or self.equals is not None):
            raise ValueError("no two rates are equal. Give a floor, or name a metric")
        if self.metric.lower() == "perf" and self.floor is not None and self.floor <= 0:
            raise ValueError("a rate's floor should be greater than 0")
        return self


class Rules(Strict):
    tolerance: Share = 0.05
    # How far under its peers' standard a rate may lie, in place of the allowance that their spread gives.
    peers: Annotated[Share, Field(gt=0)] | None = None
    # By a benchmark's name, or a glob.
    benchmarks: dict[str, Annotated[list[Rule], BeforeValidator(_as_rules)]] = Field(default_factory=dict)
    # By the name of a reading of nodes, GPUs or adapters.
    readings: dict[str, Annotated[list[Bound], BeforeValidator(_as_rules)]] = Field(default_factory=dict)
    # The benchmarks, or globs, to which the built-in floors do not apply.
    waive_floors: Annotated[
        tuple[Text, ...], BeforeValidator(lambda it: [it] if isinstance(it, str) else it)
    ] = ()

    def unmatched(self, rows: Collection[str]) -> list[str]:
        """The names under `benchmarks` that cover none of these rows."""
        known = {*rows, *(name.partition("@")[0] for name in rows)}
        return [it for it in self.benchmarks if not any(fnmatchcase(name, it) for name in known)]


def read_rules(path: Path) -> Rules:
    def place(location: tuple[int | str, ...]) -> str:
        return f"{path}: {'.'.join(part for part in location if isinstance(part, str))}"

    rules = validate(Rules, read_mapping(path), place)
    if not (rules.benchmarks or rules.readings or rules.waive_floors or rules.peers):
        raise UserError(f"{path}: benchmarks is missing, and so is readings. It demands nothing.")
    for name in rules.readings:
        if name.lower() not in VARIABLES:
            hint = did_you_mean(name.lower(), VARIABLES)
            raise UserError(f'{path}: readings: "{name}" is not a reading of nodes, GPUs or adapters. {hint}')
    return rules


def plain_names(row: RowResult) -> tuple[str, str]:
    """A name without "@" stands for the row of every node class."""
    return row.name, row.name.partition("@")[0]


def names(pattern: str, row: RowResult) -> bool:
    return any(fnmatchcase(name, pattern) for name in plain_names(row))
