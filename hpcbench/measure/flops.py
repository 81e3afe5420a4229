"""Counts the operations of matrix products, convolutions and attention in one step.

torch's FlopCounterMode overcounts grouped convolutions, misses attention on the CPU, and its module hooks
fail on reversible layers and gradient penalties. Its formulas are sound apart from that, and used here.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

_aten = torch.ops.aten


def _convolution_backward(*args: Any, out_val: Any) -> int:
    gradient, image, weight, transposed, wanted = args[0], args[1], args[2], args[7], args[10]
    positions = prod((image if transposed else gradient).shape[2:])
    return int(2 * image.shape[0] * weight.numel() * positions * sum(wanted[:2]))


_FORMULAS = flop_registry | {
    _aten.convolution_backward: _convolution_backward,
    _aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[
        _aten._scaled_dot_product_flash_attention
    ],
    _aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        _aten._scaled_dot_product_flash_attention_backward
    ],
}


class _Counter(TorchDispatchMode):
    total: float | None = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if self.total is not None and (formula := _FORMULAS.get(func.overloadpacket)):
            try:
                self.total += formula(*args, **(kwargs or {}), out_val=output)
            except (AssertionError, TypeError, ValueError):
                # Shapes that the formula does not know. The step must go on, since other ranks wait for it.
                self.total = None
        return output


def count_flops(run: Callable[[], Any]) -> float | None:
    """None when there were none, or when some could not be counted."""
    with _Counter() as counter:
        run()
    return counter.total or None
