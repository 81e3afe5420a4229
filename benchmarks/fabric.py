"""How often a planted fault of the fabric is named exactly, on simulated fleets of 128 and 2,000 nodes."""

import tempfile
import time
from pathlib import Path

from benchmarks._harness import Goals
from hpcbench.analysis.judge.fabric import judge_fabric
from hpcbench.records.run_folder import Base
from tests.analysis.fabric.network import (
    ALL,
    FAULTS,
    Network,
    leaves_of,
    named,
    recorded_sweep,
    system_of,
    with_fault,
)

SEEDS = range(20)


def try_fleet(nodes: int, base: Base, goals: Goals) -> float:
    """Gives the CPU-seconds of one verdict."""
    leaves = leaves_of(nodes)
    recorded = recorded_sweep(base, system_of(*leaves), name=str(nodes))
    for fault in FAULTS:
        trials = ((seed, *with_fault(leaves, fault, seed)) for seed in SEEDS)
        exact = sum(
            named(judge_fabric(it.measure(recorded, seed)).findings) == planted
            for seed, it, planted in trials
        )
        goals.check(f"{nodes:,} nodes, {fault} at 70%: named exactly, of 20", exact, least=19)
    healthy = [Network.healthy(*leaves).measure(recorded, seed) for seed in SEEDS]
    began = time.process_time()
    verdicts = [judge_fabric(results).findings for results in healthy]
    seconds = (time.process_time() - began) / len(SEEDS)
    goals.check(f"{nodes:,} nodes, healthy: passes, of 20", sum(not named(it) for it in verdicts), least=20)
    goals.check(f"{nodes:,} nodes, healthy: no doubt either, of 20", sum(not it for it in verdicts), least=18)
    narrow = Network.healthy(*leaves).slow_uplinks(ALL, ALL, 1 / 2)
    verdicts = [judge_fabric(narrow.measure(recorded, seed)).findings for seed in SEEDS]
    right = sum(len(it) == 1 and not it[0].nodes and 1.9 < it[0].evidence[0].value < 2.1 for it in verdicts)
    goals.check(
        f"{nodes:,} nodes, oversubscribed 2 to 1: one finding with that ratio, of 20", right, least=19
    )
    return seconds


def main() -> None:
    goals = Goals()
    with tempfile.TemporaryDirectory() as folder:
        small, large = (try_fleet(nodes, Base(Path(folder)), goals) for nodes in (128, 2000))
    goals.check(
        "the fabric's verdict, CPU time at 2,000 nodes over 128", large / small, most=2000 / 128 * 1.5
    )
    goals.finish()


if __name__ == "__main__":
    main()
