"""Capture a step's forward and backward passes as one graph. The update stays outside, so any optimizer serves."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.graphs import capture
from orchestrator.harness.pytorch.task import Batch

_ADVICE = "Set the argument `graph_capture` to false to train without a graph."


class CapturedPasses:
    """A graph of `passes`, which takes a step's microbatches, fills the gradients and returns the loss."""

    def __init__(
        self,
        device: Device,
        parameters: Sequence[nn.Parameter],
        passes: Callable[[list[Batch]], torch.Tensor],
        batches: list[Batch],
    ) -> None:
        def with_gradients(batches: list[Batch]) -> tuple[torch.Tensor, list[torch.Tensor | None]]:
            loss, gradients = passes(batches), [parameter.grad for parameter in parameters]
            for parameter in parameters:
                parameter.grad = None
            return loss, gradients

        self._parameters = parameters
        self._shapes = _shapes(batches)
        try:
            self._graph = capture(device, with_gradients, batches, warm_ups=1)
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError):
                error.add_note(f"This happened while the step was captured. {_ADVICE}")
            raise

    def replay(self, batches: list[Batch]) -> torch.Tensor:
        if (shapes := _shapes(batches)) != self._shapes:
            raise SystemExit(
                f"The graph was captured on {self._shapes}, and this step has {shapes}. {_ADVICE}"
            )
        loss, gradients = self._graph.replay(batches)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        return loss.clone()  # The meter reads it after the next replay.


def _shapes(batches: list[Batch]) -> list[object]:
    """Return what a replay can't change: each tensor's shape and type, and every other value."""
    leaves = tree_leaves(batches)
    for leaf in leaves:
        if not isinstance(leaf, torch.Tensor | int | float | str | None):
            raise SystemExit(
                f"A graph takes tensors in tuples, lists and dicts, not a {type(leaf).__name__}. {_ADVICE}"
            )
    return [(list(leaf.shape), leaf.dtype) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
