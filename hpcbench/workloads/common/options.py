"""What the definitions of model workloads share."""

from typing import Any, Literal, TypeVar

from hpcbench.inputs.strict import Count
from hpcbench.workloads.definition import GraphOptions, Options

Precision = Literal["fp32", "tf32", "fp16", "tf32-fp16", "bf16"]
Optimizer = Literal["sgd", "momentum", "adam", "adamw"]
Operation = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_receive"]
Opts = TypeVar("Opts", bound=Options)


class ModelOptions(GraphOptions):
    # For each GPU.
    batch_size: Count
    precision: Precision = "tf32-fp16"
    compile: bool = False


def changed(options: Opts, **values: Any) -> Opts:
    return options.model_copy(update=values)
