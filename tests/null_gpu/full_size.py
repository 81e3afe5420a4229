"""Builds and steps every GPU row of the built-in suites, at full size, on the null GPU.

    python -m tests.null_gpu count=8 python -m tests.null_gpu.full_size [ROW]... [ROW.options.KEY=VALUE]...

It prints a line of JSON for each row. One process serves them all, since importing the libraries costs more than
most rows do. It is the first rank of nodes with 8 GPUs, and the other ranks are torch's fake process group.
"""

import gc
import json
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from hpcbench.measure.settings import Measure
from hpcbench.suite.loading import load_suite
from hpcbench.workloads.definition import Place

GPUS_PER_NODE = 8
SUITES = Path(__file__).parents[2] / "suites"
_LAUNCHES_OF_A_LONG_STEP = 50_000
# It waits for its own timers in these, and then in one step of a hundred.
_STEPS_THAT_DDP_TIMES = 10


def gpu_rows(settings=()):
    """By name, each row that is one step on a GPU. Rows that do the same work come once."""
    rows = {}
    for suite in sorted(SUITES.glob("*.yaml")):
        names = {benchmark.name for benchmark in load_suite(suite.stem)}
        for benchmark in load_suite(suite.stem, settings=[s for s in settings if s.split(".")[0] in names]):
            place = place_of(benchmark, Path())
            if benchmark.definition.build and not benchmark.entry.tiny:
                work = (benchmark.entry.workload, benchmark.options.model_dump_json(), place.ranks)
                if benchmark.definition.needs(benchmark.options, place).gpu != "none":
                    rows.setdefault(work, (f"{suite.stem}/{benchmark.name}", benchmark))
    return dict(rows.values())


def place_of(benchmark, folder):
    counts = [count for count in benchmark.node_counts if isinstance(count, int)]
    nodes = max(counts, default=2) if benchmark.plan == "multinode" else 1
    return Place(benchmark.name, folder, folder, nodes, GPUS_PER_NODE, plan=benchmark.plan)


def observe(benchmark, folder):
    import torch

    from hpcbench.measure.device import Gpu, Position
    from hpcbench.measure.step import Timing
    from hpcbench.records.events import Result
    from hpcbench.worker.group import stand_in_group
    from hpcbench.worker.timed import step_of

    place = place_of(benchmark, folder)
    device = Gpu(0, Position(0, place.ranks, place.nodes, GPUS_PER_NODE))
    device.reset_peak_memory()
    with stand_in_group(device):
        step = step_of(benchmark.definition, benchmark.options, device, _data(benchmark, place))
        built = torch.cuda.max_memory_allocated()
        # As the timing loop does, which forgets what building took.
        step.run()
        device.reset_peak_memory()
        counts = _steady_counts(step, device)
        # A workload that measures again as it concludes forgets the peak.
        peak, reserved = max(built, torch.cuda.max_memory_allocated()), torch.cuda.max_memory_reserved()
        step.conclude(Timing(Result(perf=step.items, seconds=1.0), [1.0], [1.0], 1))
    return counts | {
        "peak_mib": max(peak, torch.cuda.max_memory_allocated()) >> 20,
        "reserved_mib": reserved >> 20,
        "stated_mib": benchmark.definition.needs(benchmark.options, place).gpu_memory_mib,
    }


def _steady_counts(step, device):
    from null_cuda import counts_during

    for number in range(1, _STEPS_THAT_DDP_TIMES + 3):
        counts = counts_during(step.run)
        device.synchronize()
        step.after_window(1.0)
        # The optimizer's state appears in the first step. A long step is a generated answer, which has none.
        if not counts["syncs"] and (number > 1 or counts["launches"] > _LAUNCHES_OF_A_LONG_STEP):
            break
    return counts


def _data(benchmark, place):
    options = benchmark.options
    if hasattr(options, "generated_images"):
        # The number of files does not reach the GPU.
        options = options.model_copy(update={"generated_images": 16})
    if data := benchmark.definition.data(options, place):
        data.generate(lambda count: None, 1)
    return data


@contextmanager
def _shortcuts():
    """Leaves out what would take most of the time: filling the host's tensors, and timing curves."""
    import torch

    def unless_large(fill):
        return lambda tensor, *args, **more: tensor if tensor.numel() > 4096 else fill(tensor, *args, **more)

    fills = {name: unless_large(getattr(torch.Tensor, name)) for name in ("uniform_", "normal_", "random_")}
    with (
        mock.patch.multiple(torch.Tensor, **fills),
        mock.patch("torch.nn.init._no_grad_trunc_normal_", lambda tensor, *args, **more: tensor),
        mock.patch(
            "hpcbench.workloads.builtin.collective.step._CURVE_POINT", Measure(window=1e-4, observations=1)
        ),
        mock.patch("hpcbench.workloads.builtin.serving.step.poisson_arrivals", lambda *asked: [0.0, 0.0]),
    ):
        yield


def main(*words):
    import torch

    names = [word for word in words if "=" not in word]
    with TemporaryDirectory() as folder, _shortcuts():
        for name, benchmark in gpu_rows([word for word in words if "=" in word]).items():
            if names and benchmark.name not in names:
                continue
            began = time.process_time()
            try:
                seen = observe(benchmark, Path(folder))
            except Exception:  # noqa: BLE001 - it is that row's result
                seen = {"error": traceback.format_exc()}
            gc.collect()
            torch._C._cuda_clearCublasWorkspaces()
            print(
                json.dumps({"row": name, "cpu_s": round(time.process_time() - began, 1)} | seen), flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
