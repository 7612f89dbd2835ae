"""Work out which block of an fp8 or fp4 operand each scale multiplies, and where the scale is stored.

The layouts are those of torch's ScaledBlas.cpp and GroupedBlas.cpp. Every operand is seen with the terms of
the sum along its last axis, so the right one is transposed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from orchestrator.harness.pytorch.kernels.comparison import exactly

WHOLE = 2**40
"""The length of a block that spans its axis."""

_RECIPES = [(WHOLE, WHOLE), (1, WHOLE), (1, 16), (1, 32), (1, 128), (128, 128)]
"""The rows and terms of a block, by the value of `torch.nn.functional.ScalingType`."""
_TERMS_BY_TYPE = {torch.float8_e8m0fnu: 32, torch.float8_e4m3fn: 16}
_NO_SWIZZLE, _SWIZZLE_32_4_4 = 0, 1


class UnknownLayoutError(Exception):
    """An error for scales that are stored in a way that this module doesn't know."""


@dataclass(frozen=True)
class Scales:
    """One scale for each block of `rows` by `terms` values."""

    values: Tensor
    """Flat, and row by row unless swizzled."""
    rows: int
    terms: int
    swizzled: bool = False
    """Whether they are in cuBLAS's tiles of 128 rows by 4 blocks."""

    def stored_shape(self, rows: int, terms: int) -> tuple[int, int]:
        """Return the height and width of the scales of an operand of this size, with their padding."""
        height, width = math.ceil(rows / self.rows), math.ceil(terms / self.terms)
        return (_round_up(height, 128), _round_up(width, 4)) if self.swizzled else (height, width)

    def after(self, groups: list[tuple[int, int]]) -> Scales:
        """Return the scales that follow those of some groups, given as their rows and terms."""

        def count(rows: int, terms: int) -> int:
            # A scale that spans an axis is stored even for a group that is empty along it.
            spanned = (1 if self.rows == WHOLE else rows, 1 if self.terms == WHOLE else terms)
            return math.prod(self.stored_shape(*spanned))

        return replace(self, values=self.values[sum(count(*group) for group in groups) :])

    def of(self, rows: list[int], terms: int) -> Tensor:
        """Return the scale of each value in some rows, in float64 on the CPU."""
        _, width = self.stored_shape(1, terms)
        row = torch.tensor(rows, device="cpu")[:, None] // self.rows
        column = torch.arange(math.ceil(terms / self.terms), device="cpu")
        places = row * width + column
        if self.swizzled:
            tile = row // 128 * (width // 4) + column // 4
            places = 512 * tile + row % 32 * 16 + row % 128 // 32 * 4 + column % 4
        if places.max() >= len(self.values):
            raise UnknownLayoutError
        blocks = exactly(self.values, places.flatten().tolist()).view(places.shape)
        return blocks[:, torch.arange(terms, device="cpu") // self.terms]


def declared(scale: Tensor, recipe: int, swizzle: int, terms: int) -> Scales:
    """Return the scales of a `_v2` operator, which names their recipe."""
    if recipe >= len(_RECIPES) or swizzle not in (_NO_SWIZZLE, _SWIZZLE_32_4_4):
        raise UnknownLayoutError
    rows, length = _RECIPES[recipe]
    if rows == 128:  # these come transposed, and padded along the sum
        scale = scale.T[:, : math.ceil(terms / length)]
    return Scales(
        scale.reshape(-1), rows, length, swizzle == _SWIZZLE_32_4_4 and scale.dtype in _TERMS_BY_TYPE
    )


def implied(scale: Tensor, rows: int, *, transposed: bool, grouped: bool) -> Scales:
    """Return the scales of an older operator, whose type and shape tell their recipe."""
    if scale.dtype in _TERMS_BY_TYPE:
        return Scales(scale.reshape(-1), 1, _TERMS_BY_TYPE[scale.dtype], swizzles(scale.device))
    if scale.numel() == 1:
        return Scales(scale.reshape(-1), WHOLE, WHOLE)
    if grouped or scale.ndim == 1:
        return Scales(scale.reshape(-1), 1, WHOLE)
    grid = scale.T if transposed else scale
    return Scales(grid.reshape(-1), 1 if len(grid) == rows else 128, WHOLE if grid.shape[1] == 1 else 128)


def swizzles(where: torch.device) -> bool:
    """Return whether a device takes block scales in tiles. Only NVIDIA's do."""
    return where.type == "cuda" and not torch.version.hip


def _round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
