"""A Llama of transformers, with the same modules and weights, that trains in fewer and larger operations."""

from __future__ import annotations

from types import MethodType
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from transformers.models.llama.modeling_llama import LlamaRMSNorm

Tables = tuple[torch.Tensor, torch.Tensor]
"""The rotary positions' cosines and sines."""


def streamlined(model: Any) -> nn.Module:
    """Change the model in place. It then takes only whole sequences, with no mask and no cache."""
    # torch's RMSNorm is one kernel. That of transformers is eight, and keeps float32 copies.
    for name, module in list(model.named_modules()):
        if isinstance(module, LlamaRMSNorm):
            fused = nn.RMSNorm(module.weight.shape, module.variance_epsilon)
            fused.weight = module.weight
            model.set_submodule(name, fused)
    model.base_model.rotary_emb.register_forward_hook(_signed)
    for layer in model.base_model.layers:
        layer.forward = MethodType(_forward, layer)
    return model


def _signed(_module: nn.Module, _inputs: Any, tables: Tables) -> Tables:
    """Give the sines the rotation's signs, once for all layers, and both tables an axis for the heads."""
    cos, sin = (table[:, :, None] for table in tables)
    first, second = sin.chunk(2, dim=-1)
    return cos, torch.cat([-first, second], dim=-1)


def _rotated(heads: torch.Tensor, tables: Tables) -> torch.Tensor:
    cos, signed_sin = tables
    return torch.addcmul(heads * cos, heads.roll(heads.shape[-1] // 2, -1), signed_sin)


def _forward(layer: Any, hidden: torch.Tensor, position_embeddings: Tables, **_: Any) -> torch.Tensor:
    """The tokens are the rows of one matrix, which spares each product two reshapes in each pass."""
    attention, rows = layer.self_attn, hidden.flatten(0, 1)
    normed, by_head = layer.input_layernorm(rows), (*hidden.shape[:2], -1, attention.head_dim)
    mixed = F.scaled_dot_product_attention(
        _rotated(attention.q_proj(normed).view(by_head), position_embeddings).transpose(1, 2),
        _rotated(attention.k_proj(normed).view(by_head), position_embeddings).transpose(1, 2),
        attention.v_proj(normed).view(by_head).transpose(1, 2),
        is_causal=True,
        enable_gqa=attention.num_key_value_groups > 1,
    )
    rows = rows + attention.o_proj(mixed.transpose(1, 2).reshape(len(rows), -1))
    return rows.view_as(hidden) + layer.mlp(layer.post_attention_layernorm(rows)).view_as(hidden)
