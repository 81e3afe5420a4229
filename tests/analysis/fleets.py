"""Kinds of fleet, healthy and faulty, each with the verdict that it must get. benchmarks/verdict.py runs them all."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.analysis.trial import BURN, COMPUTE, ROWS, SLOT, WINDOWS, Trial


@dataclass(frozen=True)
class Kind:
    title: str
    # pass: nothing fails. fail: the culprits fail. watch: they are at least watched. doubt: just watched.
    must: str
    make: Callable
    # The culprits: "gpu", "node", a share of the nodes counted from the first, "short" or "fleet".
    culprits: str | float = "gpu"
    # None for the usual fleet sizes.
    sizes: tuple | None = None
    # The percentage of runs that must be right. It is lower for a fault at the edge of the limit.
    goal: int = 95

    def is_right(self, trial, verdict):
        """A fault counts as found only if no healthy part fails beside it."""
        failed = verdict.at("fail")
        if self.must == "pass" or self.culprits == "fleet":
            return verdict.passed if self.must == "pass" else {it.part for it in failed} == {"fleet"}
        hosts = trial.hosts
        if isinstance(self.culprits, float):
            guilty = set(hosts[: round(self.culprits * len(hosts))])
        else:
            guilty = set(hosts[-trial.short :] if self.culprits == "short" else hosts[:1])
        named = verdict.failed_nodes | (verdict.watched_nodes if self.must != "fail" else set())
        stray = any(it.part == "fleet" or (self.culprits == "gpu" and it.device != SLOT) for it in failed)
        too_grave = self.must == "doubt" and failed
        return named >= guilty and verdict.failed_nodes <= guilty and not stray and not too_grave


def tight(rng, shape, noise=0.005):
    return {row.name: rng.normal(1, noise, shape) for row in ROWS}


def with_silicon(rng, silicon):
    """The same GPUs are the slower ones in every compute row."""
    speeds = tight(rng, silicon.shape, 0.003)
    return speeds | {row.name: speeds[row.name] * silicon for row in COMPUTE}


def skewed(rng, shape, span, tail="bounded"):
    """Most GPUs are near the best, and the worst is `span` under it."""
    loss = rng.beta(1.5, 5, shape) if tail == "bounded" else rng.gamma(2, 1, shape)
    return with_silicon(rng, 1 - span * (loss - loss.min()) / np.ptp(loss))


def spread(rng, shape, deviation):
    return with_silicon(rng, rng.normal(1, deviation, shape))


def capped(rng, shape):
    """As under a power cap, which the best cards do not feel."""
    return with_silicon(rng, 1.02 - 0.09 * rng.beta(1.5, 5, shape))


def slow_nodes(rng, shape, share, loss, noise=0.007):
    silicon = rng.normal(1, noise, shape)
    silicon[: round(share * shape[0])] *= 1 - loss
    return with_silicon(rng, silicon)


def unlike_nodes(rng, shape, spread):
    return with_silicon(rng, rng.normal(1, spread, (shape[0], 1)) * rng.normal(1, 0.005, shape))


def one(speeds, speed, rows=COMPUTE):
    for row in rows:
        speeds[row.name][0, SLOT] *= speed
    return Trial(speeds)


def stuttering(rng, share, times):
    shape = np.ones(WINDOWS)
    shape[rng.choice(WINDOWS, round(share * WINDOWS), replace=False)] = times
    return shape


def sagging(loss):
    return 1 / (1 - loss * np.linspace(0, 1, WINDOWS))


def _healthy(title, speeds, *args):
    return Kind(f"Healthy: {title}", "pass", lambda rng, shape: Trial(speeds(rng, shape, *args)))


def _slow(title, must, speed, rows=COMPUTE, speeds=tight, args=(), **more):
    return Kind(title, must, lambda rng, shape: one(speeds(rng, shape, *args), speed, rows), **more)


def _group(title, share, loss, noise):
    return Kind(title, "fail", lambda rng, shape: Trial(slow_nodes(rng, shape, share, loss, noise)), share)


def _sick(title, must, culprits="gpu", **fault):
    return Kind(title, must, lambda rng, shape: Trial(tight(rng, shape), **fault), culprits)


def _burning(title, shape_of):
    return Kind(title, "fail", lambda rng, shape: Trial(tight(rng, shape), burn=shape_of(rng)))


def _halved(rng, shape):
    return Trial({name: speeds / 2 for name, speeds in tight(rng, shape).items()})


def _scattered(rng, shape):
    return spread(rng, shape, 0.025)


_ALONE = ((1, 4), (1, 8))

KINDS = (
    _healthy("tight, 0.5% noise", tight),
    _healthy("1% spread", spread, 0.01),
    _healthy("2% spread", spread, 0.02),
    _healthy("skewed, 9% from best to worst", capped),
    _healthy("a quarter of the nodes 3.5% slower", slow_nodes, 0.25, 0.035, 0.01),
    _healthy("left-skewed, 8% from best to worst", skewed, 0.08),
    _healthy("a quarter of the nodes 3% slower", slow_nodes, 0.25, 0.03),
    _healthy("a quarter of the nodes 4% slower", slow_nodes, 0.25, 0.04),
    _healthy("a sixteenth of the nodes 4% slower", slow_nodes, 1 / 16, 0.04),
    _healthy("nodes that differ by 2%, each as a whole", unlike_nodes, 0.02),
    Kind(
        "Healthy: one node, spread 2.5%",
        "pass",
        lambda rng, shape: Trial(_scattered(rng, shape)),
        sizes=_ALONE,
    ),
    _sick("Healthy: four 4-GPU nodes among 8-GPU ones", "pass", short=4, short_gpus=4),
    _slow("One GPU 9% slow in every compute row", "fail", 0.91),
    _slow("One GPU 10% slow in every compute row, 1% noise", "fail", 0.90, args=(0.01,)),
    _slow(
        "One GPU 8% slow in every compute row, 1% spread", "fail", 0.92, speeds=spread, args=(0.01,), goal=70
    ),
    _slow("One GPU 20% slow, a quarter 2.5%", "fail", 0.80, speeds=slow_nodes, args=(0.25, 0.025, 0.01)),
    _slow("One GPU 12% slow in one row", "fail", 0.88, (BURN,)),
    _slow("One GPU 18% slow in the skewed fleet", "fail", 0.82, speeds=skewed, args=(0.08,)),
    _slow("One GPU 9% slow in one row", "doubt", 0.91, (BURN,), args=(0.003,)),
    _slow("One node alone, one GPU 15% slow", "watch", 0.85, speeds=_scattered, sizes=_ALONE),
    _group("A quarter of the nodes 15% slow, spread 2.5%", 0.25, 0.15, 0.025),
    _group("Half of the nodes 15% slow", 0.5, 0.15, 0.01),
    _group("Seven eighths of the nodes 15% slow", 0.875, 0.15, 0.01),
    Kind("Every GPU at half of its model's rate", "fail", _halved, "fleet"),
    Kind(
        "One GPU 1.5 times as fast, of an unknown model",
        "fail",
        lambda rng, shape: Trial(one(tight(rng, shape), 1.5).speeds, model="Null GPU"),
    ),
    _slow("One GPU over the vendor's peak", "fail", 1.2),
    _burning("3% of one GPU's windows take twice as long", lambda rng: stuttering(rng, 0.03, 2)),
    _burning("One GPU sags 8% over the burn", lambda rng: sagging(0.08)),
    _sick("One GPU throttles for heat", "fail", facts={"throttle_reasons": "power_cap,hw_thermal"}),
    _sick("Uncorrected ECC errors", "fail", facts={"ecc_uncorrected": 12}),
    _sick("PCIe x8", "fail", facts={"pcie_width": 8}),
    _sick("One InfiniBand port fewer", "fail", "node", node_facts={"infiniband_gbit_s": 600}),
    _sick("6% less memory", "fail", "node", node_facts={"memory_mib": 969000}),
    _sick("Another driver", "doubt", facts={"driver": "470.57.02"}),
    _sick("Another kernel", "doubt", "node", node_facts={"kernel": "5.4.0-42"}),
    _sick("Another governor", "doubt", "node", node_facts={"cpu_governor": "powersave"}),
    _sick("Two nodes with 7 GPUs", "fail", "short", short=2),
    _sick("A wrong answer, then a retry that passed", "fail", earlier="wrong answer: 3 of 64 entries."),
    _sick("A crash, then a retry that passed", "fail", earlier="CUDA error: unspecified launch failure"),
)
