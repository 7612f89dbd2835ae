"""One optimizer step, the same for every task. Nothing in it waits for the device."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from orchestrator.harness.pytorch.batches import feed
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.parallel import ParallelModel
from orchestrator.harness.pytorch.task import Batch, Settings, Task


class Step(NamedTuple):
    loss: torch.Tensor
    """The mean over this replica's microbatches, still on the device."""
    units: float
    """This rank's share of them: the sum over ranks counts each unit once."""
    grad_norm: torch.Tensor | None = None
    """Before clipping. Known if it was asked for, or the task clips."""


class Trainer:
    """A task made ready on a device, as the job's arguments say."""

    def __init__(self, task: Task, device: Device) -> None:
        self.task = task
        self.device = device
        self.settings = Settings.from_args(device.job.args)
        self._parallel = ParallelModel(task, device, self.settings)
        self.model = self._parallel.model
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = _optimizer(task, device, self.parameters)
        scaled = device.precision.dtype == torch.float16 and task.autocast and device.where.type != "meta"
        self.scaler = torch.amp.GradScaler(device.where.type) if scaled else None
        device.seed(1 + self._parallel.replica)
        self._batches = feed(task, device)

    def next_batch(self) -> tuple[Batch, int]:
        """A microbatch on the device, and its units."""
        return next(self._batches)

    def step(self, *, grad_norm: bool = False) -> Step:
        """Accumulate the gradients of the next microbatches, and apply them."""
        count = self.settings.accumulation
        losses, units = [], 0
        for _ in range(count - 1):
            batch, batch_units = self.next_batch()
            with self._parallel.accumulating():
                losses.append(self.backward(batch, count))
            units += batch_units
        batch, batch_units = self.next_batch()
        loss = sum(losses, self.backward(batch, count))
        norm = self._update(grad_norm)
        return Step(loss, (units + batch_units) / self._parallel.replica_ranks, norm)

    def backward(self, batch: Batch, microbatches: int = 1) -> torch.Tensor:
        """Add a microbatch's share to the gradients, and return its share of the loss."""
        if self.task.autocast:
            with self.device.autocast():
                loss = self._parallel.objective(batch)
        else:
            loss = self._parallel.objective(batch)
        if microbatches > 1:
            loss = loss / microbatches
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        return loss.detach()

    def grad_norm(self) -> torch.Tensor:
        """The norm of all gradients, over all shards."""
        norms = [
            whole(nn.utils.get_total_norm([parameter.grad for parameter in group])).float()
            for group in _by_mesh(parameter for parameter in self.parameters if parameter.grad is not None)
        ]
        return torch.linalg.vector_norm(torch.stack(norms)) if norms else torch.zeros(())

    def _update(self, wants_norm: bool) -> torch.Tensor | None:
        norm = None
        if wants_norm or self.task.max_grad_norm:
            if self.scaler:
                self.scaler.unscale_(self.optimizer)
            norm = self.grad_norm()
        if self.task.max_grad_norm:
            for group in self.optimizer.param_groups:
                nn.utils.clip_grads_with_norm_(group["params"], self.task.max_grad_norm, norm)
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        self.optimizer.zero_grad()
        if self.task.after_step:
            with torch.no_grad():
                self.task.after_step(self.model)
        return norm


def whole(tensor: Any) -> torch.Tensor:
    """The value of a tensor that may be spread over ranks."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def _optimizer(task: Task, device: Device, parameters: Sequence[nn.Parameter]) -> torch.optim.Optimizer:
    groups = [{"params": group} for group in _by_mesh(parameters)]
    fusable = (
        device.where.type in ("cpu", "cuda", "xpu")
        and "fused" in inspect.signature(task.optimizer).parameters
    )
    return task.optimizer(groups, fused=True) if fusable else task.optimizer(groups)


def _by_mesh(parameters: Iterable[nn.Parameter]) -> list[list[nn.Parameter]]:
    """A fused kernel takes tensors of one mesh, and tensor parallelism leaves some parameters off its own."""
    groups: dict[Any, list[nn.Parameter]] = {}
    for parameter in parameters:
        groups.setdefault(getattr(parameter, "device_mesh", None), []).append(parameter)
    return list(groups.values())
