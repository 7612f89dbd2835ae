"""DINOv2's views of an image: two global crops, several local ones, and masks over the global crops' patches."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL.Image import Image
from torchvision.transforms import v2

MASKED_SHARES = (0.1, 0.5)


class Views(NamedTuple):
    """A batch. Crops are ordered by view, then by image."""

    global_crops: torch.Tensor
    local_crops: torch.Tensor
    masks: torch.Tensor
    """For each global crop and patch, whether the student is kept from seeing it."""
    masked: torch.Tensor
    """Where the flattened `masks` is true. Finding that on the device would make the host wait."""


class MultiCrop:
    def __init__(self, global_size: int, local_size: int, local_crops: int) -> None:
        self.global_views = [
            _view(global_size, area=(0.32, 1.0), blur=1.0),
            _view(global_size, area=(0.32, 1.0), blur=0.1, solarize=0.2),
        ]
        self.local_views = [_view(local_size, area=(0.05, 0.32), blur=0.5)] * local_crops

    def __call__(self, image: Image) -> tuple[torch.Tensor, torch.Tensor]:
        return (
            torch.stack([view(image) for view in self.global_views]),
            torch.stack([view(image) for view in self.local_views]),
        )


def _view(size: int, area: tuple[float, float], blur: float, solarize: float = 0.0) -> v2.Compose:
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale=area, interpolation=v2.InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            v2.RandomGrayscale(0.2),
            v2.PILToTensor(),
            v2.RandomApply([v2.GaussianBlur(9)], p=blur),
            v2.RandomSolarize(128, p=solarize),
        ]
    )


def collate(samples: Sequence[tuple[Sequence[torch.Tensor], int]], side: int) -> Views:
    """Stack labelled samples of `MultiCrop`, whose global crops are `side` patches wide."""
    global_crops = torch.stack([large for (large, _), _ in samples], dim=1).flatten(0, 1)
    local_crops = torch.stack([small for (_, small), _ in samples], dim=1).flatten(0, 1)
    masks = patch_masks(len(global_crops), side)
    return Views(global_crops, local_crops, masks, masks.flatten().nonzero()[:, 0])


def patch_masks(crops: int, side: int) -> torch.Tensor:
    """Masks for half of the crops. Their sizes are evenly spread, so every batch masks as many patches."""
    masks = torch.zeros(crops, side, side, dtype=torch.bool)
    least, most = MASKED_SHARES
    chosen = random.sample(range(crops), crops // 2)
    for rank, crop in enumerate(chosen):
        share = least + (most - least) * (rank + 0.5) / len(chosen)
        _mask_blocks(masks[crop], math.ceil(share * side**2))
    return masks.flatten(1)


def _mask_blocks(mask: torch.Tensor, count: int) -> None:
    """Add rectangles until `count` patches are masked. None is larger than what is left to mask."""
    side = len(mask)
    while left := count - int(mask.sum()):
        area = random.randint(min(4, left), left)
        aspect = math.exp(random.uniform(-1.2, 1.2))
        height = max(1, min(round(math.sqrt(area * aspect)), side, area))
        width = min(area // height, side)
        top, start = random.randint(0, side - height), random.randint(0, side - width)
        mask[top : top + height, start : start + width] = True
