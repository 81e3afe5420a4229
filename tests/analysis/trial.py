"""One simulated fleet, either as records on disk or, far more cheaply, as results in memory."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hpcbench.measure.steadiness import sag_pct
from hpcbench.records import events
from hpcbench.records.run_folder import Base
from hpcbench.results.from_records.gathering import gather
from hpcbench.results.from_records.steadiness import steadiness
from tests.inventories import write_inventories
from tests.simulation import A100, Bench, Fault, Fleet, in_class

# The acceptance suite's burn.
WINDOWS = 480
# The GPU that a trial's fault befalls: on the first node, so that there is one at every size.
SLOT = 2
_GATHERED = {}


def hardware_row(name, rate, workload, **options):
    unit, tag = ("TFLOP/s", "flops") if workload == "matmul" else ("GB/s", "memory")
    return Bench(name, rate, unit, (tag,), 0.0, workload=workload, row={"options": options})


BF16 = hardware_row("matmul-bf16", 280, "matmul", size=8192, precision="bf16")
BURN = hardware_row("burn", 270, "matmul", size=8192, precision="fp16", burn=True)
MEMORY = hardware_row("device-memory", 1750, "memory_copy", size=2**31, path="device")
COPY = hardware_row("host-to-device", 24, "memory_copy", size=2**30, path="host_to_device")
COMPUTE = (BF16, BURN)
ROWS = (*COMPUTE, MEMORY, COPY)


@dataclass
class Trial:
    # By row: each GPU's share of the row's usual rate, as (node, GPU).
    speeds: dict
    # These befall the first node alone. The burn's window times are multiples of the usual.
    burn: np.ndarray | None = None
    facts: dict = field(default_factory=dict)
    node_facts: dict = field(default_factory=dict)
    # The message of a failure in an attempt before this one.
    earlier: str = ""
    # The last `short` nodes have `short_gpus`.
    short: int = 0
    short_gpus: int = 7
    model: str = A100
    name: str = "run"

    @property
    def shape(self):
        return next(iter(self.speeds.values())).shape

    @property
    def hosts(self):
        return Fleet(nodes=self.shape[0]).hosts

    def write(self, base, inventory=False):
        """Without an inventory, the records hold only what the first release recorded."""
        (nodes, gpus), hosts = self.shape, self.hosts
        benches = [bench for bench in ROWS if bench.name in self.speeds]
        if self.short:
            classes = (gpus, hosts[: -self.short]), (self.short_gpus, hosts[-self.short :])
            benches = [in_class(it, f"a100x{n}", n, *own) for n, own in classes for it in benches]
        faults = [Fault(hosts[0], SLOT, facts=self.facts, node_facts=self.node_facts)]
        faults += [Fault(hosts[0], node_facts=self.node_facts)]
        fleet = _Recorded(self.name, nodes=nodes, gpus=gpus, benches=benches, faults=faults, model=self.model)
        fleet = replace(fleet, trial=self, noise=0.003)
        if self.earlier:
            broken = Fault(hosts[0], SLOT, benches[0].name, outcome="failed", message=self.earlier)
            run = fleet.write_again(replace(fleet, faults=[broken]).write(base))
        else:
            run = fleet.write(base)
        return write_inventories(run, fleet) if inventory else run

    def results(self, rng):
        """Tiles what `collect` makes of three nodes: the first, a sound one and a short one. Then sets the rates."""
        (nodes, gpus), hosts = self.shape, np.array(self.hosts, object)
        rows = tuple(bench for bench in ROWS if bench.name in self.speeds)
        ones = {bench.name: np.ones((3, gpus)) for bench in rows}
        pattern = _gathered(replace(self, speeds=ones, burn=None, short=min(self.short, 1), name="run"))
        taken = np.array([0] + [1] * (nodes - 1 - self.short) + [2] * self.short)
        groups = {path: _tiled(group, taken, hosts) for path, group in pattern.groups.items()}
        devices = groups["devices"]
        devices["uuid"].values[:] = hosts[:, None] + np.array([f"-{n}" for n in range(gpus)], object)
        for position, row in enumerate(pattern.rows):
            rate = next(bench.rate for bench in rows if bench.name == row.family)
            perf = devices["perf"].values[position]
            perf[:] = np.where(np.isnan(perf), np.nan, rate * self.speeds[row.family])
            if row.family == BURN.name:
                self._burn(devices, position, rng)
        earlier = [replace(problem, host=hosts[0]) for problem in pattern.earlier]
        return replace(
            pattern,
            info=replace(pattern.info, name=self.name, run_id=self.name),
            groups=groups,
            earlier=earlier,
        )

    def _burn(self, devices, position, rng):
        """Sound cards sag by about 1% as they warm, and one in twenty has a window or two that stall."""
        perf, sag, stalled = (devices[name].values[position] for name in ("perf", "sag_pct", "stall_pct"))
        sag[:] = perf * 0 + rng.gamma(4, 0.25, perf.shape)
        stalled[:] = perf * 0 + 100 * rng.poisson(0.05, perf.shape) / WINDOWS
        if self.burn is not None and np.isfinite(perf[0, SLOT]):
            seconds = 0.25 * self.burn * rng.normal(1, 0.003, WINDOWS)
            counted = steadiness(np.ones(WINDOWS), seconds, np.array([0]), np.array([WINDOWS]))
            sag[0, SLOT], stalled[0, SLOT] = sag_pct(seconds.tolist()), counted["stall_pct"][0]
            perf[0, SLOT] /= self.burn.mean()


def _tiled(group, taken, hosts):
    along = {name: it for name, it in group.variables.items() if "node" in it.dims}
    tiled = {name: (it.dims, it.values.take(taken, it.dims.index("node"))) for name, it in along.items()}
    return group.assign(**tiled | {"node": ("node", hosts)}) if along else group


def _gathered(trial):
    if (key := repr(trial)) not in _GATHERED:
        with tempfile.TemporaryDirectory() as folder:
            _GATHERED[key] = gather(trial.write(Base(Path(folder))))
    return _GATHERED[key]


@dataclass
class _Recorded(Fleet):
    trial: Trial | None = None

    def _process(self, bench, host, slot, fault, perf, extra):
        name, node = bench.name.partition("@")[0], self.hosts.index(host)
        perf = bench.rate * float(self.trial.speeds[name][node, slot])
        for event in super()._process(bench, host, slot, fault, perf, extra):
            if name == BURN.name and isinstance(event, events.Windows):
                shape = self.trial.burn if (node, slot) == (0, SLOT) and self.trial.burn is not None else 1
                seconds = 0.25 * shape * self._random.normal(1, 0.003, WINDOWS)
                yield events.Windows(items=[perf * 0.25] * WINDOWS, seconds=seconds.tolist())
            elif name == BURN.name and isinstance(event, events.Result):
                metrics = {"sag_pct": sag_pct(seconds.tolist())}
                yield replace(event, perf=perf * 0.25 / float(seconds.mean()), warmup=0, metrics=metrics)
            else:
                yield event
