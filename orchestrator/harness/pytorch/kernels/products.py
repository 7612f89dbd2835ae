"""Compute float64 references for matrix products, from only the sampled rows and columns of the operands."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from orchestrator.harness.pytorch.kernels.comparison import (
    Call,
    Comparison,
    Kernel,
    exactly,
    pick,
    product,
    terms_in,
)
from orchestrator.harness.pytorch.kernels.scales import Scales

_SAMPLED_VALUES = 2**21
"""How many values of each operand are sampled, which bounds the copy from the device."""


@dataclass(frozen=True)
class Product:
    """A matrix product, batched or not: result = alpha * left @ right + beta * addend."""

    result: Tensor
    left: Tensor
    right: Tensor
    addend: Tensor | None = None
    alpha: float = 1.0
    beta: float = 1.0

    @property
    def flops(self) -> int:
        return 2 * self.result.numel() * terms_in(self.left)

    def compare(
        self,
        rng: random.Random,
        left_scales: Sequence[Scales] = (),
        right_scales: Sequence[Scales] = (),
        slack: float = 0.0,
    ) -> Comparison:
        *batch, height, width = self.result.shape
        terms = terms_in(self.left)
        count = min(max(_SAMPLED_VALUES // terms, 4), 32)
        matrices = [pick(length, 2, rng) for length in batch]
        rows, columns = pick(height, count, rng), pick(width, count, rng)

        def sample(operand: Tensor, indices: list[int], scales: Sequence[Scales]) -> Tensor:
            return exactly(operand, *matrices, indices) * math.prod(
                each.of(indices, terms) for each in scales
            )

        addend = None
        if self.addend is not None and self.beta:
            addend = self.beta * exactly(self.addend.expand_as(self.result), *matrices, rows, columns)
        left, right = sample(self.left, rows, left_scales), sample(self.right.mT, columns, right_scales)
        actual = exactly(self.result, *matrices, rows, columns)
        return replace(product("result", actual, self.alpha * left, right.mT, addend), slack=slack)


def _kernel(operand: str, products: Callable[[Call], list[Product]]) -> Kernel:
    def flops(call: Call) -> int:
        return sum(each.flops for each in products(call))

    def compare(call: Call, rng: random.Random) -> Iterator[Comparison]:
        return (each.compare(rng) for each in products(call))

    return Kernel(operand, flops, compare)


def _plain(call: Call) -> list[Product]:
    return [Product(call.results[0], call["self"], call["mat2"])]


def _with_addend(call: Call) -> list[Product]:
    addend, left, right, *_ = call.arguments.values()
    return [Product(call.results[0], left, right, addend, call["alpha"], call["beta"])]


def _by_vector(call: Call) -> list[Product]:
    return [Product(call.results[0][:, None], call["self"], call["vec"][:, None])]


def _linear(call: Call) -> list[Product]:
    return [Product(_rows(call.results[0]), _rows(call["input"]), _rows(call["weight"]).T, call["bias"])]


def _linear_backward(call: Call) -> list[Product]:
    grad, (to_input, to_weight, _) = _rows(call["grad_output"]), call["output_mask"]
    return [
        *([Product(_rows(call.results[0]), grad, call["weight"])] if to_input else []),
        *([Product(call.results[1], grad.T, _rows(call["self"]))] if to_weight else []),
    ]


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, tensor.shape[-1])


KERNELS = {
    "mm": _kernel("self", _plain),
    "bmm": _kernel("self", _plain),
    "addmm": _kernel("mat1", _with_addend),
    "baddbmm": _kernel("batch1", _with_addend),
    "mv": _kernel("self", _by_vector),
    # These reach a backend whole in inference mode, and wherever a vendor has its own kernel for them.
    "linear": _kernel("input", _linear),
    "linear_backward": _kernel("self", _linear_backward),
}
