"""Compute float64 references for scaled fp8 and fp4 products, and for the grouped ones of mixtures of experts."""

from __future__ import annotations

import itertools
import random

import torch
from torch import Tensor

from orchestrator.harness.pytorch.kernels import scales
from orchestrator.harness.pytorch.kernels.comparison import Call, Comparison, Kernel, pick, terms_in
from orchestrator.harness.pytorch.kernels.products import Product

_SAMPLED_GROUPS = 3
_FAST_ACCUMULATION_LOSS = 2**-14 / 32
"""For each term. Ada and Hopper add 32 products at a time to a sum with 13 bits of mantissa. Each time,
truncation loses half of the last bit on average.
"""


def _groups(call: Call) -> list[Product]:
    """Return a call's products without their scales: one, or one for each group, which may be empty."""
    result, left, right = call.results[0], call["self"], call["mat2"]
    if "offs" not in call.arguments:
        return [Product(result, left, right, call["bias"])]
    if call["offs"] is None:
        return [Product(*group) for group in zip(result, left, right, strict=True)]
    if left.ndim == right.ndim:  # the sum is divided, and fp4's offsets count values, not bytes
        packing = terms_in(left) // max(left.shape[-1], 1) or 1
        parts = enumerate(_slices(call["offs"], terms_in(left), packing))
        return [Product(result[group], left[:, part], right[part]) for group, part in parts]
    if left.ndim == 2:
        parts = enumerate(_slices(call["offs"], len(left)))
        return [Product(result[part], left[part], right[group]) for group, part in parts]
    parts = enumerate(_slices(call["offs"], right.shape[1]))
    return [Product(result[:, part], left[group], right[:, part]) for group, part in parts]


def _slices(offsets: Tensor, length: int, packing: int = 1) -> list[slice]:
    """Return each group's part of an axis. No kernel reads or writes what follows the last offset."""
    count = len(offsets)
    ends = [length * (group + 1) // count for group in range(count)] if offsets.is_meta else offsets.tolist()
    return [slice(start // packing, end // packing) for start, end in itertools.pairwise([0, *ends])]


def _scales(call: Call, side: str, operands: list[Tensor]) -> list[scales.Scales]:
    """Return the scales of the last of `operands`. Each group's scales follow those of the group before."""
    given, rows, terms = call.arguments.get(f"scale_{side}"), len(operands[-1]), terms_in(operands[-1])
    if given is None:
        return []
    if isinstance(given, Tensor):
        levels = [scales.implied(given, rows, transposed=side == "b", grouped="offs" in call.arguments)]
    else:
        swizzles = itertools.chain(call[f"swizzle_{side}"], itertools.repeat(0))
        declared = zip(given, call[f"recipe_{side}"], swizzles, strict=False)
        levels = [scales.declared(*level, terms) for level in declared]
    return [level.after([(len(each), terms_in(each)) for each in operands[:-1]]) for level in levels]


def _slack(call: Call, terms: int) -> float:
    """Return the error that the caller has accepted, by asking for a lossy sum or a result in fp8."""
    dtype = call.results[0].dtype
    of_sum = terms * _FAST_ACCUMULATION_LOSS if call.arguments.get("use_fast_accum") else 0
    return of_sum + (torch.finfo(dtype).eps / 2 if dtype.itemsize == 1 else 0)


def _compare_last(call: Call, groups: list[Product], rng: random.Random) -> Comparison:
    return groups[-1].compare(
        rng,
        _scales(call, "a", [group.left for group in groups]),
        _scales(call, "b", [group.right.mT for group in groups]),
        _slack(call, terms_in(groups[-1].left)),
    )


def _compare(call: Call, rng: random.Random) -> list[Comparison]:
    if call.arguments.get("scale_result") is not None:
        return []  # the CPU's kernel divides by it, and cuBLAS multiplies
    groups = _groups(call)
    filled = [index for index, group in enumerate(groups) if group.flops]
    try:
        chosen = pick(len(filled), _SAMPLED_GROUPS, rng)
        return [_compare_last(call, groups[: filled[index] + 1], rng) for index in chosen]
    except scales.UnknownLayoutError:
        return []


KERNELS = dict.fromkeys(
    ("_scaled_mm", "_scaled_mm_v2", "_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2"),
    Kernel("self", lambda call: sum(group.flops for group in _groups(call)), _compare),
)
