"""Operands in MXFP8 and FP4, where each block of 16 or 32 values has a scale, as each vendor's kernels take them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

FP4 = torch.float4_e2m1fn_x2
FP4_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5)
"""Between the magnitudes that fp4 has: 0, 0.5, 1, 1.5, 2, 3, 4 and 6."""
E8M0_BIAS = 127


class Format(NamedTuple):
    name: str
    dtype: torch.dtype
    largest: float
    block: int
    scale_type: torch.dtype


MXFP8 = Format("mxfp8", torch.float8_e4m3fn, 448, 32, torch.float8_e8m0fnu)
MXFP4 = Format("mxfp4", FP4, 6, 32, torch.float8_e8m0fnu)
NVFP4 = Format("nvfp4", FP4, 6, 16, torch.float8_e4m3fn)


def format_of(precision: str, arch: str) -> Format:
    """In fp4, each vendor gets the format of its own library: cuBLAS has only NVFP4, and hipBLASLt only MXFP4."""
    return MXFP8 if precision == "mxfp8" else NVFP4 if arch == "cuda" else MXFP4


def product(left: Tensor, right: Tensor, form: Format, arch: str) -> Callable[[], Tensor]:
    """Quantize both operands now, and return the call that multiplies `left` by `right` transposed."""
    (a, of_a), (b, of_b) = quantized(left, form), quantized(right, form)
    recipe = F.ScalingType.BlockWise1x16 if form.block == 16 else F.ScalingType.BlockWise1x32
    swizzle = F.SwizzleType.NO_SWIZZLE
    if arch == "cuda":
        of_a, of_b, swizzle = tiled(of_a), tiled(of_b), F.SwizzleType.SWIZZLE_32_4_4
    return partial(F.scaled_mm, a, b.T, of_a, recipe, of_b, recipe, swizzle, swizzle)


def quantized(matrix: Tensor, form: Format) -> tuple[Tensor, Tensor]:
    """Return the values, and for each block the scale that brings its largest near the type's largest."""
    blocks = matrix.unflatten(1, (-1, form.block))
    wanted = blocks.abs().amax(-1) / form.largest
    if form.scale_type == torch.float8_e8m0fnu:
        exponents = wanted.log2().ceil()
        factors, scales = exponents.exp2(), (exponents + E8M0_BIAS).byte().view(form.scale_type)
    else:
        scales = wanted.to(form.scale_type)
        factors = scales.float()
    values = (blocks / factors[..., None]).flatten(1)
    return packed(values) if form.dtype == FP4 else values.to(form.dtype), scales


def packed(values: Tensor) -> Tensor:
    """Round to fp4, two values to a byte and the first in its low half. torch has no such cast."""
    negative, midpoints = values < 0, torch.tensor(FP4_MIDPOINTS, device=values.device)
    codes = torch.bucketize(values.abs(), midpoints, out_int32=True).byte() + 8 * negative.byte()
    return (codes[:, ::2] + 16 * codes[:, 1::2]).view(FP4)


def tiled(scales: Tensor) -> Tensor:
    """As cuBLAS reads them: in tiles of 128 rows by 4 blocks, where rows that are 32 apart lie together."""
    padded = F.pad(scales.view(torch.uint8), (0, -scales.shape[1] % 4, 0, -len(scales) % 128))
    tiles = padded.view(len(padded) // 128, 4, 32, -1, 4)
    return tiles.permute(0, 3, 2, 1, 4).flatten().view(scales.dtype)
