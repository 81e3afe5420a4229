from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hpcbench.inputs.strict import Count
from hpcbench.workloads.common.decoders import cache_tokens
from hpcbench.workloads.common.hf_options import TransformersOptions, model_files, parameters
from hpcbench.workloads.common.options import changed
from hpcbench.workloads.definition import Curve, Definition, Later, Needs, Place, Reading

# A tail rests on a few requests, so healthy GPUs differ widely in it.
_LATENCIES = (
    Reading("ttft_p50_s", "time to first token, median", "s", worse="higher", ordinary_share=0.25),
    Reading("ttft_p99_s", "time to first token, 99th percentile", "s", worse="higher", ordinary_share=1),
    Reading("tpot_p50_s", "time per output token, median", "s", worse="higher", ordinary_share=0.1),
    Reading("tpot_p99_s", "time per output token, 99th percentile", "s", worse="higher", ordinary_share=0.25),
)
_ARRIVALS = Reading("requests_per_s", "requests offered", "1/s")


class ServingOptions(TransformersOptions):
    model: str = "llama-3.1-8b"
    graph: Later[bool | Literal["auto"]] = True
    # The requests that the cache holds at once.
    batch_size: Count = 64
    # The weights and the cache are held in it.
    precision: Literal["fp32", "tf32", "fp16", "bf16"] = "bf16"
    prompt_tokens: Count = 512
    new_tokens: Annotated[int, Field(ge=2)] = 256
    # How many requests the latencies are taken over. The curve's other points have half as many.
    requests: Annotated[int, Field(ge=2, le=1_000_000)] = 400
    # The requests a second at which the latencies are taken. By default, three quarters of what it can serve.
    request_rate: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _is_run_as_written(self) -> Self:
        if self.compile or self.attention == "eager" or self.graph is not True:
            raise ValueError("the server always runs SDPA in CUDA graphs, without `compile`")
        return self


def _tiny(options: ServingOptions) -> ServingOptions:
    small = {"prompt_tokens": 8, "new_tokens": 4, "requests": 8, "request_rate": None}
    return changed(options, batch_size=min(options.batch_size, 2), miniature=True, **small)


def _needs(options: ServingOptions, place: Place) -> Needs:
    wanted = least = None
    if shape := options.shape:
        size = 2 if options.precision.endswith("16") else 4
        room = cache_tokens(options.prompt_tokens + options.new_tokens)
        request = room * 2 * shape.num_hidden_layers * shape.key_width
        fixed = shape.parameters + options.prompt_tokens * shape.mlp_values
        wanted, least = ((fixed + slots * request) * size >> 20 for slots in (options.batch_size, 1))
    host = 32768 if options.pretrained else 12288
    return Needs(cpus=2, memory_mib=host, gpu_memory_mib=wanted, least_gpu_memory_mib=least)


definition = Definition(
    options=ServingOptions,
    unit="tokens/s",
    build="hpcbench.workloads.builtin.serving.step:build",
    summary="Serves a language model with continuous batching: new tokens at full load, then latencies.",
    version=2,
    plans=("per_gpu",),
    tiny=_tiny,
    needs=_needs,
    data=model_files,
    parameters=parameters,
    readings=(*_LATENCIES, _ARRIVALS),
    curves=(
        Curve("load", "latency against load", (Reading("load_pct", "load", "%"), *_LATENCIES, _ARRIVALS)),
    ),
)
