"""Keep an exponential moving average (EMA) of a torch model's weights, as self-supervised teachers use."""

from __future__ import annotations

import copy

import torch
from torch import nn


def frozen_copy(model: nn.Module) -> nn.Module:
    """Return a copy of the model, in evaluation mode, whose weights need no gradient."""
    return copy.deepcopy(model).requires_grad_(False).eval()


def follow(average: nn.Module, model: nn.Module, momentum: float) -> None:
    """Move each weight of `average` towards its twin in `model`, keeping the share `momentum` of it.

    Sharded models must be sharded alike. Each rank then averages its own shards.
    """
    with torch.no_grad():
        torch._foreach_lerp_(_shards(average), _shards(model), 1 - momentum)


def _shards(model: nn.Module) -> list[torch.Tensor]:
    return [each.to_local() if hasattr(each, "to_local") else each for each in model.parameters()]
