"""Define `Trainer`, which takes optimizer steps in the same way for every task."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import torch

from orchestrator.harness.pytorch.batches import feed
from orchestrator.harness.pytorch.captured_passes import CapturedPasses
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.loader_wait import LoaderWait
from orchestrator.harness.pytorch.parallel import ParallelModel
from orchestrator.harness.pytorch.task import Batch, Settings, Task
from orchestrator.harness.pytorch.updates import Update, UpdateAfterBackward, UpdateInBackward

_LOSS_SCALES = [2.0**exponent for exponent in range(16, -17, -1)]
_SAMPLED_VALUES = 1000
"""Of each gradient."""


class Step(NamedTuple):
    """The result of one optimizer step."""

    loss: torch.Tensor
    """The mean loss over this replica's microbatches, still on the device."""
    units: float
    """This rank's share of the step's units, so that the sum over ranks counts each unit once."""
    grad_norm: torch.Tensor | None = None
    """The gradients' norm before clipping, if it was asked for or the task clips."""


class Probe(NamedTuple):
    loss: float
    grad_norm: float
    direction: torch.Tensor | None = None
    """A fixed sample of the gradients, scaled to length 1. Only a trainer that captures takes it."""


class Trainer:
    """A task's model, optimizer and batches on a device, set up as the job's arguments say."""

    def __init__(self, task: Task, device: Device) -> None:
        self.task = task
        self.device = device
        self.settings = Settings.from_args(device.job.args)
        self.scales_loss = (
            device.precision.dtype == torch.float16 and task.autocast and device.where.type != "meta"
        )
        self._parallel = ParallelModel(task, device, self.settings)
        self.splits_tensors = self._parallel.replica_ranks > 1
        self.captures = self._parallel.captures
        self.channels_last = self._parallel.channels_last
        self.model = self._parallel.model
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._graph: CapturedPasses | None = None
        self._update = self._choose_update()
        self._scale_loss(_LOSS_SCALES[0])
        self.reseed()
        self.loader_wait = LoaderWait()
        self._batches = feed(task, device, self.loader_wait, channels_last=self._parallel.channels_last)

    @property
    def tuning(self) -> dict[str, object]:
        """Return which of the means of speed that depend on the device are in use."""
        return {
            "graph_capture": self.captures,
            "fused_optimizer": self._update.fused,
            **self._parallel.tuning,
        }

    def reseed(self, draw: int = 0) -> None:
        """Reset this replica's random seed. Another `draw` gives other random numbers."""
        self.device.seed(1 + self._parallel.replica + draw * self.device.ranks)

    def next_batch(self) -> tuple[Batch, float]:
        """Return the next microbatch on the device, and this rank's share of its units."""
        batch, units = next(self._batches)
        return batch, units / self._parallel.replica_ranks

    def step(self, *, grad_norm: bool = False) -> Step:
        """Accumulate and apply the gradients of the next microbatches, without waiting for the device."""
        self._update.begin(apply=True, measure=grad_norm)
        units: list[float] = []

        def batches() -> Iterator[Batch]:
            for _ in range(self.settings.accumulation):
                batch, batch_units = self.next_batch()
                units.append(batch_units)
                yield batch

        loss = self.find_gradients(batches(), self.settings.accumulation)
        norm = self._update.finish()
        if self.task.after_step:
            with torch.no_grad():
                self.task.after_step(self.model)
        return Step(loss, sum(units), norm)

    def probe(self, *batches: Batch) -> Probe:
        """Return the mean loss of some microbatches and its gradient's norm, without changing the weights."""
        self._update.begin(apply=False, measure=True)
        loss = self.find_gradients(batches, len(batches))
        direction = _direction(self.parameters) if self.captures else None
        norm = self._update.finish()
        assert norm is not None
        scale = self.settings.accumulation / len(batches)
        return Probe(float(loss) * scale, float(norm) * scale, direction)

    def next_batches(self) -> list[Batch]:
        """Return the microbatches of one step."""
        return [self.next_batch()[0] for _ in range(self.settings.accumulation)]

    def capture(self, batches: list[Batch] | None = None) -> None:
        """Record a step's forward and backward passes as a graph, which steps and probes replay from now on."""
        passes = partial(self._accumulate, count=self.settings.accumulation)
        self._graph = CapturedPasses(self.device, self.parameters, passes, batches or self.next_batches())

    def find_gradients(self, batches: Iterable[Batch], count: int) -> torch.Tensor:
        """Fill the gradients from `count` microbatches, averaged over the ranks, and return their loss."""
        loss = self._graph.replay(list(batches)) if self._graph else self._accumulate(batches, count)
        self._parallel.average_gradients()
        return loss

    def _accumulate(self, batches: Iterable[Batch], count: int) -> torch.Tensor:
        losses = []
        for number, batch in enumerate(batches, start=1):
            with self._parallel.accumulating() if number < count else contextlib.nullcontext():
                losses.append(self.backward(batch))
        return sum(losses[1:], losses[0])

    def settle_loss_scale(self, batch: Batch) -> None:
        """Halve fp16's loss scale until the gradients are finite, so that the first steps are not skipped."""
        for scale in _LOSS_SCALES if self.scales_loss else ():
            self._scale_loss(scale)
            probe = self.probe(batch)
            if math.isfinite(probe.grad_norm) or not all(self.device.gather(math.isfinite(probe.loss))):
                self._scale_loss(scale / 2)  # room for the batches that come next
                return

    def backward(self, batch: Batch) -> torch.Tensor:
        """Add a microbatch's share to the gradients, and return its share of the loss."""
        with self.device.autocast(self.task.autocast):
            loss = self._parallel.objective(batch)
        if self.settings.accumulation > 1:
            loss = loss / self.settings.accumulation
        self._update.backward(loss)
        return loss.detach()

    def _choose_update(self) -> Update:
        if not self.settings.update_in_backward:
            return UpdateAfterBackward(self.task, self.device, self.parameters)
        if (
            self.settings.accumulation > 1
            or self.task.max_grad_norm
            or self.scales_loss
            or self._parallel.replicates
        ):
            raise SystemExit(
                "The argument `update_in_backward` does not go with accumulation, clipping, fp16 or DDP, "
                "which need all gradients before any update."
            )
        return UpdateInBackward(self.task, self.device, self.parameters)

    def _scale_loss(self, scale: float) -> None:
        if self.scales_loss and isinstance(self._update, UpdateAfterBackward):
            self._update.scaler = torch.amp.GradScaler(self.device.where.type, init_scale=scale)


def _direction(parameters: Iterable[torch.Tensor]) -> torch.Tensor | None:
    gradients = (each.grad for each in parameters if each.grad is not None)
    parts = [each.flatten()[:: each.numel() // _SAMPLED_VALUES + 1].clone() for each in gradients]
    if not parts:
        return None
    sample = torch.cat(parts).cpu().double()
    return sample / (sample.norm() + 1e-30)
