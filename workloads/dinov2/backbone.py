"""DINOv2's vision transformer, which takes crops of all sizes through each layer together, as the original does.

Its weights are those of transformers' model. That one takes a pass for each size, has five products where two
will do, and computes the samples that stochastic depth drops.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import torch
from torch import nn
from torch.nn import functional

from orchestrator.harness.pytorch.packing import (
    Packing,
    attend,
    joined,
    packed,
    packing_of,
    split_biases,
    unpacked,
)

LAYERS_IN_BLOCK = 4


class Layer(nn.Module):
    """One of the library's layers, with its 18 tensors joined into six."""

    def __init__(self, layer: nn.Module, heads: int) -> None:
        super().__init__()
        self.heads, self.epsilon = heads, layer.norm1.eps
        linear = [module for module in layer.modules() if isinstance(module, nn.Linear)]
        self.qkv, self.merge = joined(each.weight for each in linear[:3]), linear[3].weight
        self.widen, self.narrow = joined(each.weight for each in linear[4:-1]), linear[-1].weight
        self.biases = joined(each.bias for each in linear)
        per_channel = (layer.norm1, layer.layer_scale1, layer.norm2, layer.layer_scale2)
        self.per_channel = joined(each for module in per_channel for each in module.parameters())

    def forward(self, tokens: torch.Tensor, packing: Packing, kept: torch.Tensor | None) -> torch.Tensor:
        """`kept` has the rows of `tokens` that each of the two branches computes, and `packing` describes those."""
        first, second = (None, None) if kept is None else kept.unbind()
        width = tokens.shape[1]
        gain1, shift1, scale1, gain2, shift2, scale2 = self.per_channel.float().split(width)
        biases = split_biases(self.biases, (self.qkv, self.merge, self.widen, self.narrow))

        normal = functional.layer_norm(_rows(tokens, first), [width], gain1, shift1, self.epsilon)
        attended = attend(functional.linear(normal, self.qkv, biases[0]), packing, self.heads)
        tokens = _added(tokens, first, functional.linear(attended, self.merge, biases[1]), scale1)

        normal = functional.layer_norm(_rows(tokens, second), [width], gain2, shift2, self.epsilon)
        gate, value = functional.linear(normal, self.widen, biases[2]).chunk(2, dim=-1)
        change = functional.linear(functional.silu(gate) * value, self.narrow, biases[3])
        return _added(tokens, second, change, scale2)


def _rows(tokens: torch.Tensor, rows: torch.Tensor | None) -> torch.Tensor:
    return tokens if rows is None else tokens.index_select(0, rows)


def _added(
    tokens: torch.Tensor, rows: torch.Tensor | None, change: torch.Tensor, scale: torch.Tensor
) -> torch.Tensor:
    if rows is None:
        return tokens.addcmul(change, scale)
    return tokens.index_add(0, rows, change * scale, alpha=len(tokens) / len(rows))


class Block(nn.Module):
    """A few layers, which are sharded and recomputed together. One at a time, FSDP's hooks would set the pace."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, tokens: torch.Tensor, packing: Packing, kept: torch.Tensor | None) -> torch.Tensor:
        for number, layer in enumerate(self.layers):
            tokens = layer(tokens, packing, None if kept is None else kept[number])
        return tokens


class Backbone(nn.Module):
    def __init__(self, model: nn.Module, drop_rate: float) -> None:
        super().__init__()
        self.drop_rate = drop_rate
        self.embeddings = model.embeddings
        layers = [Layer(layer, model.config.num_attention_heads) for layer in model.encoder.layer]
        self.depth = len(layers)
        starts = range(0, self.depth, LAYERS_IN_BLOCK)
        self.blocks = nn.ModuleList(Block(layers[start : start + LAYERS_IN_BLOCK]) for start in starts)
        self.norm = model.layernorm

    def forward(self, crops: Sequence[torch.Tensor], *masks: torch.Tensor) -> list[torch.Tensor]:
        """The tokens of each batch of `crops`, with the class token first. `masks` go with the first batches."""
        embedded = [self.embeddings(each, bool_masked_pos=mask) for each, mask in zip_longest(crops, masks)]
        whole = packing_of(embedded)
        tokens = packed(embedded).float()
        packing, kept = self._survivors(whole, tokens.device)
        for block, rows in zip(self.blocks, kept, strict=True):
            tokens = block(tokens, packing, rows)
        gain, shift = self.norm.weight.float(), self.norm.bias.float()  # FSDP gathers them in 16 bits
        return unpacked(functional.layer_norm(tokens, gain.shape, gain, shift, self.norm.eps), whole)

    def _survivors(
        self, whole: Packing, device: torch.device
    ) -> tuple[Packing, Sequence[torch.Tensor | None]]:
        """Draw the crops that stochastic depth keeps, for all branches of all layers at once, as rows of tokens."""
        if not self.training:
            return whole, [None] * len(self.blocks)
        packing, rows, start = [], [], 0
        for crops, length in whole:
            packing.append((count := max(1, int(crops * (1 - self.drop_rate))), length))
            chosen = torch.rand(self.depth, 2, crops, device=device).argsort()[..., :count, None]
            rows.append((chosen * length + torch.arange(start, start + length, device=device)).flatten(2))
            start += crops * length
        return packing, torch.cat(rows, dim=2).split(LAYERS_IN_BLOCK)
