from typing import Annotated, Literal

from pydantic import Field

from hpcbench.inputs.strict import Count
from hpcbench.workloads.common.gpu_memory import reserved_mib
from hpcbench.workloads.common.options import changed
from hpcbench.workloads.definition import Definition, GraphOptions, Needs


# It has no `compile`, since torch.compile cannot differentiate twice, as the gradient penalty does.
class StarganOptions(GraphOptions):
    batch_size: Count = 16
    precision: Literal["fp32", "tf32"] = "tf32"
    image_size: Annotated[int, Field(ge=64, multiple_of=64)] = 512
    width: Count = 64

    @property
    def is_full_size(self) -> bool:
        return (self.image_size, self.width) == (512, 64)


definition = Definition(
    options=StarganOptions,
    unit="images/s",
    build="hpcbench.workloads.builtin.stargan.step:build",
    summary="Trains StarGAN: five updates of the critic, then one of the generator.",
    plans=("per_gpu",),
    tiny=lambda options: changed(options, batch_size=1, image_size=64, width=2),
    needs=lambda o, place: Needs(
        cpus=2, gpu_memory_mib=reserved_mib(660 + 1810 * o.batch_size) if o.is_full_size else None
    ),
    parameters=lambda options: 53_806_976 if options.is_full_size else None,
)
