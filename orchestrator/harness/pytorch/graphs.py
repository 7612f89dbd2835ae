"""Capture a function's kernels once as a graph, and then launch them all with one call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from orchestrator.harness.pytorch.device import Device

T = TypeVar("T")

_GRAPH_CLASSES = {"cuda": "CUDAGraph", "xpu": "XPUGraph"}
"""By torch's device type, which is `cuda` on ROCm too. Gaudi has graphs only in its legacy lazy mode."""


def can_capture(device: Device) -> bool:
    name = _GRAPH_CLASSES.get(device.where.type)
    return name is not None and hasattr(device.module, name)


@dataclass(frozen=True)
class Captured(Generic[T]):
    """A function's kernels, bound to the addresses of the tensors that they read and wrote."""

    graph: Any
    inputs: tuple[Any, ...]
    outputs: T
    """What the function returned. Each replay overwrites these tensors."""

    def replay(self, *inputs: Any) -> T:
        """Run the kernels on these inputs, which have the shapes of the captured ones."""
        for static, new in zip(tree_leaves(self.inputs), tree_leaves(inputs), strict=True):
            if isinstance(static, torch.Tensor):
                static.copy_(new, non_blocking=True)
        self.graph.replay()
        return self.outputs

    def reset(self) -> None:
        """Give up the graph. Its memory is free once its outputs are gone too."""
        self.graph.reset()


def capture(
    device: Device,
    work: Callable[..., T],
    *inputs: Any,
    warm_ups: int = 2,
    sharing: Captured[Any] | None = None,
) -> Captured[T]:
    """Call `work(*inputs)` `warm_ups` times, and then record its kernels without running them.

    `work` must not wait for the device. A replay runs none of its Python, so whatever changes between replays
    has to be an input, or a tensor that is changed in place. Random numbers are drawn anew.

    Graphs that are `sharing` memory overwrite each other's outputs, so use or copy those before the next replay.
    """
    inputs = tree_map_only(torch.Tensor, torch.clone, inputs)
    graph = getattr(device.module, _GRAPH_CLASSES[device.where.type])()
    with _on_side_stream(device) as stream:
        for _ in range(warm_ups):  # Libraries make their handles and plans on first use.
            work(*inputs)
        # Other threads, such as the loader's and NCCL's watchdog, may go on calling the driver.
        options = {"capture_error_mode": "thread_local"} if device.where.type == "cuda" else {}
        pool = sharing.graph.pool() if sharing else None
        _drop_cached_tensors(device)
        with device.module.graph(graph, pool=pool, stream=stream, **options):
            outputs = work(*inputs)
        _drop_cached_tensors(device)
    return Captured(graph, inputs, outputs)


def _drop_cached_tensors(device: Device) -> None:
    """Drop autocast's weights and cuBLAS's workspaces, so that a graph makes its own and nothing else uses them.

    Destroying any graph frees its stream's workspace (pytorch#193402). Only memory in a graph's pool outlasts that.
    """
    torch.clear_autocast_cache()
    if device.where.type == "cuda":
        torch._C._cuda_clearCublasWorkspaces()


@contextlib.contextmanager
def _on_side_stream(device: Device) -> Iterator[Any]:
    """Run the block on a side stream, since a graph can't be captured on the default one."""
    stream = _side_stream(device.module, device.where)
    device.synchronize()
    if device.accelerated:
        device.module.empty_cache()  # Cached memory serves only the stream that it was allocated on.
    with device.module.stream(stream):
        yield stream
    device.synchronize()


@cache
def _side_stream(module: Any, where: torch.device) -> Any:
    """Return the one stream for all captures, since graphs can share memory only on the same stream."""
    return module.Stream(where)
