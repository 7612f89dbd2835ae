"""Compute float64 references for convolutions of any rank, whose passes are small matrix products when sampled.

A convolution links a `wide` tensor to a `narrow` one: wide position = narrow position * stride - padding +
tap * dilation. The input is the wide one, unless the convolution is transposed.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from orchestrator.harness.pytorch.kernels.comparison import Call, Comparison, Kernel, exactly, pick, product

_POSITIONS = 64
_CHANNELS = 16
_WEIGHT_CHANNELS = 3
"""How many channels of a weight's gradient are sampled: few, since each value sums the whole batch."""


class _Group:
    """One group of a call's channels."""

    def __init__(self, call: Call, group: int, rng: random.Random) -> None:
        self._rng = rng
        self._group, self._groups = group, call["groups"]
        self._weight = call["weight"].chunk(self._groups)[group]
        extent = self._weight.shape[2:]
        self._taps = _unravel(range(math.prod(extent)), extent)
        self._stride, self._padding, self._dilation = (
            _integers(call[name]).expand(len(extent)) for name in ("stride", "padding", "dilation")
        )

    def spatial(
        self, part: str, result: Tensor, source: Tensor, *, widening: bool, bias: Tensor | None = None
    ) -> Comparison:
        """Compare an output or an input's gradient: the narrow tensor made from the wide one, or the reverse."""
        result, source = self._channels(result), self._channels(source)
        shape = (result.shape[0], *result.shape[2:])
        places = _unravel(pick(math.prod(shape), _POSITIONS, self._rng), shape)
        channels = pick(result.shape[1], _CHANNELS, self._rng)
        items, positions = places[:, :1], places[:, None, 1:]
        offsets = self._taps * self._dilation - self._padding
        if widening:
            reached, on_grid = (
                (positions - offsets) // self._stride,
                (positions - offsets) % self._stride == 0,
            )
        else:
            reached, on_grid = positions * self._stride + offsets, True
        inside = ((reached >= 0) & (reached < _integers(source.shape[2:])) & on_grid).all(-1, keepdim=True)
        patches = _at(source, items, reached * inside).where(inside, 0)  # place, tap, channel
        weight = exactly(self._weight.transpose(0, 1) if widening else self._weight, channels)
        return product(
            part,
            _at(result, items, positions)[:, 0, channels],
            patches.mT.flatten(1),
            weight.flatten(1).T,
            None if bias is None else exactly(self._channels(bias[None])[0], channels),
        )

    def weight_gradient(self, result: Tensor, narrow: Tensor, wide: Tensor) -> Comparison:
        """Compare the weight's gradient at one position of the filter."""
        narrow, wide = self._channels(narrow), self._channels(wide)
        rows, columns = (pick(each.shape[1], _WEIGHT_CHANNELS, self._rng) for each in (narrow, wide))
        tap = self._taps[self._rng.randrange(len(self._taps))]
        margins = [margin for margin in reversed(self._padding.tolist()) for _ in range(2)]
        starts, steps = (tap * self._dilation).tolist(), self._stride.tolist()
        window = (
            slice(start, start + step * (length - 1) + 1, step)
            for start, step, length in zip(starts, steps, narrow.shape[2:], strict=True)
        )
        met = F.pad(wide.transpose(0, 1)[columns], margins)[(..., *window)]
        return product(
            "weight gradient",
            exactly(result.chunk(self._groups)[self._group][(..., *tap.tolist())], rows, columns),
            exactly(narrow.transpose(0, 1), rows).flatten(1),
            exactly(met).flatten(1).T,
        )

    def _channels(self, tensor: Tensor) -> Tensor:
        return tensor.detach().chunk(self._groups, dim=1)[self._group]


def _integers(values: object) -> Tensor:
    return torch.tensor(values, device="cpu")


def _unravel(indices: range | list[int], shape: tuple[int, ...]) -> Tensor:
    """Return a row of coordinates for each flat index."""
    sizes = [math.prod(shape[dimension + 1 :]) for dimension in range(len(shape))]
    return _integers(list(indices))[:, None] // _integers(sizes) % _integers(shape)


def _at(tensor: Tensor, items: Tensor, positions: Tensor) -> Tensor:
    """Return all channels, as the last dimension, at each position of each item."""
    indices = (index.to(tensor.device) for index in (items, *positions.unbind(-1)))
    return exactly(tensor.movedim(1, -1)[tuple(indices)])


def _groups(call: Call, rng: random.Random) -> list[_Group]:
    return [_Group(call, group, rng) for group in pick(call["groups"], 2, rng)]


def _compare_forward(call: Call, rng: random.Random) -> Iterator[Comparison]:
    for group in _groups(call, rng):
        yield group.spatial(
            "output", call.results[0], call["input"], widening=call["transposed"], bias=call["bias"]
        )


def _compare_backward(call: Call, rng: random.Random) -> Iterator[Comparison]:
    grad, transposed = call["grad_output"], call["transposed"]
    for group in _groups(call, rng):
        if call["output_mask"][0]:
            yield group.spatial("input gradient", call.results[0], grad, widening=not transposed)
        if call["output_mask"][1]:
            narrow, wide = (call["input"], grad) if transposed else (grad, call["input"])
            yield group.weight_gradient(call.results[1], narrow, wide)


def _flops(call: Call, output: Tensor) -> int:
    narrow = call["input"] if call["transposed"] else output
    return 2 * narrow.numel() * math.prod(call["weight"].shape[1:])


KERNELS = {
    "convolution": Kernel("input", lambda call: _flops(call, call.results[0]), _compare_forward),
    "convolution_backward": Kernel(
        "input",
        lambda call: sum(call["output_mask"][:2]) * _flops(call, call["grad_output"]),
        _compare_backward,
    ),
}
