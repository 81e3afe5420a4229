"""A step as a CUDA graph. Its kernels are recorded once and replayed by one launch, so the host sets no rate."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hpcbench.errors import UserError
from hpcbench.measure.device import Device
from hpcbench.measure.flops import flops_of, uncompiled
from hpcbench.measure.step import Step

# DDP waits for its own timers in its first ten steps.
_STEPS_BEFORE_CAPTURE_UNDER_DDP = 11


class NotCapturable(UserError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the step cannot be captured as a CUDA graph: {cause.rstrip('.')}. "
            "Set options.graph to false to launch its kernels from Python."
        )


def as_graph(build: Callable[[], Step], device: Device) -> Step:
    """A CPU has no graphs, and gets the step as it is."""
    if not device.is_gpu:
        return build()
    # Autograd ties each weight to the stream that it first meets, and the default one cannot be captured.
    with device.own_stream(), _optimizers_capturable():
        step = build()
        if step.replays_itself:
            return step
        for _ in range(_STEPS_BEFORE_CAPTURE_UNDER_DDP if device.position.world_size > 1 else 1):
            step.run()
        # A replay hides its operations.
        flops = flops_of(step, device)
        with uncompiled(), _HostWork() as on_host:
            step.run()
        if on_host.operations:
            raise NotCapturable(f"its {on_host.operations[0]} uses a tensor on the host")
        return replace(step, run=captured(step.run, device), flops=flops or 0)


def captured(run: Callable[[], Any], device: Device, pool: Any = None) -> Callable[[], Any]:
    """Each call replays `run`, and returns the tensors that it returned, filled anew."""
    # Libraries make their plans and workspaces in a first run, which they cannot while being captured.
    run()
    graph = torch.cuda.CUDAGraph()
    # Every version of torch moves its default generator on with each replay.
    own, device.generator = device.generator, None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "The CUDA Graph is empty")
            # Other threads, such as NCCL's watchdog, go on calling CUDA.
            with torch.cuda.graph(graph, pool, torch.cuda.current_stream(), "thread_local"):
                returned = run()
    except (RuntimeError, UserWarning) as error:
        # Ending a broken capture fails too, and names no cause.
        cause = error.__context__ or error
        if isinstance(cause, torch.OutOfMemoryError):
            raise cause from None
        raise NotCapturable(str(cause).partition("\n")[0]) from error
    finally:
        device.generator = own

    def replay() -> Any:
        graph.replay()
        return returned

    # The graph holds the addresses of the weights and inputs, and only `run` keeps them from being freed.
    replay.__dict__["run"] = run
    return replay


@contextmanager
def _optimizers_capturable() -> Iterator[None]:
    """Adam and its kin then count their steps on the device."""

    def allow_capture(optimizer: Any, *arguments: Any) -> None:
        for group in optimizer.param_groups:
            if "capturable" in group:
                group["capturable"] = True

    with warnings.catch_warnings(), register_optimizer_step_pre_hook(allow_capture):
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        yield


class _HostWork(TorchDispatchMode):
    """A replay would leave such work out without a word, and the rate would be too high."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        tensors = (each for each in tree_leaves((args, kwargs, output)) if isinstance(each, torch.Tensor))
        if not func.is_view and any(tensor.is_cpu and tensor.numel() > 1 for tensor in tensors):
            self.operations.append(func.name())
        return output
