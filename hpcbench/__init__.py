"""Benchmark an ML cluster under Slurm, and name the faulty GPU, adapter or switch."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"


if TYPE_CHECKING:
    from hpcbench.analysis.finding import Evidence, Finding
    from hpcbench.api import check, run, submit
    from hpcbench.errors import BenchmarkFailed, Unsupported, UserError
    from hpcbench.measure.device import Device
    from hpcbench.measure.step import Step, Timing
    from hpcbench.one_model.benchmark import benchmark
    from hpcbench.operations.check import Checked
    from hpcbench.operations.launching import Run
    from hpcbench.records.assignment import Assignment, Channel
    from hpcbench.records.events import Result
    from hpcbench.records.readings.reading import Curve, Reading
    from hpcbench.results.loading import load
    from hpcbench.workloads.definition import (
        Data,
        Definition,
        GraphOptions,
        Later,
        Needs,
        Options,
        Place,
        Scaling,
    )

# Resolved on first use: `benchmark` and `Device` bring torch, and the operations bring xarray.
_PUBLIC = {
    "analysis.finding": ("Evidence", "Finding"),
    "api": ("check", "run", "submit"),
    "errors": ("BenchmarkFailed", "Unsupported", "UserError"),
    "measure.device": ("Device",),
    "measure.step": ("Step", "Timing"),
    "one_model.benchmark": ("benchmark",),
    "operations.check": ("Checked",),
    "operations.launching": ("Run",),
    "records.assignment": ("Assignment", "Channel"),
    "records.events": ("Result",),
    "records.readings.reading": ("Curve", "Reading"),
    "results.loading": ("load",),
    "workloads.definition": (
        "Data",
        "Definition",
        "GraphOptions",
        "Later",
        "Needs",
        "Options",
        "Place",
        "Scaling",
    ),
}
__all__ = [
    "Assignment", "BenchmarkFailed", "Channel", "Checked", "Curve", "Data", "Definition", "Device",
    "Evidence", "Finding", "GraphOptions", "Later", "Needs", "Options", "Place", "Reading", "Result", "Run",
    "Scaling", "Step", "Timing", "Unsupported", "UserError", "benchmark", "check", "load", "run", "submit",
]  # fmt: skip


def __getattr__(name: str) -> object:
    for module, names in _PUBLIC.items():
        if name in names:
            return getattr(import_module(f"hpcbench.{module}"), name)
    raise AttributeError(f"module 'hpcbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
