"""A decoder-only transformer: Llama 3, or with experts and normalized queries and keys, Qwen3-MoE.

Projections that read the same input are one matrix, so that a block has few and large products.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from experts import Mixture, swiglu
from torch import Tensor, nn

INITIAL_DEVIATION = 0.02


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A model's shape, under the names of its config.json on Hugging Face."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    """The width of the feed-forward layer, or of each expert."""
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rope_theta: float
    rms_norm_eps: float
    tie_word_embeddings: bool = False
    qk_norm: bool = False
    num_experts: int = 0
    num_experts_per_tok: int = 0


class Norm(nn.RMSNorm):
    """An RMS norm whose result has its input's type. Autocast would store it in float32."""

    def forward(self, x: Tensor) -> Tensor:
        with contextlib.nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False):
            return F.rms_norm(x, self.normalized_shape, self.weight.to(x.dtype), self.eps)


class Attention(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.heads = (shape.num_attention_heads, shape.num_key_value_heads, shape.num_key_value_heads)
        self.qkv = nn.Linear(shape.hidden_size, sum(self.heads) * shape.head_dim, bias=False)
        self.out = nn.Linear(shape.num_attention_heads * shape.head_dim, shape.hidden_size, bias=False)
        self.query_norm, self.key_norm = (
            Norm(shape.head_dim, shape.rms_norm_eps) if shape.qk_norm else nn.Identity() for _ in range(2)
        )

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (sum(self.heads), -1)).split(self.heads, dim=2)
        query, key = _rotated(self.query_norm(query), cos, sin), _rotated(self.key_norm(key), cos, sin)
        # As a view, the values would keep the unrotated queries and keys in memory until the backward pass.
        by_head = (each.transpose(1, 2) for each in (query, key, value.contiguous()))
        mixed = F.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.float().chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


class FeedForward(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.gate_up = nn.Linear(shape.hidden_size, 2 * shape.intermediate_size, bias=False)
        self.down = nn.Linear(shape.intermediate_size, shape.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(swiglu(self.gate_up(x)))


class Block(nn.Module):
    def __init__(self, shape: Architecture, feed_forward: nn.Module) -> None:
        super().__init__()
        self.attention_norm = Norm(shape.hidden_size, shape.rms_norm_eps)
        self.attention = Attention(shape)
        self.feed_forward_norm = Norm(shape.hidden_size, shape.rms_norm_eps)
        self.feed_forward = feed_forward

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, *experts: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x), cos, sin)
        return x + self.feed_forward(self.feed_forward_norm(x), *experts)


class Head(nn.Module):
    """The last norm, the logits and the loss. Compiled as one, they never store the logits in float32.

    Its matrix is no `nn.Linear`, and so stays in bfloat16 under fp8.
    """

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.norm = Norm(shape.hidden_size, shape.rms_norm_eps)
        tied = shape.tie_word_embeddings
        self.weight = None if tied else nn.Parameter(torch.empty(shape.vocab_size, shape.hidden_size))

    def forward(self, x: Tensor, targets: Tensor, tied: Tensor | None) -> Tensor:
        logits = F.linear(self.norm(x), self.weight if tied is None else tied)
        return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


class Transformer(nn.Module):
    """Takes `batch_size` sequences of `length + 1` tokens, and returns the loss of predicting each next one."""

    cos: Tensor
    sin: Tensor

    def __init__(self, shape: Architecture, batch_size: int, length: int, expert_products: str) -> None:
        super().__init__()

        def feed_forward() -> nn.Module:
            if not shape.num_experts:
                return FeedForward(shape)
            sizes = (shape.hidden_size, shape.intermediate_size, shape.num_experts, shape.num_experts_per_tok)
            return Mixture(*sizes, tokens=batch_size * length, products=expert_products)

        self.embedding = nn.Embedding(shape.vocab_size, shape.hidden_size)
        self.blocks = nn.ModuleList(Block(shape, feed_forward()) for _ in range(shape.num_hidden_layers))
        self.head = Head(shape)
        frequencies = shape.rope_theta ** -(torch.arange(0, shape.head_dim, 2) / shape.head_dim)
        angles = torch.arange(length)[:, None, None] * frequencies
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.normal_(parameter, std=INITIAL_DEVIATION)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens[:, :-1])
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):  # as FSDP's gathered weights make it
            x = x.to(torch.get_autocast_dtype(x.device.type))
        for block in self.blocks:
            experts = block.feed_forward.own_experts() if isinstance(block.feed_forward, Mixture) else ()
            x = block(x, self.cos, self.sin, *experts)
        return self.head(x, tokens[:, 1:], self.embedding.weight if self.head.weight is None else None)
