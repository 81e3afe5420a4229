"""The words that ship with hpcbench. They say nothing about a site, so any export may hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hpcbench.files import packaged
from hpcbench.inputs.yaml_text import read_mapping
from hpcbench.records.readings import READINGS, Curve, Reading
from hpcbench.results import format_1
from hpcbench.results.model import CATEGORIES
from hpcbench.workloads import registry

_ITEMS = ("TFLOP", "GB", "images", "triples", "clips", "sequences", "tokens", "samples", "items", "B", "Gbit")
# What a matrix commonly says.
_OF_CELLS = (
    *("num_machines", "all", "unset", "true", "false", "cell", "OMP_NUM_THREADS", "NCCL_ALGO", "NCCL_PROTO"),
    *("Ring", "Tree", "NVLS", "NVLSTree", "CollnetDirect", "CollnetChain", "PAT", "Simple", "LL", "LL128"),
)
_UNITS = ("%", "s", "ms", "us", "ns", "B", "MiB", "GiB", "GB", "W", "J", "MHz", "degC")


@dataclass(frozen=True)
class Workload:
    """What a built-in workload says of itself, whatever its options."""

    summary: str = ""
    # Its options' names, choices and defaults.
    words: frozenset[str] = frozenset()
    readings: tuple[Reading, ...] = tuple(format_1.READINGS.values())
    curves: tuple[Curve, ...] = tuple(format_1.CURVES.values())


@cache
def shipped_words() -> frozenset[str]:
    """The suites, their benchmarks' names, tags, descriptions and options, the categories, and common units."""
    files = list(packaged("suites").glob("*.yaml"))
    words = {text for file in files for text in (file.stem, *_texts_in(read_mapping(file)))}
    units = (*_UNITS, *(f"{item}/s" for item in _ITEMS))
    # An account may be called "default" or "none".
    healthy = {it for one in READINGS.values() for rule in one.rules for it in getattr(rule, "healthy", ())}
    return frozenset(
        words.union(units, healthy, _OF_CELLS, ["", "rl", "cpu", "gpu", "unknown"], *CATEGORIES.values())
    )


@cache
def built_in(workload: str) -> Workload | None:
    if workload not in registry.builtin_names():
        return None
    definition = registry.find(workload, Path())
    # What is worked out from the options is the user's, as a command's readings are.
    readings = () if callable(definition.readings) else definition.readings
    curves = () if callable(definition.curves) else definition.curves
    words = frozenset(_texts_in(definition.options.model_json_schema()))
    return Workload(definition.summary, words, readings + Workload.readings, curves + Workload.curves)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts_in(inner)
