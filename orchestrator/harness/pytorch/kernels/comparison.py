"""Compare a sample of a kernel's result with the exact result."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from orchestrator.harness.kernel_findings import tolerance

_PRECISIONS = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float4_e2m1fn_x2: "fp4",
}
_FP4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)

_VANISHED = 1e-25
"""Terms this small are near the end of float32's range, where devices differ in what they flush to zero."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any]
    """The arguments by their names in the operator's schema, defaults included."""
    results: Sequence[Any]

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]


@dataclass(frozen=True)
class Comparison:
    """Sampled values of one result, in float64 on the CPU."""

    part: str
    actual: Tensor
    exact: Tensor
    power: Tensor
    """For each value, the sum of its terms' squares. Rounding errors follow it, even if terms cancel."""
    terms: int
    underflow: Tensor | float = 0.0
    """The absolute error that values too small for a narrow type can cause on the way."""
    slack: float = 0.0
    """The relative error that the call's options add to its precision's."""

    def error(self, dtype: torch.dtype) -> float | None:
        """Return the root-mean-square error over the size of the terms, or None if the sample tells nothing.

        It tells nothing if it is all zeros, or not finite in `dtype`, as happens by design while an fp16 loss
        scale is settling.
        """
        limits = torch.finfo(dtype)
        size = torch.maximum(self.power, self.exact.square()).sum().sqrt()
        if (
            not _VANISHED < size < math.inf
            or max(self.exact.abs().max(), self.power.max().sqrt()) > limits.max / 8
        ):
            return None
        excess = ((self.actual - self.exact).abs() - self.underflow - limits.tiny).clamp(min=0)
        return float((excess.norm() / size).nan_to_num(nan=math.inf, posinf=math.inf))

    def tolerance(self, precision: str) -> float:
        return tolerance(precision, self.terms) + self.slack


@dataclass(frozen=True)
class Kernel:
    """The functions that count one operator's FLOPs and compare its results."""

    operand: str
    """The argument whose type is the call's precision."""
    flops: Callable[[Call], int]
    compare: Callable[[Call, random.Random], Iterable[Comparison]]


def precision_of(dtype: torch.dtype, *, tf32: bool = False) -> str:
    """Return the name of the arithmetic that multiplies a type, as `TOLERANCES` and datasheets give it."""
    return "tf32" if tf32 and dtype == torch.float32 else _PRECISIONS.get(dtype, "fp8")


def terms_in(operand: Tensor) -> int:
    """Return how many values lie along the last axis. In fp4, each element holds two."""
    return operand.shape[-1] * (2 if operand.dtype == torch.float4_e2m1fn_x2 else 1)


def product(
    part: str, actual: Tensor, left: Tensor, right: Tensor, addend: Tensor | None = None
) -> Comparison:
    """Return the comparison of `actual` with `left @ right + addend`, all of them float64 samples."""
    exact, power = left @ right, left.square() @ right.square()
    if addend is not None:
        exact, power = exact + addend, power + addend.square()
    return Comparison(part, actual, exact, power, terms=left.shape[-1])


def pick(length: int, count: int, rng: random.Random) -> list[int]:
    """Return random indices, always with the last: a tiled kernel is likeliest to be wrong at the ragged edge."""
    return [*sorted(rng.sample(range(length - 1), min(count, length) - 1)), length - 1]


def exactly(tensor: Tensor, *indices: Sequence[int] | None) -> Tensor:
    """Return the given indices of each leading dimension, in float64 on the CPU. Only they leave the device."""
    dtype = tensor.dtype
    tensor = (
        tensor.detach().view(torch.uint8) if dtype.itemsize == 1 else tensor.detach()
    )  # fp8 has no indexing
    chosen = [(dimension, index) for dimension, index in enumerate(indices) if index is not None]
    if chosen:
        # One indexing of all dimensions at once makes no copy the size of the tensor, as index_select can.
        grid = torch.meshgrid(
            *(torch.tensor(index, device=tensor.device) for _, index in chosen), indexing="ij"
        )
        by_dimension = {dimension: axis for (dimension, _), axis in zip(chosen, grid, strict=True)}
        tensor = tensor[tuple(by_dimension.get(dimension, slice(None)) for dimension in range(len(indices)))]
    tensor = tensor.cpu()
    return _unpacked(tensor) if dtype == torch.float4_e2m1fn_x2 else tensor.view(dtype).double()


def _unpacked(pairs: Tensor) -> Tensor:
    """Return the fp4 values in some bytes. The low half of a byte comes first, and a half's top bit is its sign."""
    magnitudes = torch.tensor(_FP4_MAGNITUDES, dtype=torch.float64, device="cpu")
    codes = torch.stack((pairs & 15, pairs >> 4), dim=-1).flatten(-2)
    return torch.cat((magnitudes, -magnitudes))[codes.long()]
