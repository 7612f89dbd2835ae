"""Compute attention over a cache of a fixed size, so that every token runs the same kernels on the same memory."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn


class Places(NamedTuple):
    """Where in the text the tokens of one pass stand: a whole prompt from its start, or one later token."""

    positions: torch.Tensor
    cos: torch.Tensor
    sin: torch.Tensor
    mask: torch.Tensor | None
    """For one later token, 0 at each place in the cache up to its own, and minus infinity after it."""


class CachedAttention(nn.Module):
    """One layer's causal attention with rotary positions. Tensors are (batch, heads, tokens, head size)."""

    def __init__(self, shape: tuple[int, int, int, int], like: torch.Tensor) -> None:
        super().__init__()
        self.keys = nn.Buffer(like.new_zeros(shape), persistent=False)
        self.values = nn.Buffer(like.new_zeros(shape), persistent=False)

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, places: Places
    ) -> torch.Tensor:
        """Remember these keys and values, and return the heads' outputs as (batch, tokens, width)."""
        query, key = _rotated(query, places), _rotated(key, places)
        self.keys.index_copy_(2, places.positions, key)
        self.values.index_copy_(2, places.positions, value)
        if places.mask is None:
            grouped = query.shape[1] != key.shape[1]
            mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=grouped)
            return mixed.transpose(1, 2).flatten(2)
        # The heads that share a key stand in for several tokens, so that the cache is read once.
        groups = query.reshape(*key.shape[:2], -1, key.shape[-1])
        return self._recall(groups, places.mask).reshape(len(query), 1, -1)

    def _recall(self, query: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if not torch.compiler.is_compiling() or query.device.type == "hpu":
            return F.scaled_dot_product_attention(query, self.keys, self.values, mask.to(query.dtype))
        # A library's kernel gives each head one block of threads, which leaves most of a GPU idle for one token.
        # Inductor spreads these sums over all of it, and never stores the products.
        scores = (query.float()[:, :, :, None] * self.keys[:, :, None]).sum(-1)
        weights = (scores * query.shape[-1] ** -0.5 + mask).softmax(-1)
        return (weights[..., None] * self.values[:, :, None]).sum(-2).to(query.dtype)


def _rotated(heads: torch.Tensor, places: Places) -> torch.Tensor:
    """Rotate each head's first values, as many as the tables are wide, pairing their two halves."""
    width = places.cos.shape[-1]
    first, second = heads[..., :width].chunk(2, dim=-1)
    turned = (heads[..., :width] * places.cos + torch.cat([-second, first], -1) * places.sin).to(heads.dtype)
    return turned if width == heads.shape[-1] else torch.cat([turned, heads[..., width:]], -1)
