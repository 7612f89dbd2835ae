"""A Llama of transformers, rearranged for decoding around the same weights."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from orchestrator.harness.pytorch.decoding import CachedAttention, Network, Places


def network(model: Any, batch_size: int, tokens: int) -> Network:
    trunk, config, length = model.base_model, model.config, Network.cache_length(tokens)
    table = trunk.embed_tokens.weight
    cos, sin = trunk.rotary_emb(table, torch.arange(length, device=table.device)[None])
    cache = (batch_size, config.num_key_value_heads, length, config.head_dim)
    return Network(
        embed=trunk.embed_tokens,
        blocks=[Block(layer, CachedAttention(cache, table)) for layer in trunk.layers],
        head=lambda hidden: model.lm_head(_normed(hidden, trunk.norm)),
        cos=cos[0],
        sin=sin[0],
    )


class Block(nn.Module):
    """A layer in four products in place of seven, since one long read uses more of the memory's bandwidth."""

    def __init__(self, layer: Any, attend: CachedAttention) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        self.head_size = attention.head_dim
        self.heads = [each.out_features // self.head_size for each in projections]
        self.attention_norm, self.mlp_norm = layer.input_layernorm, layer.post_attention_layernorm
        self.query_key_value, self.attend, self.output = _merged(*projections), attend, attention.o_proj
        self.gate_up, self.activate, self.down = (
            _merged(mlp.gate_proj, mlp.up_proj),
            mlp.act_fn,
            mlp.down_proj,
        )

    def forward(self, hidden: torch.Tensor, places: Places) -> torch.Tensor:
        heads = self.query_key_value(_normed(hidden, self.attention_norm)).unflatten(-1, (-1, self.head_size))
        hidden = hidden + self.output(self.attend(*heads.transpose(1, 2).split(self.heads, dim=1), places))
        gate, up = self.gate_up(_normed(hidden, self.mlp_norm)).chunk(2, dim=-1)
        return hidden + self.down(self.activate(gate) * up)


def _normed(hidden: torch.Tensor, norm: Any) -> torch.Tensor:
    return F.rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _merged(*layers: nn.Linear) -> nn.Linear:
    """Return one layer with all their outputs. Their weights become views of its own, so none is held twice."""
    widths = [layer.out_features for layer in layers]
    merged = nn.Linear(layers[0].in_features, sum(widths), bias=layers[0].bias is not None, device="meta")
    for name, _ in list(merged.named_parameters()):
        whole = torch.cat([getattr(layer, name).detach() for layer in layers])
        for layer, part in zip((merged, *layers), (whole, *whole.split(widths)), strict=True):
            setattr(layer, name, nn.Parameter(part, requires_grad=False))
    return merged
