"""The policy's responses, sampled from a copy of it that is rearranged for decoding."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from orchestrator.harness.averaging import frozen_copy
from orchestrator.harness.pytorch.decoding import CachedAttention, Decoder, Network, Places


class Sampler:
    """The copy keeps its products' weights in `dtype`, where autocast would convert them for every token."""

    def __init__(self, policy: Any, dtype: torch.dtype, batch_size: int, prompt_tokens: int) -> None:
        copy = frozen_copy(policy.model)
        for module in copy.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)
        self._weights, self._sources = list(copy.parameters()), list(policy.model.parameters())
        self.decoder = Decoder(
            _network(copy, batch_size, prompt_tokens + policy.response_tokens),
            lambda logits: torch.multinomial((logits.float() / policy.temperature).softmax(-1), 1),
            batch_size=batch_size,
            prompt_tokens=prompt_tokens,
            new_tokens=policy.response_tokens,
        )

    @torch.no_grad()
    def catch_up(self) -> None:
        """Take the policy's present weights."""
        for dtype in {weight.dtype for weight in self._weights}:  # One kernel copies all that are alike.
            pairs = [
                pair for pair in zip(self._weights, self._sources, strict=True) if pair[0].dtype == dtype
            ]
            torch._foreach_copy_(*zip(*pairs, strict=True))


def _network(model: Any, batch_size: int, tokens: int) -> Network:
    trunk, head, length = model.base_model, model.get_output_embeddings(), Network.cache_length(tokens)
    table, heads = trunk.embed_in.weight, model.config.num_attention_heads
    cos, sin = trunk.rotary_emb(table.float(), torch.arange(length, device=table.device)[None])
    cache = (batch_size, heads, length, model.config.hidden_size // heads)
    return Network(
        embed=trunk.embed_in,
        blocks=[Block(layer, CachedAttention(cache, head.weight)) for layer in trunk.layers],
        head=lambda hidden: head(trunk.final_layer_norm(hidden).to(head.weight.dtype)),
        cos=cos[0],
        sin=sin[0],
    )


class Block(nn.Module):
    """A layer of GPT-NeoX. As under autocast, its sums and norms stay in float32."""

    def __init__(self, layer: Any, attend: CachedAttention) -> None:
        super().__init__()
        self.layer, self.attend = layer, attend

    def forward(self, hidden: torch.Tensor, places: Places) -> torch.Tensor:
        layer, attention, dtype = self.layer, self.layer.attention, self.attend.keys.dtype
        packed = attention.query_key_value(layer.input_layernorm(hidden).to(dtype))
        heads = packed.unflatten(-1, (-1, 3 * attention.head_size)).transpose(1, 2)
        attended = hidden + attention.dense(self.attend(*heads.chunk(3, dim=-1), places))
        normed = layer.post_attention_layernorm(hidden if layer.use_parallel_residual else attended)
        return attended + layer.mlp(normed.to(dtype))
