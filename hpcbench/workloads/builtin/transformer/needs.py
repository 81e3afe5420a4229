"""Whether a model can be split over a job's GPUs, and what it then takes of each one's memory."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hpcbench.workloads.builtin.transformer.options import TransformerOptions
from hpcbench.workloads.common.decoders import Decoder, Mixture
from hpcbench.workloads.common.gpu_memory import (
    OPTIMIZER_STATES,
    TRAINING_SLACK,
    SampleMib,
    reserved_mib,
    training_mib,
)
from hpcbench.workloads.common.hf_options import PRESETS
from hpcbench.workloads.common.options import changed
from hpcbench.workloads.definition import Needs, Place

_SPLIT_SETTINGS = ("num_attention_heads", "num_key_value_heads", "intermediate_size", "vocab_size")


def needs(options: TransformerOptions, place: Place) -> Needs:
    preset = PRESETS.get(options.model)
    settings = (preset.config if preset else {}) | options.config
    settings |= preset.miniature if preset and options.miniature else {}
    per_node = max(place.gpus_per_node, 1)
    basic = Needs(
        cpus=2,
        memory_mib=32768 if options.pretrained else 12288,
        obstacle=obstacle(options, settings, place.ranks, per_node),
    )
    if basic.obstacle:
        return basic
    if shape := options.shape:
        if isinstance(shape, Mixture) and not options.expert_parallel:
            return basic
        wanted, least = (_decoder_mib(o, shape, place) for o in (options, changed(options, batch_size=1)))
        return replace(
            basic, gpu_memory_mib=wanted, least_gpu_memory_mib=least, gpu_memory_slack=TRAINING_SLACK
        )
    preset = options.preset
    if not preset or options.activation_checkpointing or options.lora_rank or options.tensor_parallel != 1:
        return basic
    length = (options.sequence_length or 0) / preset.sequence_length if preset.sequence_length else 0
    sample = (preset.sample or SampleMib(0, 0)).times(length or 1)
    sharded = options.parallel == "fsdp"
    peak = training_mib(options, place, preset.parameters, sample, options.optimizer, sharded)
    return replace(basic, gpu_memory_mib=peak)


def obstacle(
    options: TransformerOptions, settings: Mapping[str, Any], ranks: int, per_node: int
) -> str | None:
    """Why the model cannot be split as asked. `settings` are those of its configuration that are known."""
    tensor, expert = options.split_over(ranks, per_node)
    for option, size, names in (
        ("tensor_parallel", tensor, _SPLIT_SETTINGS),
        ("expert_parallel", expert, ("num_experts", "num_local_experts")),
    ):
        if ranks % size:
            return f"{option} needs a multiple of {size} ranks in one job, and would have {ranks}"
        for name in names:
            if isinstance(count := settings.get(name), int) and count % size:
                return f"{option} needs a number of GPUs that divides {name}, {count}, and would have {size}"
    return None


def _decoder_mib(options: TransformerOptions, shape: Decoder, place: Place) -> int:
    """The larger of the backward pass's two ends: it starts with all activations, and ends with all gradients."""
    tensor, expert = options.split_over(place.ranks, max(place.gpus_per_node, 1))
    size = 2 if options.precision.endswith("16") else 4
    sharded = options.parallel == "fsdp" and place.ranks > 1
    trained = shape.adapter_parameters(options.lora_rank) if options.lora_rank else shape.parameters
    own = trained / place.ranks if sharded else trained
    resident, gradients = own * 4 * (1 + OPTIMIZER_STATES[options.optimizer]), own * 4
    if options.gradient_accumulation > 1 or (place.ranks > 1 and not sharded):
        resident, gradients = resident + gradients, 0

    tokens, layers = options.batch_size * options.length, shape.num_hidden_layers
    inner = 2 * shape.query_width + 2 * shape.key_width + shape.mlp_values
    layer = tokens * (2 * shape.hidden_size * (4 + 2 * size) + inner * size / tensor)
    again = options.checkpointed(layers)
    kept = (layers - again) * layer + again * tokens * shape.hidden_size * size
    # The logits and their gradient, or the layer that runs again and its gradients.
    start = kept + max(2.5 * tokens * shape.vocab_size * size, 1.5 * layer)
    end = gradients + layer
    if options.lora_rank:
        resident += shape.parameters * size
    elif sharded:
        # FSDP holds the embedding and the head whole throughout, and reduces their gradients in fp32.
        outer, one = shape.outer_parameters / tensor, shape.layer_parameters / (tensor * expert)
        start += (outer + one) * size
        end = gradients + max(outer * (4 + size), layer + (outer + 4 * one) * size)
    elif size == 2:
        # Autocast's copies of the weights.
        start += shape.parameters * size
    return reserved_mib((resident + max(start, end)) / 2**20)
