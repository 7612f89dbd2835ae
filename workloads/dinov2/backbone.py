"""DINOv2's vision transformer, which takes crops of all sizes through each layer together, as the original does.

Its weights are those of transformers' model. That one takes a pass for each size, has five products where two
will do, and computes the samples that stochastic depth drops.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch import nn
from torch.nn import functional

Packing = Sequence[tuple[int, int]]
"""For each size of crop in a packed matrix of tokens: how many crops there are, and the tokens in each."""


def _joined(layers: Sequence[nn.Linear]) -> nn.Linear:
    """One layer whose output is those of `layers` side by side."""
    joined = nn.Linear(layers[0].in_features, sum(layer.out_features for layer in layers))
    with torch.no_grad():
        joined.weight = nn.Parameter(torch.cat([layer.weight for layer in layers]))
        joined.bias = nn.Parameter(torch.cat([layer.bias for layer in layers]))
    return joined


def _unpacked(tokens: torch.Tensor, packing: Packing) -> list[torch.Tensor]:
    parts = tokens.split([crops * length for crops, length in packing])
    return [part.unflatten(0, shape) for part, shape in zip(parts, packing, strict=True)]


def _packed(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    rows = [part.flatten(0, 1) for part in parts]
    return torch.cat(rows) if len(rows) > 1 else rows[0]


class Block(nn.Module):
    def __init__(self, layer: nn.Module, heads: int) -> None:
        super().__init__()
        linear = [module for module in layer.modules() if isinstance(module, nn.Linear)]
        self.heads = heads
        self.norm1, self.qkv, self.merge = layer.norm1, _joined(linear[:3]), linear[3]
        self.norm2, self.widen, self.narrow = layer.norm2, _joined(linear[4:-1]), linear[-1]
        self.scale1, self.scale2 = layer.layer_scale1.lambda1, layer.layer_scale2.lambda1

    def forward(self, tokens: torch.Tensor, packing: Packing, kept: torch.Tensor | None) -> torch.Tensor:
        """`kept` has the rows of `tokens` that each of the two branches computes, and `packing` describes those."""
        first, second = (None, None) if kept is None else kept.unbind()
        change = self._attend(self.norm1(_rows(tokens, first)), packing)
        tokens = _added(tokens, first, change, self.scale1.float())
        gate, value = self.widen(self.norm2(_rows(tokens, second))).chunk(2, dim=-1)
        return _added(tokens, second, self.narrow(functional.silu(gate) * value), self.scale2.float())

    def _attend(self, tokens: torch.Tensor, packing: Packing) -> torch.Tensor:
        attended = []
        for part in _unpacked(self.qkv(tokens).unflatten(1, (3, self.heads, -1)), packing):
            by_head = part.transpose(1, 3).unbind(2)
            attended.append(functional.scaled_dot_product_attention(*by_head).transpose(1, 2))
        return self.merge(_packed(attended).flatten(1))


def _rows(tokens: torch.Tensor, rows: torch.Tensor | None) -> torch.Tensor:
    return tokens if rows is None else tokens.index_select(0, rows)


def _added(
    tokens: torch.Tensor, rows: torch.Tensor | None, change: torch.Tensor, scale: torch.Tensor
) -> torch.Tensor:
    if rows is None:
        return tokens.addcmul(change, scale)
    return tokens.index_add(0, rows, change * scale, alpha=len(tokens) / len(rows))


class Backbone(nn.Module):
    def __init__(self, model: nn.Module, drop_rate: float) -> None:
        super().__init__()
        self.drop_rate = drop_rate
        self.embeddings = model.embeddings
        self.blocks = nn.ModuleList(
            Block(layer, model.config.num_attention_heads) for layer in model.encoder.layer
        )
        self.norm = model.layernorm

    def forward(self, crops: Sequence[torch.Tensor], *masks: torch.Tensor) -> list[torch.Tensor]:
        """The tokens of each batch of `crops`, with the class token first. `masks` go with the first batches."""
        embedded = [self.embeddings(each, bool_masked_pos=mask) for each, mask in zip_longest(crops, masks)]
        whole = [(each.shape[0], each.shape[1]) for each in embedded]
        tokens = _packed(embedded).float()
        packing, kept = self._survivors(whole, tokens.device)
        for block, rows in zip(self.blocks, kept, strict=True):
            tokens = block(tokens, packing, rows)
        return _unpacked(self.norm(tokens), whole)

    def _survivors(
        self, whole: Packing, device: torch.device
    ) -> tuple[Packing, Sequence[torch.Tensor | None]]:
        """Draw the crops that stochastic depth keeps, for all branches of all blocks at once, as rows of tokens."""
        if not self.training:
            return whole, [None] * len(self.blocks)
        packing, rows, start = [], [], 0
        for crops, length in whole:
            packing.append((count := max(1, int(crops * (1 - self.drop_rate))), length))
            chosen = torch.rand(len(self.blocks), 2, crops, device=device).argsort()[..., :count, None]
            rows.append((chosen * length + torch.arange(start, start + length, device=device)).flatten(2))
            start += crops * length
        return packing, torch.cat(rows, dim=2).unbind()
