"""What a site remembers of each run, so that it can rank them and tell their history."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hpcbench.results.model import Kind, Results, RowResult, RunInfo, caveats
from hpcbench.results.pooling import pool_rows


@dataclass
class Hardware:
    nodes: int = 0
    # By model: how many were measured.
    gpus: dict[str, int] = field(default_factory=dict)
    cpus: dict[str, int] = field(default_factory=dict)
    # The usual node's.
    facts: dict[str, float] = field(default_factory=dict)


@dataclass
class Digest:
    info: RunInfo
    rows: list[RowResult]
    hardware: Hardware
    # pass, fail or unfinished
    state: str
    headline: str
    hosts: list[str]
    suspects: list[str]
    # Where its pages lie in the site.
    folder: str = ""
    retest: bool = False

    @property
    def labels(self) -> list[str]:
        """A run with any is never ranked."""
        return caveats(self.rows) + ["retest"] * self.retest

    @cached_property
    def measured(self) -> dict[Kind, RowResult]:
        """What counts in rankings and history. A cached row measured memory, not the cluster's storage."""
        kinds: dict[Kind, list[RowResult]] = {}
        for row in self.rows:
            if row.measured and "cached" not in row.flags:
                kinds.setdefault(row.kind, []).append(row)
        return {kind: pool_rows(rows) for kind, rows in kinds.items()}


def hardware_of(results: Results) -> Hardware:
    planned = results.array("hosts", "n")
    cpus = Counter(filter(None, results.labels("hosts", "cpu_model")))
    hardware = Hardware(
        0 if planned is None else int(planned.any(axis=0).sum()), cpus=dict(cpus.most_common())
    )
    models = results.array("devices", "model")
    on_gpus = [at for at, row in enumerate(results.rows) if row.on_gpu]
    if models is not None and on_gpus:
        gpus = Counter(filter(None, models[on_gpus].max(axis=0).ravel().tolist()))
        hardware.gpus = dict(gpus.most_common())
    for group, name in (
        ("hosts", "cpus"),
        ("hosts", "memory_mib"),
        ("hosts", "infiniband_gbit_s"),
        ("devices", "device_memory_mib"),
        ("devices", "power_limit_w"),
    ):
        values = results.array(group, name)
        if values is not None and len(known := values[np.isfinite(values)]):
            hardware.facts[name] = float(np.median(known))
    return hardware


def mark_retests(runs: list[Digest]) -> None:
    """Of one cluster's runs, oldest first. A run of just the suspects does not speak for their cluster."""
    full: Digest | None = None
    for run in runs:
        suspects, hosts = set(full.suspects if full else ()), set(run.hosts)
        # A pair test needs two healthy partners.
        narrow = full is not None and len(hosts) < len(full.hosts) and len(hosts - suspects) <= 2
        run.retest = bool(suspects) and suspects <= hosts and narrow
        full = full if run.retest else run
