"""V-JEPA's multi-block masks: rectangles that are hidden in every frame of a clip."""

from __future__ import annotations

import math
import random
from typing import NamedTuple

import torch

ASPECT_RATIOS = (0.75, 1.5)


class Split(NamedTuple):
    """For each clip, the indices of the tokens that the encoder sees, and of those to predict from them."""

    context: torch.Tensor
    hidden: torch.Tensor


def split(clips: int, depth: int, side: int, blocks: int, area: float) -> Split:
    """Hide `blocks` rectangles, each the share `area` of a frame, from clips of `depth` x `side` x `side` tokens."""
    aspect = random.uniform(*ASPECT_RATIOS)
    height = min(max(1, round(side * math.sqrt(area * aspect))), side)
    # A column is left over, so that a context is possible.
    width = min(max(1, round(side * math.sqrt(area / aspect))), side - 1)
    masks = [_frame_mask(side, blocks, height, width).flatten().repeat(depth) for _ in range(clips)]
    return Split(context=_indices([~mask for mask in masks]), hidden=_indices(masks))


def _frame_mask(side: int, blocks: int, height: int, width: int) -> torch.Tensor:
    while True:
        mask = torch.zeros(side, side, dtype=torch.bool)
        for _ in range(blocks):
            top, left = random.randint(0, side - height), random.randint(0, side - width)
            mask[top : top + height, left : left + width] = True
        if not mask.all():
            return mask


def _indices(masks: list[torch.Tensor]) -> torch.Tensor:
    """Cut to the shortest in the batch, as V-JEPA does, so that nothing is padded."""
    rows = [mask.nonzero()[:, 0] for mask in masks]
    shortest = min(len(row) for row in rows)
    return torch.stack([row[:shortest] for row in rows])
