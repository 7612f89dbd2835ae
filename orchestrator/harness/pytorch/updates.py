"""Update the weights after a backward pass, with loss scaling, gradient clipping and the optimizer step."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import torch
from torch import nn

from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.task import Task


class Update(Protocol):
    """A way to turn gradients into new weights."""

    fused: bool

    def begin(self, *, apply: bool, measure: bool) -> None:
        """Say whether the next backward passes' gradients are to be applied, and their norm taken."""

    def backward(self, loss: torch.Tensor) -> None: ...

    def finish(self) -> torch.Tensor | None:
        """Finish the step and clear the gradients. Return their norm, unscaled and unclipped, if it was taken."""


class UpdateAfterBackward:
    """The usual update: one optimizer step once all the gradients are known."""

    def __init__(self, task: Task, device: Device, parameters: Sequence[nn.Parameter]) -> None:
        self.scaler: torch.amp.GradScaler | None = None
        self._max_norm = task.max_grad_norm
        self._optimizer = _optimizer(task, device, parameters)
        self.fused = _is_fused(self._optimizer)
        self._apply = self._measure = False

    def begin(self, *, apply: bool, measure: bool) -> None:
        self._apply, self._measure = apply, measure

    def backward(self, loss: torch.Tensor) -> None:
        (self.scaler.scale(loss) if self.scaler else loss).backward()

    def finish(self) -> torch.Tensor | None:
        norm = self._step() if self._apply else self._norm() / (self.scaler.get_scale() if self.scaler else 1)
        self._optimizer.zero_grad()
        return norm

    def _step(self) -> torch.Tensor | None:
        norm = None
        if self._measure or self._max_norm:
            if self.scaler:
                self.scaler.unscale_(self._optimizer)
            norm = self._norm()
        if self._max_norm:
            for group in self._optimizer.param_groups:
                nn.utils.clip_grads_with_norm_(group["params"], self._max_norm, norm)
        if self.scaler:
            self.scaler.step(self._optimizer)
            self.scaler.update()
        else:
            self._optimizer.step()
        return norm

    def _norm(self) -> torch.Tensor:
        groups = (group["params"] for group in self._optimizer.param_groups)
        gradients = ([each.grad for each in group if each.grad is not None] for group in groups)
        return _total([nn.utils.get_total_norm(group) for group in gradients if group])


class UpdateInBackward:
    """An update of a few parameters at a time as their gradients arrive, so that those never all exist at once."""

    BUCKET_BYTES = 2**27
    """Gradients wait until they hold this much, since each optimizer step costs the host a fixed time."""

    def __init__(self, task: Task, device: Device, parameters: Sequence[nn.Parameter]) -> None:
        self._optimizer = _optimizer(task, device, parameters)
        self.fused = _is_fused(self._optimizer)
        self._shards: dict[nn.Parameter, torch.Tensor] = {}
        self._bucket: list[torch.Tensor] = []
        self._apply = self._measure = False
        self._norms: list[torch.Tensor] = []
        for parameter in parameters:
            parameter.register_post_accumulate_grad_hook(self._on_gradient)

    def begin(self, *, apply: bool, measure: bool) -> None:
        self._apply, self._measure, self._norms = apply, measure, []

    def backward(self, loss: torch.Tensor) -> None:
        loss.backward()

    def finish(self) -> torch.Tensor | None:
        if self._bucket:
            self._step()
        return _total(self._norms) if self._measure else None

    def _on_gradient(self, parameter: nn.Parameter) -> None:
        gradient, parameter.grad = parameter.grad, None
        if self._measure:
            self._norms.append(torch.linalg.vector_norm(gradient))
        if not self._apply:
            return
        weights = parameter
        if self.fused and hasattr(parameter, "to_local"):
            # A fused update treats each value alone, so it can work on the shard and skip DTensor's slow dispatch.
            weights, gradient = self._shards.setdefault(parameter, parameter.to_local()), gradient.to_local()
        weights.grad = gradient
        self._bucket.append(weights)
        if sum(each.nbytes for each in self._bucket) >= self.BUCKET_BYTES:
            self._step()

    def _step(self) -> None:
        bucket, self._bucket = self._bucket, []
        # The optimizer keeps its state by tensor, and its groups differ only in their tensors.
        settings = self._optimizer.param_groups[0]
        self._optimizer.param_groups = [settings | {"params": group} for group in _by_mesh(bucket)]
        self._optimizer.step()
        for weights in bucket:
            weights.grad = None


def _total(norms: list[Any]) -> torch.Tensor:
    """Return the norm of several norms, gathering those of sharded gradients from all ranks."""
    whole = [(norm.full_tensor() if hasattr(norm, "full_tensor") else norm).float() for norm in norms]
    return torch.linalg.vector_norm(torch.stack(whole)) if whole else torch.zeros(())


def _optimizer(task: Task, device: Device, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    groups = [{"params": group} for group in _by_mesh(parameters)]
    sharded = any(hasattr(group["params"][0], "device_mesh") for group in groups)
    if not _fusable(task.optimizer, device, sharded=sharded):
        return task.optimizer(groups)
    optimizer = task.optimizer(groups, fused=True)
    for group in optimizer.param_groups if isinstance(optimizer, torch.optim.SGD) else ():
        # Fused SGD leaves its momentum uninitialized if fp16's loss scaling skips the first step.
        for parameter in group["params"] if group["momentum"] and not group["dampening"] else ():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _by_mesh(parameters: Iterable[torch.Tensor]) -> list[list[torch.Tensor]]:
    """Group parameters by DeviceMesh, as fused optimizers require. Tensor parallelism gives some another mesh."""
    groups: dict[Any, list[torch.Tensor]] = {}
    for parameter in parameters:
        groups.setdefault(getattr(parameter, "device_mesh", None), []).append(parameter)
    return list(groups.values())


def _is_fused(optimizer: torch.optim.Optimizer) -> bool:
    return bool(optimizer.defaults.get("fused"))


def _fusable(make: Callable[..., torch.optim.Optimizer], device: Device, *, sharded: bool) -> bool:
    if sharded and getattr(make, "func", make) not in (torch.optim.Adam, torch.optim.AdamW):
        return False  # DTensor has no rule for the other fused kernels
    return device.fuses_updates and "fused" in inspect.signature(make).parameters
