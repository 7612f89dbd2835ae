"""What a workload says about its training, and what the job's arguments say about how to run it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from torch import nn

from orchestrator.harness.pytorch.device import Device

Batch = Any
"""Tensors and objects with a `to` method, alone or in tuples, lists, dicts and dataclasses."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """Plain single-device code. Precision, parallelism and the rest are applied from outside."""

    model: Callable[[], nn.Module]
    """Builds it, with torch seeded. Parameters that need no gradient stay frozen."""
    batch: Callable[[], Batch]
    """One synthetic microbatch on the CPU, from torch's own generator. Each replica has its own seed."""
    loss: Callable[[Any, Batch], torch.Tensor]
    """The mean loss of a microbatch. It gets the model unwrapped, and may call any part of it."""
    units: int | Callable[[Batch], int]
    """The units in a microbatch. A function sees the batch before it moves to the device."""
    loader: Callable[[Device], Iterable[Batch]] | None = None
    """This rank's real batches, read over and over. Without it, a few synthetic ones stay on the device."""
    optimizer: Callable[..., torch.optim.Optimizer] = field(default=partial(torch.optim.AdamW, lr=1e-4))
    """Called with parameter groups, and with `fused=True` where it and the device have that."""
    max_grad_norm: float | None = None
    after_step: Callable[[Any], None] | None = None
    """Called with the model after each optimizer step, without gradients."""
    blocks: tuple[type[nn.Module], ...] = ()
    """The classes of its repeated layers: what FSDP shards and activation checkpointing recomputes. A model
    that names them is built on the meta device and filled block by block, so that no rank ever holds all of
    it."""
    tensor_parallel: Mapping[str, Literal["columns", "rows"]] = field(default_factory=dict)
    """How tensor parallelism splits the linear layers of a block, by their names within it."""
    autocast: bool = True
    """False for a model whose weights are already in the job's precision."""
    channels_last: bool = False
    """Store the model's convolutions, and the four-dimensional tensors of a batch, channels last."""
    unused_parameters: bool = False
    """Whether some trainable parameters get no gradient, which DDP has to search for."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The job arguments of these names. `precision` is the device's."""

    accumulation: int = 1
    """Microbatches in a step."""
    activation_checkpointing: bool = False
    parallelism: str = "ddp"
    """How replicas share the model: `ddp` or `fsdp`."""
    tensor_parallel: int = 1
    """Ranks in a replica. Where there are fewer ranks than this, they form one replica."""
    update_in_backward: bool = False
    """Save the memory of the gradients, by applying each as soon as it is known."""

    def __post_init__(self) -> None:
        for name in ("accumulation", "tensor_parallel"):
            if type(value := getattr(self, name)) is not int or value < 1:
                raise SystemExit(f"The argument `{name}` must be a whole number from 1 up, not {value!r}.")
        if self.parallelism not in ("ddp", "fsdp"):
            raise SystemExit(f"The argument `parallelism` must be ddp or fsdp, not {self.parallelism!r}.")

    @classmethod
    def from_args(cls, args: Mapping[str, Any]) -> Settings:
        return cls(**{name: args[name] for name in cls.__dataclass_fields__ if name in args})
