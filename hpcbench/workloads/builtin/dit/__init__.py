from typing import Annotated, Self

from pydantic import Field, model_validator

from hpcbench.inputs.strict import Count
from hpcbench.workloads.common.gpu_memory import TRAINING_SLACK, SampleMib, training_mib
from hpcbench.workloads.common.options import ModelOptions, Precision, changed
from hpcbench.workloads.definition import Definition, Needs, Place

# A latent has 4 channels for each 8 x 8 pixels, and a token is 2 x 2 of it.
CHANNELS, PIXELS, PATCH = 4, 8, 2
CLASSES, FREQUENCIES = 1000, 256
# What a layer keeps of each value of a token, for the backward pass.
_KEPT_BYTES = SampleMib(autocast=48, fp32=80)


class DitOptions(ModelOptions):
    batch_size: Count = 16
    precision: Precision = "bf16"
    # In pixels.
    image_size: Annotated[int, Field(ge=PIXELS * PATCH, multiple_of=PIXELS * PATCH)] = 512
    width: Annotated[int, Field(ge=4, multiple_of=4)] = 1152
    layers: Count = 28
    heads: Count = 16

    @property
    def tokens(self) -> int:
        return (self.image_size // (PIXELS * PATCH)) ** 2

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"a width of {self.width} cannot be divided among {self.heads} heads")
        return self


def _parameters(options: DitOptions) -> int:
    width, patch = options.width, CHANNELS * PATCH**2
    inputs = (patch + 1) * width + (FREQUENCIES + width + 2) * width + CLASSES * width
    output = 2 * width * (width + 1) + patch * (width + 1)
    return inputs + options.layers * width * (18 * width + 15) + output


def _needs(options: DitOptions, place: Place) -> Needs:
    sample = _KEPT_BYTES.times(options.tokens * options.width * options.layers / 2**20)
    wanted, least = (
        training_mib(each, place, _parameters(options), sample)
        for each in (options, changed(options, batch_size=1))
    )
    return Needs(cpus=2, gpu_memory_mib=wanted, least_gpu_memory_mib=least, gpu_memory_slack=TRAINING_SLACK)


definition = Definition(
    options=DitOptions,
    unit="images/s",
    build="hpcbench.workloads.builtin.dit.step:build",
    summary="Trains a diffusion transformer on random latents.",
    tiny=lambda o: changed(o, batch_size=min(o.batch_size, 2), image_size=64, width=32, layers=2, heads=2),
    needs=_needs,
    parameters=_parameters,
)
