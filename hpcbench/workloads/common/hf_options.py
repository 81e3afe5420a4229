"""Which transformers model an option names: a preset, a model type, a local path or an id on the Hub."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import model_validator

from hpcbench.errors import did_you_mean
from hpcbench.files import typed_path
from hpcbench.inputs.strict import FreeForm
from hpcbench.workloads.common import decoders
from hpcbench.workloads.common.decoders import Decoder
from hpcbench.workloads.common.gpu_memory import SampleMib
from hpcbench.workloads.common.model_names import is_surely_missing, likely_names
from hpcbench.workloads.common.options import ModelOptions
from hpcbench.workloads.datasets.hub import HubModel, ModelFolder
from hpcbench.workloads.definition import Place

ModelTask = Literal["causal_lm", "masked_lm", "seq2seq", "audio_classification", "image_classification"]


@dataclass(frozen=True, kw_only=True)
class Preset:
    model_type: str
    task: ModelTask
    parameters: int
    # Where it differs from the model type's defaults.
    config: dict[str, Any] = field(default_factory=dict)
    miniature: dict[str, Any]
    sequence_length: int = 0
    # In training, at that length.
    sample: SampleMib | None = None
    # In generation, the keys and values that are kept of each token.
    cached_per_token: int = 0
    shape: Decoder | None = None


_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 128}


def _opt(width: int, layers: int, parameters: int, sample: SampleMib) -> Preset:
    shape = {"hidden_size": width, "word_embed_proj_dim": width, "ffn_dim": 4 * width}
    return Preset(
        model_type="opt",
        task="causal_lm",
        parameters=parameters,
        config=shape | {"num_hidden_layers": layers, "num_attention_heads": 32},
        miniature=_SMALL | {"word_embed_proj_dim": 32, "ffn_dim": 64},
        sequence_length=1024,
        sample=sample,
        cached_per_token=2 * layers * width,
    )


def _decoder(model_type: str, shape: Decoder, small: Decoder, length: int, **config: Any) -> Preset:
    return Preset(
        model_type=model_type,
        task="causal_lm",
        parameters=shape.parameters,
        config=shape.settings() | config,
        miniature=small.settings(),
        sequence_length=length,
        cached_per_token=2 * shape.num_hidden_layers * shape.key_width,
        shape=shape,
    )


PRESETS = {
    "bert": Preset(
        model_type="bert",
        task="masked_lm",
        parameters=109_514_298,
        miniature=_SMALL | {"intermediate_size": 64},
        sequence_length=512,
        sample=SampleMib(388, 485),
    ),
    "t5": Preset(
        model_type="t5",
        task="seq2seq",
        parameters=60_506_624,
        config={"decoder_start_token_id": 0},
        miniature={"d_model": 32, "d_kv": 16, "d_ff": 64, "num_heads": 2, "vocab_size": 128}
        | {"num_layers": 2, "num_decoder_layers": 2},
        sequence_length=1024,
        # Where transformers hands SDPA a strided position bias, as 5.17 does, SDPA keeps every score in fp32.
        # With 5.27, it takes about half as much.
        sample=SampleMib(1520, 1760),
    ),
    "reformer": Preset(
        model_type="reformer",
        task="masked_lm",
        parameters=5_976_192,
        config={"num_buckets": 128},
        miniature={"hidden_size": 32, "num_attention_heads": 2, "attention_head_size": 16, "num_buckets": 4}
        | {"axial_pos_shape": (4, 8), "axial_pos_embds_dim": (8, 24), "feed_forward_size": 64}
        | {"attn_layers": ["local", "lsh"], "local_attn_chunk_length": 8, "lsh_attn_chunk_length": 8},
        sequence_length=4096,
        sample=SampleMib(275, 323),
    ),
    "whisper": Preset(
        model_type="whisper",
        task="audio_classification",
        parameters=8_307_458,
        miniature={"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 64}
        | {"max_source_positions": 16},
        sample=SampleMib(110, 166),
    ),
    "opt-1.3b": _opt(2048, 24, 1_315_758_080, SampleMib(2250, 3020)),
    "opt-6.7b": _opt(4096, 32, 6_658_473_984, SampleMib(4700, 6480)),
    "llama-2-7b": Preset(
        model_type="llama",
        task="causal_lm",
        parameters=6_738_415_616,
        config={"max_position_embeddings": 4096},
        miniature=_SMALL | {"intermediate_size": 64},
        sequence_length=4096,
        cached_per_token=2 * 32 * 4096,
    ),
    "llama-3.1-8b": _decoder(
        "llama", decoders.LLAMA_8B, decoders.SMALL_LLAMA, 8192, max_position_embeddings=2**17
    ),
    "llama-3.1-70b": _decoder(
        "llama", decoders.LLAMA_70B, decoders.SMALL_LLAMA, 8192, max_position_embeddings=2**17
    ),
    "qwen3-30b-a3b": _decoder("qwen3_moe", decoders.QWEN_30B, decoders.SMALL_QWEN, 4096, norm_topk_prob=True),
}


class TransformersOptions(ModelOptions):
    model: str
    # Changes to the model's configuration.
    config: FreeForm = {}  # noqa: RUF012 - pydantic copies it
    pretrained: bool = False
    # By default SDPA, where the model has it.
    attention: Literal["sdpa", "eager"] | None = None
    miniature: bool = False

    @property
    def has_files(self) -> bool:
        return "/" in self.model or self.model.endswith(".json")

    @property
    def preset(self) -> Preset | None:
        """The preset, when the model is that one unchanged."""
        return None if self.config or self.miniature else PRESETS.get(self.model)

    @property
    def shape(self) -> Decoder | None:
        """The model's sizes, where they are known without transformers."""
        preset = None if self.miniature else PRESETS.get(self.model)
        return preset.shape.changed(self.config) if preset and preset.shape else None

    @model_validator(mode="after")
    def _model_exists(self) -> Self:
        if self.has_files:
            return self
        paths = 'A model on the Hub is written "owner/name", and a folder "./name".'
        if self.pretrained:
            raise ValueError(f'"{self.model}" has no pretrained weights. {paths}')
        if self.model in PRESETS:
            return self
        if is_surely_missing(self.model, "transformers"):
            hint = did_you_mean(self.model, [*PRESETS, *likely_names("transformers")])
            raise ValueError(f'"{self.model}" is not a preset or a model type. {paths} {hint}')
        return self


def model_files(options: TransformersOptions, place: Place) -> ModelFolder | None:
    if not options.has_files:
        return None
    path = place.folder / typed_path(options.model)
    if path.exists() or not HubModel.is_id(options.model):
        return ModelFolder.of_user(path, place)
    return HubModel(place.data_dir, options.model, options.pretrained)


def parameters(options: TransformersOptions) -> int | None:
    known = options.shape or options.preset
    return known.parameters if known else None
