from math import log2

from hpcbench.inputs.strict import Count
from hpcbench.workloads.common.gpu_memory import SampleMib, training_mib
from hpcbench.workloads.common.options import ModelOptions, Precision, changed
from hpcbench.workloads.definition import Definition, Needs, Place


class RwkvOptions(ModelOptions):
    batch_size: Count = 16
    precision: Precision = "tf32"
    sequence_length: Count = 128
    width: Count = 768
    layers: Count = 12
    vocabulary: Count = 13

    @property
    def suits_a_graph(self) -> bool:
        return not self.compile


def _parameters(options: RwkvOptions) -> int:
    width = options.width
    return options.layers * (13 * width**2 + 11 * width) + (2 * options.vocabulary + 4) * width


def _needs(options: RwkvOptions, place: Place) -> Needs:
    values = options.sequence_length * options.width * options.layers
    # The scan keeps five fp32 tensors for each doubling of the length.
    scan = 20 * log2(options.sequence_length)
    sample = SampleMib(96 + scan, 110 + scan).times(values / 2**20)
    return Needs(cpus=2, gpu_memory_mib=training_mib(options, place, _parameters(options), sample))


definition = Definition(
    options=RwkvOptions,
    unit="sequences/s",
    build="hpcbench.workloads.builtin.rwkv.step:build",
    summary="Trains RWKV-4, a recurrent language model.",
    tiny=lambda o: changed(o, batch_size=min(o.batch_size, 2), sequence_length=16, width=32, layers=2),
    needs=_needs,
    parameters=_parameters,
)
