"""Check and time a training loop that a library owns, such as Lightning or transformers' Trainer."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

import torch
from torch import nn

from orchestrator.harness.pytorch import Device, checked
from orchestrator.harness.pytorch.checks import weights_checked

if TYPE_CHECKING:
    from orchestrator.harness.meter import Meter


class ForeignLoop(ExitStack):
    """A context manager that checks the first step of a library's training loop, and times the rest.

    Enter it around the loop, and call `before_step` and `after_step` from the library's callbacks.
    """

    def __init__(self, device: Device, units: int, before_timing: Callable[[], None] = lambda: None) -> None:
        """Set up for steps in each of which this rank does `units` of work.

        `before_timing` is called between the checked step and the timed ones.
        """
        super().__init__()
        self._device = device
        self._units = units
        self._before_timing = before_timing
        self._checks = self.enter_context(ExitStack())
        self._parameters: list[nn.Parameter] = []
        self._meter: Meter | None = None

    @property
    def running(self) -> bool:
        """Return whether to take another step. It turns false at the same step on every rank."""
        return self._meter is None or self._meter.running

    def before_step(self, model: nn.Module) -> None:
        """Start the checks if this is the first step. Call it before each forward pass."""
        if self._meter is None:
            self._parameters = list(model.parameters())
            self._device.job.record(parameters=sum(parameter.numel() for parameter in self._parameters))
            self._checks.enter_context(checked(self._device, units=self._units))

    def after_step(self, loss: torch.Tensor) -> None:
        """Count a step, or start the meter if it was the first. Call it after each optimizer step."""
        if self._meter is None:
            self._checks.close()
            self._device.job.record(first_loss=loss.item())
            self._device.reset_peak_memory()
            self._before_timing()
            self.enter_context(weights_checked(self._device, self._parameters))
            self._meter = self.enter_context(self._device.job.meter())
        else:
            self._meter.step(units=self._units, loss=loss)
