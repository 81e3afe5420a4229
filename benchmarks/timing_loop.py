"""A step timed by a worker reads within 1% of the same step in a bare loop."""

import tempfile
from pathlib import Path

import torch

from benchmarks._harness import Goals
from benchmarks._pairs import bare_rate, ratio_of, steady_this_process
from hpcbench.measure.device import Device
from hpcbench.measure.settings import Measure
from hpcbench.measure.step import Step
from hpcbench.records.assignment import Assignment, Channel
from hpcbench.records.events import read_lines
from hpcbench.records.manifest import Row
from hpcbench.worker import timed
from hpcbench.workloads.definition import Definition, Options


def step_lasting(seconds: float) -> Step:
    """Small products, which stay in the cache and so suffer least from the machine's other work."""
    a, b = (Device().randn(128, 128) for _ in range(2))
    out = torch.empty_like(a)
    fastest = max(bare_rate(lambda: torch.mm(a, b, out=out), 100) for _ in range(20))
    products = range(max(1, round(seconds * fastest)))

    def run() -> torch.Tensor:
        for _ in products:
            torch.mm(a, b, out=out)
        return out[0, 0]

    return Step(run=run, items=1, flops=0)


def compare(seconds: float, window: float, pairs: int, folder: Path) -> float:
    step = step_lasting(seconds)
    definition = Definition(options=Options, unit="steps/s", build=lambda options, device: step)
    measure = Measure(window=window, observations=2, warmup=0).model_dump()
    row = Row(name="step", benchmark="step", workload="", plan="per_gpu", unit="steps/s", measure=measure)
    assignment = Assignment(row=row, scratch=folder, artifacts=folder, data_dir=folder, folder=folder)
    channel = Channel(folder, 0)

    def reported() -> float:
        channel.path.unlink(missing_ok=True)
        timed.run(definition, Options(), assignment, channel)
        return float(list(read_lines(channel.path))[-1]["perf"])

    def bare() -> float:
        steps = round(window / seconds)
        bare_rate(step.run, steps)
        return bare_rate(step.run, 2 * steps)

    return ratio_of(reported, bare, pairs)


def main() -> None:
    torch.set_num_threads(1)
    steady_this_process()
    goals = Goals()
    with tempfile.TemporaryDirectory() as folder:
        # Windows a tenth of the usual length make the edges cost ten times as much, and allow more pairs.
        for seconds, window, pairs in ((0.001, 0.01, 400), (0.1, 0.1, 100)):
            ratio = compare(seconds, window, pairs, Path(folder))
            goals.check(
                f"hpcbench's rate / a bare loop's, {seconds * 1000:g} ms step", ratio, least=0.99, most=1.01
            )
    goals.finish()


if __name__ == "__main__":
    main()
