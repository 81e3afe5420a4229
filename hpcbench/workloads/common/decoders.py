"""The shapes of today's language models, from which the login node works out their sizes."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any


def cache_tokens(tokens: int) -> int:
    """Attention's kernels want a static cache's length to be a multiple of 64."""
    return -(-tokens // 64) * 64


@dataclass(frozen=True)
class Decoder:
    """Its fields bear the names of transformers' settings."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int = 128
    vocab_size: int = 128_256

    @property
    def query_width(self) -> int:
        return self.num_attention_heads * self.head_dim

    @property
    def key_width(self) -> int:
        return self.num_key_value_heads * self.head_dim

    @property
    def layer_parameters(self) -> int:
        return self._attention_parameters + 3 * self.hidden_size * self.intermediate_size

    @property
    def _attention_parameters(self) -> int:
        """With the layer's two norms."""
        return 2 * self.hidden_size * (self.query_width + self.key_width + 1)

    @property
    def outer_parameters(self) -> int:
        """The embedding, the last norm and the head."""
        return self.hidden_size * (2 * self.vocab_size + 1)

    @property
    def parameters(self) -> int:
        return self.num_hidden_layers * self.layer_parameters + self.outer_parameters

    @property
    def mlp_values(self) -> int:
        """What one token keeps of one layer's MLP for the backward pass."""
        return 4 * self.intermediate_size

    def adapter_parameters(self, rank: int) -> int:
        attention = 3 * self.hidden_size + 2 * self.query_width + self.key_width
        return self.num_hidden_layers * rank * (attention + self._adapted_mlp_widths)

    @property
    def _adapted_mlp_widths(self) -> int:
        return 3 * (self.hidden_size + self.intermediate_size)

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def changed(self, config: dict[str, Any]) -> "Decoder | None":
        """None where more than its sizes is changed, which could mean anything."""
        sizes = {field.name for field in fields(self)}
        known = all(key in sizes and type(value) is int and value > 0 for key, value in config.items())
        return replace(self, **config) if known else None


@dataclass(frozen=True)
class Mixture(Decoder):
    """Qwen3's mixture of experts."""

    num_experts: int = 128
    num_experts_per_tok: int = 8
    moe_intermediate_size: int = 768

    @property
    def layer_parameters(self) -> int:
        # An expert's three matrices, and its row in the router. Queries and keys have a norm each.
        expert = self.hidden_size * (3 * self.moe_intermediate_size + 1)
        return self._attention_parameters + 2 * self.head_dim + self.num_experts * expert

    @property
    def mlp_values(self) -> int:
        return self.num_experts_per_tok * (2 * self.hidden_size + 4 * self.moe_intermediate_size)

    @property
    def _adapted_mlp_widths(self) -> int:
        return 0


LLAMA_8B = Decoder(4096, 14336, 32, 32, 8)
LLAMA_70B = Decoder(8192, 28672, 80, 64, 8)
QWEN_30B = Mixture(2048, 6144, 48, 32, 4, vocab_size=151_936)
# Their heads and experts divide among 2, 4 or 8 GPUs.
SMALL_LLAMA = Decoder(32, 64, 2, 16, 8, 8, 128)
SMALL_QWEN = Mixture(32, 64, 2, 4, 2, 8, 128, 8, 2, 16)
