from typing import Annotated

from pydantic import Field

from hpcbench.inputs.strict import Bytes
from hpcbench.workloads.common.options import changed
from hpcbench.workloads.definition import Definition, Needs, Options, Reading


class MemoryTestOptions(Options):
    # How much of the GPU's free memory to fill.
    share: Annotated[float, Field(gt=0, le=1)] = 0.9
    # The most to fill. On a CPU it is 1 GiB unless given.
    limit: Annotated[Bytes, Field(ge=1)] | None = None
    # The side of the fp16 products. The memory is taken in blocks that hold one each.
    size: Annotated[int, Field(ge=2, multiple_of=2)] = 8192


definition = Definition(
    options=MemoryTestOptions,
    unit="GB/s",
    build="hpcbench.workloads.builtin.memory_test.step:build",
    summary="Fills the GPU's memory with patterns, a part of it with products, and verifies every bit.",
    version=2,
    plans=("per_gpu",),
    tiny=lambda options: changed(
        options, size=min(options.size, 64), limit=min(options.limit or 2**16, 2**16)
    ),
    # It takes what there is, so no card is too small.
    needs=lambda options, place: Needs(cpus=2, memory_mib=6144),
    readings=(Reading("memory_tested_mib", "memory tested", "MiB", worse="lower", ordinary_share=0.02),),
)
