"""timm's transformer, taking the tokens of all kinds of mask through each layer together.

Each batch keeps another number of tokens, so no graph can spare the host its launches. This halves them.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from timm.models.vision_transformer import Block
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


class Layer(nn.Module):
    """One of timm's blocks, with its twelve tensors joined into six."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.heads, self.epsilon = block.attn.num_heads, block.norm1.eps
        linear = (block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2)
        self.qkv, self.merge, self.widen, self.narrow = (each.weight for each in linear)
        self.biases = joined(each.bias for each in linear)
        self.norms = joined([*block.norm1.parameters(), *block.norm2.parameters()])

    def forward(self, tokens: torch.Tensor, packing: Packing) -> torch.Tensor:
        width = tokens.shape[1]
        gain1, shift1, gain2, shift2 = self.norms.to(tokens.dtype).split(width)
        biases = split_biases(self.biases, (self.qkv, self.merge, self.widen, self.narrow))

        normal = functional.layer_norm(tokens, [width], gain1, shift1, self.epsilon)
        attended = attend(functional.linear(normal, self.qkv, biases[0]), packing, self.heads)
        tokens = tokens + functional.linear(attended, self.merge, biases[1])

        normal = functional.layer_norm(tokens, [width], gain2, shift2, self.epsilon)
        hidden = functional.gelu(functional.linear(normal, self.widen, biases[2]))
        return tokens + functional.linear(hidden, self.narrow, biases[3])


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(Block(width, heads, qkv_bias=True)) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, batches: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        tokens, packing = packed(batches), packing_of(batches)
        for layer in self.layers:
            tokens = layer(tokens, packing)
        return unpacked(self.norm(tokens), packing)
