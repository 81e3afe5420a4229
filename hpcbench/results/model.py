"""One run's results in memory. A missing number is NaN, and missing text is empty."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan, nan
from typing import Any

import numpy as np
import xarray as xr

from hpcbench.records.outcomes import Outcome
from hpcbench.records.readings import CURVES, METRICS

FORMAT_VERSION = 1
CUBE = ("benchmark", "node", "device")
# A benchmark's name, fingerprint and device: what must agree for two figures to be pooled or compared.
Kind = tuple[str, str, str]

# A title, then the tags that belong to it. The first match wins.
CATEGORIES = {
    "Storage": {"storage"},
    "Network": {"network"},
    "Compute": {"flops"},
    "Memory": {"memory"},
    "Vision": {"vision"},
    "Language": {"nlp", "llm"},
}

# Each row states the unit of its own rates.
ROW_UNIT = "the benchmark's `unit`"
UNITS = {
    **METRICS,
    **{name: unit for columns in CURVES.values() for name, unit in columns.items()},
    **dict.fromkeys(("perf", "score", "rank_perf", "rate", "slowest", "fastest"), ROW_UNIT),
    **dict.fromkeys(("sem_pct", "std_pct", "interval_pct"), "%"),
    **dict.fromkeys(("n", "fail", "weight", "efficiency", "twin_ratio", "failure_rate", "outcomes"), "1"),
    **dict.fromkeys(("seconds", "warmup_s"), "s"),
    **dict.fromkeys(("memory_mib", "device_memory_mib"), "MiB"),
    "power_limit_w": "W",
    "infiniband_gbit_s": "Gbit/s",
}


@dataclass(kw_only=True)
class RunInfo:
    name: str
    run_id: str = ""
    cluster: str = ""
    created: str = ""
    launcher: str = ""
    suite: str = ""
    partition: str = ""
    # Versions. Where nodes disagree, all of them, the commonest first.
    hpcbench: str = ""
    slurm: str = ""
    python: str = ""
    kernel: str = ""
    torch: str = ""
    runtime: str = ""
    driver: str = ""


@dataclass(kw_only=True)
class RowResult:
    name: str
    # The suite's name for it, which the rows of a scaling curve or a mixed partition share.
    family: str = ""
    workload: str = ""
    plan: str = "per_gpu"
    unit: str = ""
    summary: str = ""
    tags: tuple[str, ...] = ()
    # As JSON, with the worker's changes.
    options: str = ""
    parameters: float = nan
    fingerprint: str = ""
    # The fingerprint without the number of ranks.
    work_fingerprint: str = ""
    # The GPU's model, or the CPU's.
    model: str = ""
    on_gpu: bool = False
    node_class: str = ""
    node_count: int = 1
    slots: int = 1
    pairs: bool = False
    twin: str = ""
    skipped: str = ""

    n: int = 0
    fail: int = 0
    perf: float = nan
    sem_pct: float = nan
    std_pct: float = nan
    # Half the width of perf's 95% interval.
    interval_pct: float = nan
    peak_memory_mib: float = nan
    score: float = nan
    weight: float = 0.0
    warmup_s: float = nan
    # Against the smallest size on its scaling curve, and against what its twin predicts.
    efficiency: float = nan
    twin_ratio: float = nan
    transport: str = ""
    interface: str = ""
    flags: tuple[str, ...] = ()
    # A Slurm host list.
    nodes: str = ""
    outcomes: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def measured(self) -> bool:
        return not isnan(self.perf)

    @property
    def kind(self) -> Kind:
        """Several rows can share one, since a model of GPU can be in several node classes."""
        return self.family, self.fingerprint, self.model

    @property
    def settings(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.options))
        except (ValueError, TypeError, RecursionError):
            return {}

    @property
    def ranks(self) -> int:
        return 1 if self.plan == "per_gpu" else self.node_count * self.slots

    @property
    def load(self) -> int:
        """The ranks that the rate should be in proportion to. A storage job's are those that it emulates."""
        return _emulated_ranks(self.settings, self.node_count) if self.workload == "storage" else self.ranks

    @property
    def grows_with_nodes(self) -> bool:
        """Bus bandwidth is defined to stay level, and a storage job may spread fixed ranks over more nodes."""
        if self.workload == "storage":
            return _emulated_ranks(self.settings, self.node_count + 1) > self.load == self.node_count
        return "busbw_gb_s" not in self.metrics

    @property
    def unfinished(self) -> int:
        return self.outcomes.get(Outcome.PENDING, 0) + self.outcomes.get(Outcome.RUNNING, 0)

    @property
    def complete(self) -> bool:
        return set(self.outcomes) <= {Outcome.OK, Outcome.SKIPPED}


def _emulated_ranks(settings: dict[str, Any], nodes: int) -> int:
    """As a storage job counts them. Stored options may be of any release, so none is taken for granted."""

    def option(*path: str) -> Any:
        value: Any = settings
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def count(*path: str) -> int:
        return value if isinstance(value := option(*path), int) and value > 0 else 0

    if option("find_max_ranks"):
        return count("max_ranks") or nodes
    tensor, pipeline, data = (count("model", "parallelism", key) for key in ("tensor", "pipeline", "data"))
    replica = (tensor or 1) * (pipeline or 1)
    replicas = data if option("checkpoint", "mode") != "subset" else 0
    return count("ranks") or (replicas or -(-nodes // replica)) * replica


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A task's processes on one node that share an outcome other than ok, and a message."""

    row: str
    host: str = ""
    # Comma-separated, and empty for a whole job.
    devices: str = ""
    count: int = 1
    outcome: str
    message: str = ""
    log: str = ""
    # It was stopped from outside, so the cause lies elsewhere.
    stopped: bool = False

    @property
    def device_numbers(self) -> tuple[int, ...]:
        return tuple(int(device) for device in self.devices.split(",") if device.isdecimal())


@dataclass
class Results:
    info: RunInfo
    rows: list[RowResult]
    problems: list[Problem] = field(default_factory=list)
    # By path: devices, devices/steps, hosts, jobs and curves/<name>.
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    # Folders, policy, environment and command-line options. An export has none.
    private: dict[str, Any] = field(default_factory=dict)
    # Changes whenever the records do.
    stamp: str = ""

    @cached_property
    def _arrays(self) -> dict[tuple[str, Hashable], np.ndarray]:
        """xarray would convert an index to an array at each use."""
        groups = self.groups.items()
        return {(path, name): it.values for path, group in groups for name, it in group.variables.items()}

    @cached_property
    def by_kind(self) -> dict[Kind, list[int]]:
        """The positions of the measured rows."""
        positions: dict[Kind, list[int]] = {}
        for position, row in enumerate(self.rows):
            if row.measured:
                positions.setdefault(row.kind, []).append(position)
        return positions

    def array(self, group: str, name: str) -> np.ndarray | None:
        return self._arrays.get((group, name))

    def labels(self, group: str, name: str) -> list[Any]:
        array = self.array(group, name)
        return [] if array is None else array.tolist()

    @property
    def hosts(self) -> list[str]:
        return self.labels("hosts", "node")

    def hosts_of(self, position: int) -> list[str]:
        planned, hosts = self.array("hosts", "n"), self.hosts
        return [] if planned is None else [hosts[i] for i in np.flatnonzero(planned[position])]

    @property
    def left_out(self) -> dict[str, str]:
        reasons = zip(self.hosts, self.labels("hosts", "left_out"), strict=False)
        return {host: reason for host, reason in reasons if reason}


def is_complete(rows: list[RowResult]) -> bool:
    """Every process that could run ended ok, and there was at least one."""
    return all(row.complete for row in rows) and any(row.measured for row in rows)


def caveats(rows: list[RowResult]) -> list[str]:
    """Why a run must not be ranked beside real ones."""
    flags = {flag for row in rows if row.outcomes for flag in row.flags}
    labels = {"tiny": "tiny", "cpu": "CPU rehearsal", "imported": "imported"}
    return [label for flag, label in labels.items() if flag in flags] + ["incomplete"] * (
        not is_complete(rows)
    )
