"""Run a linear layer's three products in fp8, with one scale for each tensor, taken anew at every call.

This is the "tensorwise" recipe of torchao and torchtitan. The casts pay off only once a compiler fuses them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_ALIGNMENT = 16
"""The kernels take only matrices whose sides are multiples of this."""
_SMALLEST_RANGE = 1e-12


class Float8Types(NamedTuple):
    values: torch.dtype
    """For weights and activations, which need precision."""
    gradients: torch.dtype
    """For gradients, which need range."""


def float8_types(where: torch.device) -> Float8Types:
    """Return the fp8 types of a device's matrix units. MI300 has variants of its own."""
    on_rocm = where.type == "cuda" and torch.version.hip
    if on_rocm and "gfx94" in torch.cuda.get_device_properties(where).gcnArchName:
        return Float8Types(torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
    return Float8Types(torch.float8_e4m3fn, torch.float8_e5m2)


def use_float8(block: nn.Module, where: torch.device) -> None:
    """Make a block's linear layers multiply in fp8, but for those whose sizes the kernels don't take."""
    for layer in block.modules():
        if type(layer) is nn.Linear and not any(side % _ALIGNMENT for side in layer.weight.shape):
            layer.__class__ = Float8Linear
            layer.values, layer.gradients = float8_types(where)


class Float8Linear(nn.Linear):
    values: torch.dtype
    gradients: torch.dtype

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features).to(torch.bfloat16)
        result = _Product.apply(rows, self.weight, self.values, self.gradients)
        if self.bias is not None:
            result = result + self.bias.to(result.dtype)
        return result.view(*input.shape[:-1], self.out_features)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: Tensor, weight: Tensor, values: torch.dtype, gradients: torch.dtype
    ) -> Tensor:
        (rows, of_rows), (weight, of_weight) = _quantized(rows, values), _quantized(weight, values)
        context.save_for_backward(rows, of_rows, weight, of_weight)
        context.gradients = gradients
        return _multiply(rows, of_rows, weight, of_weight, fast=True)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, of_rows, weight, of_weight = context.saved_tensors
        grad, of_grad = _quantized(grad, context.gradients)
        to_rows = _multiply(grad, of_grad, weight.T, of_weight) if context.needs_input_grad[0] else None
        to_weight = _multiply(grad.T, of_grad, rows.T, of_rows) if context.needs_input_grad[1] else None
        return to_rows, to_weight, None, None


def _quantized(matrix: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return a matrix stretched over a type's range, and the factor that restores it."""
    limit = torch.finfo(dtype).max
    scale = matrix.abs().amax().float().clamp(min=_SMALLEST_RANGE) / limit
    return (matrix.float() * scale.reciprocal()).clamp(-limit, limit).to(dtype), scale


def _multiply(left: Tensor, of_left: Tensor, right: Tensor, of_right: Tensor, fast: bool = False) -> Tensor:
    """Return `left @ right.T`. The kernels take only this layout."""
    operands = (left.contiguous(), right.contiguous().T, of_left, of_right)
    return torch._scaled_mm(*operands, out_dtype=torch.bfloat16, use_fast_accum=fast)
