from typing import Literal, Self

from pydantic import model_validator

from hpcbench.inputs.strict import Count
from hpcbench.workloads.common.hf_options import TransformersOptions, model_files, parameters
from hpcbench.workloads.common.options import changed
from hpcbench.workloads.definition import Definition, Needs, Place, Reading


class GenerationOptions(TransformersOptions):
    model: str = "llama-2-7b"
    batch_size: Count = 1
    # The weights are held in it.
    precision: Literal["fp32", "tf32", "fp16", "bf16"] = "fp16"
    prompt_tokens: Count = 144
    new_tokens: Count = 256

    @property
    def suits_a_graph(self) -> bool:
        return self.model == "llama-2-7b" and not (self.compile or self.attention == "eager")

    @model_validator(mode="after")
    def _is_run_as_written(self) -> Self:
        if self.graph is True and (self.compile or self.attention == "eager"):
            raise ValueError("its graphs always run SDPA, without `compile`. Set `graph: false`")
        return self


def _needs(options: GenerationOptions, place: Place) -> Needs:
    peak = None
    if preset := options.preset:
        tokens = options.batch_size * (options.prompt_tokens + options.new_tokens)
        values = preset.parameters + tokens * preset.cached_per_token
        peak = values * (2 if options.precision.endswith("16") else 4) >> 20
    return Needs(cpus=2, memory_mib=32768 if options.pretrained else 12288, gpu_memory_mib=peak)


definition = Definition(
    options=GenerationOptions,
    unit="tokens/s",
    build="hpcbench.workloads.builtin.generation.step:build",
    summary="Generates text with a causal language model. Only new tokens count.",
    plans=("per_gpu",),
    tiny=lambda o: changed(o, batch_size=min(o.batch_size, 2), prompt_tokens=8, new_tokens=4, miniature=True),
    needs=_needs,
    data=model_files,
    parameters=parameters,
    readings=(Reading("time_to_first_token_s", "time to first token", "s", worse="higher"),),
)
