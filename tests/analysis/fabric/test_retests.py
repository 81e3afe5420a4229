"""A retest has other rows than its sweep, and a few borrowed nodes."""

from dataclasses import replace

from hpcbench.analysis.judge.health.gpu_counts import short_of_gpus
from tests.analysis.fabric.network import recorded_sweep, system_of


def test_a_row_with_one_process_a_node_does_not_mean_one_gpu(base):
    system = system_of(*[32] * 8)
    sweep = recorded_sweep(base, system)
    sweep.rows[:] = [replace(row, plan="per_gpu", slots=8) for row in sweep.rows]
    retest = recorded_sweep(base, system, name="retest", nodelist=("n0001",))
    assert {row.slots for row in retest.rows} == {1} and not list(short_of_gpus(retest, sweep, set()))
