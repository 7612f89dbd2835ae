"""Pack sequences of several lengths into the rows of one matrix, for a transformer layer.

Such a layer launches each kernel once for all lengths, attention's apart, and pads nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch import nn
from torch.nn import functional

Packing = Sequence[tuple[int, int]]
"""For each batch in a packed matrix of tokens: how many sequences it has, and the tokens in each."""


def packing_of(batches: Iterable[torch.Tensor]) -> Packing:
    return [(batch.shape[0], batch.shape[1]) for batch in batches]


def packed(batches: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return one matrix with a row for each token of each batch."""
    rows = [batch.reshape(batch.shape[0] * batch.shape[1], -1) for batch in batches]
    return torch.cat(rows) if len(rows) > 1 else rows[0]


def unpacked(tokens: torch.Tensor, packing: Packing, row: Sequence[int] = (-1,)) -> list[torch.Tensor]:
    """Return the batches of a packed matrix, with each token in the shape `row`."""
    parts = tokens.split([count * length for count, length in packing]) if len(packing) > 1 else [tokens]
    return [part.view(*shape, *row) for part, shape in zip(parts, packing, strict=True)]


def attend(qkv: torch.Tensor, packing: Packing, heads: int) -> torch.Tensor:
    """Return the attention within each sequence, given each token's queries, keys and values side by side."""
    attended = []
    for batch in unpacked(qkv, packing, (3, heads, -1)):
        by_head = (each.transpose(1, 2) for each in batch.unbind(2))
        attended.append(functional.scaled_dot_product_attention(*by_head).transpose(1, 2))
    return packed(attended)


def joined(tensors: Iterable[torch.Tensor]) -> nn.Parameter:
    """Return several parameters as one, since DDP, FSDP and the optimizer spend the host's time on each."""
    with torch.no_grad():
        return nn.Parameter(torch.cat(list(tensors)))


def split_biases(biases: torch.Tensor, weights: Iterable[torch.Tensor]) -> Sequence[torch.Tensor]:
    """Return the joined biases of some linear layers apart, after one cast in place of autocast's one for each."""
    kind = biases.device.type
    if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        biases = biases.to(torch.get_autocast_dtype(kind))
    return biases.split([weight.shape[0] for weight in weights])
