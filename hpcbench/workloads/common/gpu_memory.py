"""What torch's allocator peaks at, so that `submit` can warn of a card that is too small.

The figures of each model were read from the allocator, on the null GPU and on an H100, and tests/null_gpu holds them
to both. They leave out the CUDA context and NCCL's buffers.
"""

from typing import NamedTuple

from hpcbench.workloads.common.options import ModelOptions, Operation, Optimizer
from hpcbench.workloads.definition import Place

# The values that an optimizer keeps for each weight.
OPTIMIZER_STATES = {"sgd": 0, "momentum": 1, "adam": 2, "adamw": 2}
# FSDP holds a few layers whole at a time. This is their share of the weights, for the OPT models.
_GATHERED_SHARE = 0.15


# Training frees blocks of many sizes, so the allocator holds about an eighth more than the tensors take.
TRAINING_SLACK = 1.12


def reserved_mib(tensors_mib: float) -> int:
    return int(TRAINING_SLACK * tensors_mib)


class SampleMib(NamedTuple):
    """What one sample keeps for the backward pass."""

    autocast: float
    fp32: float

    def times(self, factor: float) -> "SampleMib":
        return SampleMib(self.autocast * factor, self.fp32 * factor)


def training_mib(
    options: ModelOptions,
    place: Place,
    parameters: int,
    sample: SampleMib,
    optimizer: Optimizer = "adam",
    sharded: bool = False,
) -> int:
    autocast = options.precision not in ("fp32", "tf32")
    weights = gradients = parameters * 4 / 2**20
    resident = weights * (1 + OPTIMIZER_STATES[optimizer])
    activations = options.batch_size * (sample.autocast if autocast else sample.fp32)
    casts = weights / 2 if autocast else 0
    if place.ranks == 1:
        # Gradients appear as activations go.
        return reserved_mib(resident + max(gradients, casts + activations))
    if sharded:
        gathered = _GATHERED_SHARE * (casts or weights)
        return reserved_mib(resident / place.ranks + gathered + max(gradients / place.ranks, activations))
    # DDP keeps its buckets of gradients throughout.
    return reserved_mib(resident + gradients + casts + activations)


def exchange_mib(operation: Operation, size: int, ranks: int) -> int:
    """A collective's buffers, and what making and checking their contents takes."""
    piece = size / ranks
    sent = {"all_reduce": 0, "all_gather": piece}.get(operation, size)
    received = piece if operation == "reduce_scatter" else size
    checking = sent + 3 * received + max(received / 4, piece)
    return int(max(checking, 2 * sent + piece)) >> 20
