"""Compute float64 references for fused attention: flash, memory-efficient, cuDNN, oneDNN and the CPU's own.

One head of one sequence is recomputed. The kernels' saved log-sum-exp is never read: its layout and base
differ from vendor to vendor.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from orchestrator.harness.pytorch.kernels.comparison import Call, Comparison, Kernel, exactly, pick

_SAMPLED_ROWS = 32
_CHUNK_ROWS = 128
_MOST_SCORES = 8192**2
"""How many scores of a causal head are recomputed for the gradients of its keys and values."""
_MASKED = -1e4
_ALL = slice(None)
_CUDA_FLASH = ("_scaled_dot_product_flash_attention", "_scaled_dot_product_flash_attention_backward")


class _UndefinedError(Exception):
    """An error for a call on which correct kernels differ, so that it has no one exact result."""


class _Weights(NamedTuple):
    exact: Tensor
    power: Tensor
    """The weights' squares, grown where scores are large, since a score's rounding error is relative to it."""


class _Sum(NamedTuple):
    """A partial matrix product, with the figures that bound its rounding error."""

    exact: Tensor
    power: Tensor
    underflow: Tensor


class _Head:
    """One key-value head of one sequence, and the query heads that share it."""

    def __init__(self, call: Call, rng: random.Random) -> None:
        self.call = call
        items, heads, self.length, width = call["query"].shape
        shared_by = heads // call["key"].shape[1]
        self.item, self.index = rng.randrange(items), rng.randrange(heads // shared_by)
        self.query_heads = range(self.index * shared_by, (self.index + 1) * shared_by)
        self.keys, self.values = (self.of(call[name], self.index) for name in ("key", "value"))
        self.scale = 1 / math.sqrt(width) if call["scale"] is None else call["scale"]
        # NVIDIA's units and CPUs keep subnormal numbers. AMD's MI200 flushes them, and others may.
        limits, where = torch.finfo(call["query"].dtype), call["query"].device.type
        gradual = where == "cpu" or (where == "cuda" and not torch.version.hip)
        self._smallest = limits.tiny * limits.eps if gradual else limits.tiny

    def of(self, tensor: Tensor, head: int, rows: list[int] | None = None) -> Tensor:
        return exactly(tensor[self.item, head], rows)

    def weights(self, head: int, rows: list[int], keys: list[int] | slice = _ALL) -> _Weights:
        scores = self.scale * self.of(self.call["query"], head, rows) @ self.keys.T
        growth = 1 + scores.norm(dim=-1, keepdim=True).square() / len(self.keys)
        bias = self.call.arguments.get("attn_bias", self.call.arguments.get("attn_mask"))
        if bias is not None:
            bias = self.of(bias.expand(*self.call["query"].shape[:3], len(self.keys)), head, rows)
            scores += bias
        if self.call["is_causal"]:
            if self.length != len(self.keys) and self.call.name in _CUDA_FLASH:
                raise _UndefinedError  # it aligns the mask with the last key, and the others with the first
            later = torch.arange(len(self.keys), device="cpu") > torch.tensor(rows, device="cpu")[:, None]
            scores.masked_fill_(later, -math.inf)
        if bias is not None and (scores.amax(-1) < _MASKED).any():
            raise _UndefinedError  # a row that may attend to nothing
        weights = scores.softmax(-1)[:, keys]
        return _Weights(weights, weights.square() * growth)

    def times(self, weights: _Weights, operand: Tensor, scale: float = 1.0) -> _Sum:
        """Multiply weights by an operand, allowing for a kernel's rounding of them, with or without the scale."""
        underflow = self._smallest * max(scale, 1) * operand.abs().sum(0)
        return _Sum(scale * weights.exact @ operand, scale**2 * weights.power @ operand.square(), underflow)

    def score_gradient(
        self, head: int, rows: list[int], weights: _Weights, keys: list[int] | slice
    ) -> _Weights:
        """Return the gradient of the scores for the given keys, whose columns `weights` holds."""
        grad, output = self.of(_grad(self.call), head, rows), self.of(self.call["out"], head, rows)
        of_weights, offset = grad @ self.values[keys].T, (grad * output).sum(-1, keepdim=True)
        power = weights.power * (of_weights.square() + self.offset_power(head, rows))
        return _Weights(weights.exact * (of_weights - offset), power)

    def offset_power(self, head: int, rows: list[int]) -> Tensor:
        """Return the power of the term that softmax's gradient subtracts, which comes from a rounded output."""
        terms = self.of(_grad(self.call), head, rows) * self.of(self.call["out"], head, rows)
        return terms.square().sum(-1, keepdim=True) + terms.sum(-1, keepdim=True).square()


def _grad(call: Call) -> Tensor:
    return next(iter(call.arguments.values()))  # `grad_out` in some schemas, `grad_out_` in others


def _comparison(part: str, actual: Tensor, total: _Sum, terms: int) -> Comparison:
    return Comparison(part, actual, total.exact, total.power, terms, total.underflow)


def _forward(head: _Head, rng: random.Random) -> Iterator[Comparison]:
    index, rows = rng.choice(head.query_heads), pick(head.length, _SAMPLED_ROWS, rng)
    total = head.times(head.weights(index, rows), head.values)
    yield _comparison("output", head.of(head.call.results[0], index, rows), total, len(head.keys))


def _backward(head: _Head, rng: random.Random) -> Iterator[Comparison]:
    of_query, of_key, of_value = head.call.results[:3]
    if of_query is not None:
        index, rows = rng.choice(head.query_heads), pick(head.length, _SAMPLED_ROWS, rng)
        weights = head.weights(index, rows)
        total = head.times(head.score_gradient(index, rows, weights, _ALL), head.keys, head.scale)
        # The offset's error is the same for every key, so it adds up and does not average out.
        shared = head.offset_power(index, rows) * (head.scale * weights.exact @ head.keys).square()
        total = total._replace(power=total.power + shared)
        yield _comparison("query gradient", head.of(of_query, index, rows), total, len(head.keys))
    # Under a causal mask no query sees a later key, so the last keys of a long sequence need only the last queries.
    triangular = head.call["is_causal"] and head.length == len(head.keys)
    first = max(head.length - _MOST_SCORES // head.length, 0) if triangular else 0
    keys = [first + key for key in pick(len(head.keys) - first, _SAMPLED_ROWS, rng)]
    parts = zip(*_key_and_value_sums(head, keys, first), strict=True)
    for part, result, sums in zip(("key gradient", "value gradient"), (of_key, of_value), parts, strict=True):
        if result is not None:
            total = _Sum(*(torch.stack(field).sum(0) for field in zip(*sums, strict=True)))
            yield _comparison(
                part, head.of(result, head.index, keys), total, head.length * len(head.query_heads)
            )


def _key_and_value_sums(head: _Head, keys: list[int], first_row: int) -> Iterator[tuple[_Sum, _Sum]]:
    """Yield the keys' and values' gradients from one chunk of queries at a time, to keep the scores small."""
    for index in head.query_heads:
        for start in range(first_row, head.length, _CHUNK_ROWS):
            rows = list(range(start, min(start + _CHUNK_ROWS, head.length)))
            weights = head.weights(index, rows, keys)
            of_scores = head.score_gradient(index, rows, weights, keys)
            yield (
                head.times(_transposed(of_scores), head.of(head.call["query"], index, rows), head.scale),
                head.times(_transposed(weights), head.of(_grad(head.call), index, rows)),
            )


def _transposed(weights: _Weights) -> _Weights:
    return _Weights(weights.exact.T, weights.power.T)


def _kernel(*, backward: bool) -> Kernel:
    def flops(call: Call) -> int:
        """Count FLOPs as published MFU figures do: with masked scores, and without recomputed ones."""
        query, value = call["query"], call["value"]
        forward = 2 * math.prod(query.shape[:-1]) * value.shape[-2] * (query.shape[-1] + value.shape[-1])
        return 2 * forward if backward else forward

    def compare(call: Call, rng: random.Random) -> list[Comparison]:
        if call["query"].ndim != 4:
            return []
        try:
            return list((_backward if backward else _forward)(_Head(call, rng), rng))
        except _UndefinedError:
            return []

    return Kernel("query", flops, compare)


KERNELS = {
    f"_scaled_dot_product_{name}{suffix}": _kernel(backward=bool(suffix))
    for name in (
        "flash_attention",
        "flash_attention_for_cpu",
        "efficient_attention",
        "cudnn_attention",
        "fused_attention_overrideable",
    )
    for suffix in ("", "_backward")
}
