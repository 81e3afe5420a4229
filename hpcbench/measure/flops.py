"""Counts the operations of matrix products, convolutions and attention in one step.

torch's FlopCounterMode overcounts grouped convolutions and causal attention, misses attention on the CPU, and
its module hooks fail on reversible layers and gradient penalties. Its formulas are sound apart from that, and
used here. They and the dispatch mode are torch's internals, so nothing touches them before it is asked to.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any

import torch

from hpcbench import console
from hpcbench.measure.device import Device
from hpcbench.measure.step import Step


class Uncountable(Exception):
    """This version of torch lacks what counting needs. The step was not run."""


def uncompiled() -> AbstractContextManager[Any]:
    """Compiled kernels hide their operations. Where dynamo was never imported, there are none."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def flops_of(step: Step, device: Device) -> float | None:
    """What the step states, or else what one more run of it shows. All ranks must call it."""
    if step.flops is not None:
        return step.flops
    try:
        with uncompiled():
            return count_flops(step.run, step.counts_recomputation)
    except (RuntimeError, Uncountable) as error:
        if device.position.world_size > 1 and isinstance(error, RuntimeError):
            # The other ranks are in the middle of the step.
            raise
        console.warn(f"tflops is left out, since the step's operations cannot be counted: {error}")
        return None


def count_flops(run: Callable[[], Any], recomputation: bool = True) -> float | None:
    """This rank's. None when there were none, or when some could not be counted."""
    try:
        from torch.utils._python_dispatch import TorchDispatchMode
        from torch.utils.flop_counter import flop_registry
    except ImportError as error:
        raise Uncountable(f"torch {torch.__version__} lacks what counts them ({error})") from None
    formulas = {getattr(operation, "__name__", ""): formula for operation, formula in flop_registry.items()}
    formulas["convolution_backward"] = _convolution_backward

    class Counter(TorchDispatchMode):
        total: float | None = 0

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kinds = {kind.__name__ for kind in types}
            if "DTensor" in kinds:
                # Its shape is that of all ranks' shards. The operation comes back here with this rank's.
                return NotImplemented
            output = func(*args, **(kwargs or {}))
            # DTensor tries each new operation on fake tensors, to learn the shape of its result.
            if self.total is not None and "FakeTensor" not in kinds:
                try:
                    if count := _count(formulas, func, args, kwargs or {}, output):
                        self.total += count if recomputation else count * _new_share(func)
                except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
                    # What the formulas do not know. The step must go on, since other ranks wait for it.
                    self.total = None
            return output

    with Counter() as counter:
        run()
    return counter.total or None


def _count(formulas: dict[str, Any], func: Any, args: Any, kwargs: dict[str, Any], output: Any) -> float:
    name = func.overloadpacket.__name__.replace("_for_cpu", "")
    if not (name.startswith("_scaled_dot_product_") and "attention" in name):
        return formulas[name](*args, **kwargs, out_val=output) if name in formulas else 0
    # Attention without a formula raises, since leaving it out would give a wrong total.
    whole = formulas[name](*args, **kwargs, out_val=output)
    given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
    # The kernels skip the masked half.
    halved = given.get("is_causal") and given["query"].shape[-2] == given["key"].shape[-2]
    return float(whole / 2 if halved else whole)


def _new_share(func: Any) -> float:
    """How much of the running operation the forward pass has not done already."""
    # The backward pass records no graph, except while it runs a part of the forward pass again.
    if torch.is_grad_enabled() and torch._C._current_graph_task_id() != -1:
        return 0
    # One of the five products of attention's backward pass gives the scores again.
    return 4 / 5 if "attention" in func.__name__ and "backward" in func.__name__ else 1


def _convolution_backward(*args: Any, out_val: Any) -> int:
    gradient, image, weight, transposed, wanted = args[0], args[1], args[2], args[7], args[10]
    positions = prod((image if transposed else gradient).shape[2:])
    return int(2 * image.shape[0] * weight.numel() * positions * sum(wanted[:2]))
