from typing import Annotated

from pydantic import Field

from hpcbench.inputs.strict import Count
from hpcbench.records.readings.reading import UnlikePeers
from hpcbench.workloads.common.gpu_memory import reserved_mib
from hpcbench.workloads.common.options import changed
from hpcbench.workloads.definition import Definition, Needs, Options, Place, Reading

HEADS = 16

STEP_HASH = Reading(
    "step_hash",
    "hash of the training step",
    type="text",
    rules=(
        UnlikePeers(
            action="It computes wrongly without saying so. Take it out of use, and have it replaced."
        ),
    ),
)


# It has no `batch_size`, since a GPU whose batch --auto-batch had changed would be left out of the vote.
class HashedStepOptions(Options):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    sequences: Count = 16
    sequence_length: Count = 512
    width: Annotated[int, Field(ge=HEADS, multiple_of=HEADS)] = 2048
    layers: Count = 4


def _parameters(options: HashedStepOptions) -> int:
    return options.layers * (12 * options.width**2 + 13 * options.width)


def _needs(options: HashedStepOptions, place: Place) -> Needs:
    tokens = options.sequences * options.sequence_length
    layer = tokens * (36 * options.width + 6 * HEADS * options.sequence_length)
    # The weights, the copy that each step starts from, and their fp16 casts. Going back takes half a layer more.
    peak = 10 * _parameters(options) + options.layers * layer + layer // 2
    return Needs(cpus=2, memory_mib=6144, gpu_memory_mib=reserved_mib(peak / 2**20))


definition = Definition(
    options=HashedStepOptions,
    unit="steps/s",
    build="hpcbench.workloads.builtin.hashed_step.step:build",
    summary="Repeats one seeded training step on a hot GPU, and hashes it, so that like GPUs can be compared.",
    plans=("per_gpu",),
    tiny=lambda options: changed(options, sequences=1, sequence_length=8, width=32, layers=1),
    needs=_needs,
    parameters=_parameters,
    readings=(STEP_HASH,),
)
