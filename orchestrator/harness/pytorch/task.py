"""Define `Task`, with which a workload describes its training, and the job arguments that say how to run it."""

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
MEMORY_LAYOUTS = ("channels_last", "channels_first")


@dataclass(frozen=True, kw_only=True)
class Task:
    """A model, its batches and its loss, written as plain single-device code, for `train` to run.

    The harness adds mixed precision, DDP, FSDP, tensor parallelism and compilation, as the job asks.
    """

    model: Callable[[], nn.Module]
    """Builds the model, with torch already seeded. Parameters that need no gradient stay frozen."""
    batch: Callable[[], Batch]
    """Returns one synthetic microbatch on the CPU, from torch's generator. Each replica has its own seed."""
    loss: Callable[[Any, Batch], torch.Tensor]
    """Returns the mean loss of a microbatch. It gets the model unwrapped, and may call any part of it."""
    units: int | Callable[[Batch], int]
    """How many units of work, such as images or tokens, a microbatch holds.

    A function gets the batch before it moves to the device.
    """
    loader: Callable[[Device], Iterable[Batch]] | None = None
    """Returns this rank's real batches, which are read over and over.

    Without it, a few synthetic batches stay on the device.
    """
    optimizer: Callable[..., torch.optim.Optimizer] = field(default=partial(torch.optim.AdamW, lr=1e-4))
    """Builds the optimizer from parameter groups. It gets `fused=True` where it and the device support that."""
    max_grad_norm: float | None = None
    """If set, gradients are clipped to this norm."""
    after_step: Callable[[Any], None] | None = None
    """Called with the model after each optimizer step, without gradients."""
    blocks: tuple[type[nn.Module], ...] = ()
    """The classes of the model's repeated layers, which FSDP shards and activation checkpointing recomputes.

    A model that names them is built on the meta device and filled block by block, so that no rank ever holds
    all of it.
    """
    random_blocks: bool = True
    """Whether the blocks may draw random numbers, as dropout does. If not, recomputing them saves no generator."""
    reentrant_blocks: bool = False
    """Whether torch's reentrant checkpointing, which costs the host less, may recompute the blocks.

    Each must be called once, without keywords, on a tensor that needs a gradient, and return tensors.
    """
    compile_blocks: bool = False
    """Whether to compile only the blocks even if they are not sharded. Blocks that are alike share one compilation."""
    split_block: Callable[[nn.Module, Any], Iterable[nn.Parameter]] | None = None
    """Under FSDP, gets each block and the ranks' `DeviceMesh`, and may divide parameters among the ranks itself.

    It returns those, as DTensors on that mesh. FSDP neither gathers them nor reduces their gradients.
    """
    tensor_parallel: Mapping[str, Literal["columns", "rows"]] = field(default_factory=dict)
    """How tensor parallelism splits the linear layers of a block, by their names within it."""
    autocast: bool = True
    """Whether to use autocast. Set it to False if the weights are already in the job's precision."""
    channels_last: bool = False
    """Whether the convolutions' weights, and a batch's four-dimensional tensors, may be stored channels last.

    Both layouts are then timed, and the faster one is used.
    """
    unused_parameters: bool = False
    """Whether some trainable parameters get no gradient, which DDP has to search for."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The job arguments that say how a task is trained. `Device` reads the argument `precision`."""

    accumulation: int = 1
    """How many microbatches make one optimizer step."""
    activation_checkpointing: bool = False
    parallelism: str = "ddp"
    """How replicas share the model: `ddp` or `fsdp`."""
    tensor_parallel: int = 1
    """How many ranks share one replica. If there are fewer ranks than this, they form one replica."""
    update_in_backward: bool = False
    """Whether to apply each gradient as soon as it is known, which saves the gradients' memory."""
    graph_capture: bool = False
    """Whether to replay each step's forward and backward passes as one graph, where the device has graphs."""
    memory_layout: str = "auto"
    """The layout of a task that allows channels last: one of `MEMORY_LAYOUTS`, or `auto` for the faster."""

    def __post_init__(self) -> None:
        for name in ("accumulation", "tensor_parallel"):
            if type(value := getattr(self, name)) is not int or value < 1:
                raise SystemExit(f"The argument `{name}` must be a whole number from 1 up, not {value!r}.")
        if self.parallelism not in ("ddp", "fsdp"):
            raise SystemExit(f"The argument `parallelism` must be ddp or fsdp, not {self.parallelism!r}.")
        if self.graph_capture and self.update_in_backward:
            raise SystemExit("The argument `graph_capture` does not go with `update_in_backward`.")
        if self.memory_layout not in (layouts := ("auto", *MEMORY_LAYOUTS)):
            raise SystemExit(
                f"The argument `memory_layout` must be one of {', '.join(layouts)}, not {self.memory_layout!r}."
            )

    @classmethod
    def from_args(cls, args: Mapping[str, Any]) -> Settings:
        return cls(**{name: args[name] for name in cls.__dataclass_fields__ if name in args})
