"""Greedy decoding over a static cache, with one slot for each request.

The layers are transformers' own, but the way through them is here: its caches keep one position for a whole
batch, and its interface to them changes between versions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from hpcbench.errors import BenchmarkFailed, UserError
from hpcbench.measure.device import Device
from hpcbench.measure.graph import captured
from hpcbench.workloads.common.decoders import cache_tokens

_ARCHITECTURES = ("llama", "qwen2", "qwen3")
# (one layer's cache, queries, keys and values stacked) -> what the queries read. Heads come before tokens.
_Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def check_architecture(config: Any, way_out: str) -> None:
    if config.model_type not in _ARCHITECTURES or getattr(config, "sliding_window", None):
        raise UserError(
            f"decoding in graphs takes {', '.join(_ARCHITECTURES)} models without a sliding window, and this is "
            f"{config.model_type}. {way_out}."
        )


class Engine:
    """All its state stays on the device, so each of its two operations is one CUDA graph."""

    def __init__(self, model: Any, device: Device, slots: int, prompt_tokens: int, new_tokens: int) -> None:
        self.slots = slots
        self._model, config = model, model.config
        self._layers = [_Layer(layer) for layer in model.model.layers]
        head, room = model.model.layers[0].self_attn.head_dim, cache_tokens(prompt_tokens + new_tokens)
        shape = (config.num_hidden_layers, 2, slots, config.num_key_value_heads, room, head)
        with device.where:
            self._cache = torch.zeros(shape, dtype=model.dtype)
            # Each slot's newest token, and its position.
            self._tokens, self._positions = (torch.zeros(slots, dtype=torch.long) for _ in range(2))
            self._prompt = torch.zeros(prompt_tokens, dtype=torch.long)
            self._slot = torch.zeros(1, dtype=torch.long)
            self._counting = torch.arange(max(slots, room))
            self._broken = torch.zeros((), dtype=torch.bool)
            self._turns = _turns(*model.model.rotary_emb(self._cache, self._counting[None, :room]))
        # A few requests must not pay for all the slots. The largest comes first, and the rest reuse its memory.
        sizes = sorted({slots, *range(8, slots, 8), *(size for size in (1, 2, 4) if size < slots)})[::-1]
        runs: list[Callable[[], Any]] = [self._read_prompt, *(partial(self._advance, n) for n in sizes)]
        if device.is_gpu:
            pool = torch.cuda.graph_pool_handle()
            with device.own_stream():
                runs = [captured(run, device, pool) for run in runs]
        self._prefill, self._decoders = runs[0], dict(zip(sizes, runs[1:], strict=True))

    def prefill(self, slot: int, prompt: torch.Tensor) -> torch.Tensor:
        """Gives the slot to a new request, and returns its first token."""
        self._prompt.copy_(prompt)
        self._slot.fill_(slot)
        self._prefill()
        return self._tokens[slot]

    def decode(self, slots: int) -> torch.Tensor:
        """The next token of each of the first `slots`. Those of idle ones mean nothing."""
        self._decoders[min(size for size in self._decoders if size >= slots)]()
        return self._tokens

    def verify(self) -> None:
        if self._broken:
            raise BenchmarkFailed("the model's output is nan, so its tokens mean nothing.")

    @torch.no_grad()
    def _read_prompt(self) -> None:
        length = len(self._prompt)

        def attend(cache: torch.Tensor, q: torch.Tensor, kv: torch.Tensor) -> torch.Tensor:
            cache[..., :length, :].index_copy_(1, self._slot, kv)
            return F.scaled_dot_product_attention(q, kv[0], kv[1], is_causal=True, enable_gqa=True)

        token = self._next_tokens(self._prompt[None], self._counting[None, :length], attend)
        self._tokens.index_copy_(0, self._slot, token)
        self._positions.index_fill_(0, self._slot, length)

    @torch.no_grad()
    def _advance(self, size: int) -> None:
        tokens, positions = self._tokens[:size], self._positions[:size]
        room = self._cache.shape[-2]
        unwritten = (self._counting[:room] > positions[:, None])[:, None, None]
        mask = torch.zeros_like(unwritten, dtype=self._cache.dtype).masked_fill_(unwritten, -torch.inf)

        def attend(cache: torch.Tensor, q: torch.Tensor, kv: torch.Tensor) -> torch.Tensor:
            cache[:, :size].scatter_(3, positions.view(-1, 1, 1, 1).expand_as(kv), kv)
            keys, values = cache[:, :size]
            # The heads that share a key stand in for tokens, so that the cache is read once and not copied.
            grouped = q.reshape(size, keys.shape[1], -1, q.shape[-1])
            return F.scaled_dot_product_attention(grouped, keys, values, mask).reshape(q.shape)

        tokens.copy_(self._next_tokens(tokens[:, None], positions[:, None], attend))
        # An idle slot runs on, and must not leave the cache.
        positions.add_(1).clamp_(max=room - 1)

    def _next_tokens(self, tokens: torch.Tensor, positions: torch.Tensor, attend: _Attend) -> torch.Tensor:
        body = self._model.model
        x, turns = body.embed_tokens(tokens), self._turns[positions]
        for layer, cache in zip(self._layers, self._cache, strict=True):
            layer.add_attention(x, turns, partial(attend, cache))
            layer.add_mlp(x)
        best, chosen = self._model.lm_head(_normed(body.norm, x[:, -1])).max(dim=-1)
        self._broken.logical_or_(best.isnan().any())
        return chosen


class _Layer:
    """In as few kernels as torch's operators allow, since at a small batch each costs more than its work."""

    def __init__(self, layer: Any) -> None:
        self._layer, self._block = layer, layer.self_attn
        self._qkv = _Product(self._block.q_proj, self._block.k_proj, self._block.v_proj)
        self._gate_and_up = _Product(layer.mlp.gate_proj, layer.mlp.up_proj)
        self._output, self._down = _Product(self._block.o_proj), _Product(layer.mlp.down_proj)

    def add_attention(
        self, x: torch.Tensor, turns: torch.Tensor, attend: Callable[..., torch.Tensor]
    ) -> None:
        block, width = self._block, self._block.head_dim
        heads = self._qkv(_normed(self._layer.input_layernorm, x)).unflatten(-1, (-1, width))
        queries, keys = block.q_proj.out_features // width, block.k_proj.out_features // width
        if hasattr(block, "q_norm"):
            for norm, part in zip(
                (block.q_norm, block.k_norm), heads.split([queries, keys, keys], 2), strict=False
            ):
                part.copy_(_normed(norm, part))
        _rotate(heads[:, :, :-keys], turns)
        q, kv = heads[:, :, :queries], heads[:, :, queries:].unflatten(2, (2, keys))
        read = attend(q.transpose(1, 2), kv.permute(2, 0, 3, 1, 4))
        self._output.add_to(x, read.transpose(1, 2).flatten(2))

    def add_mlp(self, x: torch.Tensor) -> None:
        gate, up = self._gate_and_up(_normed(self._layer.post_attention_layernorm, x)).chunk(2, dim=-1)
        self._down.add_to(x, self._layer.mlp.act_fn(gate) * up)


class _Product:
    """Linear layers of one input, as one. Each keeps its part of the joined weight, so no memory is added."""

    def __init__(self, *linears: Any) -> None:
        # Stored by input, which cuBLAS reads faster at a small batch.
        self._weight = torch.cat([linear.weight.data.t() for linear in linears], dim=1).contiguous()
        for linear, part in zip(
            linears, self._weight.split([it.out_features for it in linears], 1), strict=True
        ):
            linear.weight.data = part.t()
        self._bias = None if linears[0].bias is None else torch.cat([it.bias.data for it in linears])

    def __call__(self, hidden: torch.Tensor) -> torch.Tensor:
        return F.linear(hidden, self._weight.t(), self._bias)

    def add_to(self, total: torch.Tensor, hidden: torch.Tensor) -> None:
        total.flatten(0, 1).addmm_(hidden.flatten(0, 1), self._weight)
        if self._bias is not None:
            total += self._bias


def _normed(norm: Any, x: torch.Tensor) -> torch.Tensor:
    """One kernel, where the module has eight."""
    return F.rms_norm(x, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _turns(cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """By position, the 2 x 2 matrices that turn the two halves of any head."""
    cos, sin = (each[0].chunk(2, dim=-1)[0] for each in (cos, sin))
    return torch.stack([cos, sin, -sin, cos], dim=1).view(len(cos), 1, 2, 2, -1)


def _rotate(heads: torch.Tensor, turns: torch.Tensor) -> None:
    halves = heads.unflatten(-1, (2, -1))
    parts = halves.unsqueeze(-2) * turns
    torch.add(*parts.unbind(-3), out=halves)
