"""Defer initialization: build a model on the meta device, then fill in its weights part by part.

While the constructor runs, each matrix that it allocates goes to the meta device, and what it then does to
that matrix is noted. Filling replays the notes. So a model keeps its own initialization, ties and buffers,
and has the same weights however it is later divided among ranks.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from orchestrator.harness.pytorch.device import Device

M = TypeVar("M", bound=nn.Module)

aten = torch.ops.aten
_OVERWRITES = (aten.normal_.default, aten.uniform_.default, aten.zero_.default, aten.fill_.Scalar)


@dataclass(frozen=True, eq=False)
class _Note:
    """One recorded operation that made a deferred tensor's storage or wrote to it."""

    operation: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    seed: int
    output: int = 0
    overwrites: bool = False


@dataclass(frozen=True, eq=False)
class _Deferred:
    """A meta tensor as it stood at one moment: the last note on its storage, and its view of that storage."""

    note: _Note
    view: tuple[Any, ...]

    def value(self, where: torch.device) -> torch.Tensor:
        note = self.note
        if note.overwrites:  # what came before is lost, so it is not replayed
            arguments = (note.arguments[0].to_empty(where), *note.arguments[1:])
        else:
            arguments = tree_map_only(_Deferred | torch.Tensor, lambda x: _real(x, where), note.arguments)
        options = {**note.options, "device": where} if "device" in note.options else note.options
        torch.manual_seed(note.seed)
        return tree_leaves(note.operation(*arguments, **options))[note.output].as_strided(*self.view)


@dataclass(frozen=True, eq=False)
class _Shape:
    like: torch.Tensor

    def to_empty(self, where: torch.device) -> torch.Tensor:
        return torch.empty_like(self.like, device=where)


def _real(tensor: _Deferred | torch.Tensor, where: torch.device) -> torch.Tensor:
    return tensor.value(where) if isinstance(tensor, _Deferred) else tensor.to(where)


class DeferredWeights(TorchDispatchMode):
    """A context that records a model's initialization without running it. `fill` replays it for one part."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seeds = random.Random(seed)
        self._notes: dict[torch.UntypedStorage, _Note] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten.empty.memory_format and len(args[0]) >= 2:
            kwargs = {**kwargs, "device": torch.device("meta")}
        elif func.is_view or not any(_is_meta(leaf) for leaf in tree_leaves(args)):
            return func(*args, **kwargs)
        noted = tree_map_only(torch.Tensor, self._snapshot, args)
        in_place = func._schema.is_mutable
        if in_place and not args[0].is_meta:  # a real tensor is written from a deferred one
            return func(*tree_map_only(_Deferred, lambda x: x.value(args[0].device), (args[0], *noted[1:])))
        if func in _OVERWRITES and args[0].nbytes == args[0].untyped_storage().nbytes():
            self._note(args[0], func, (_Shape(args[0].detach()), *args[1:]), kwargs, overwrites=True)
            return args[0]
        result = func(*tree_map_only(torch.Tensor, lambda x: x.to("meta"), args), **kwargs)
        for output, tensor in enumerate(tree_leaves(result)):
            if _is_meta(tensor):
                self._note(tensor, func, noted, kwargs, output=output)
        return result

    def fill(self, module: nn.Module, where: torch.device) -> None:
        """Initialize `module`'s meta tensors on a device, and move the rest there. Parameters keep their identity."""
        with torch.no_grad():
            for tensor in (*module.parameters(), *module.buffers()):
                if tensor.is_meta:
                    value = _real(self._snapshot(tensor), where)
                    if isinstance(tensor, nn.Parameter):
                        value = nn.Parameter(value, tensor.requires_grad)
                    vars(value).update(vars(tensor))
                    torch.utils.swap_tensors(tensor, value)
        module.to(where)

    def _note(self, tensor: torch.Tensor, *call: Any, output: int = 0, overwrites: bool = False) -> None:
        operation, arguments, options = call
        seed = self._seeds.getrandbits(32)
        self._notes[tensor.untyped_storage()] = _Note(operation, arguments, options, seed, output, overwrites)

    def _snapshot(self, tensor: torch.Tensor) -> _Deferred | torch.Tensor:
        if not tensor.is_meta:
            return tensor.detach().clone()
        if (note := self._notes.get(tensor.untyped_storage())) is None:
            raise RuntimeError("The model put a tensor on the meta device itself, so its values are unknown.")
        return _Deferred(note, (tensor.shape, tensor.stride(), tensor.storage_offset()))


def _is_meta(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.is_meta


def build_on(device: Device, build: Callable[[], M]) -> M:
    """Build a large seeded model with its weights drawn on the device, so that they never fill host memory."""
    with DeferredWeights(int(torch.randint(2**31, ()))) as weights:
        model = build()
    with torch.random.fork_rng(devices=[]):
        weights.fill(model, device.where)
    return model
