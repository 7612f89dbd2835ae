"""Choose a convolutional network's memory layout by timing each on this card, since neither is best on all."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from orchestrator.harness.pytorch.batches import to_device
from orchestrator.harness.pytorch.checks import eagerly
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.graphs import can_capture, capture
from orchestrator.harness.pytorch.task import MEMORY_LAYOUTS, Settings, Task
from orchestrator.harness.pytorch.tuning import fastest

_MIOPEN_SWITCHES = [
    name
    for name in ("PYTORCH_MIOPEN_SUGGEST_NHWC", "PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM")
    if name not in os.environ  # what the user has set stays
]


def choose_layout(task: Task, model: nn.Module, device: Device, *, sharded: bool = False) -> bool:
    """Store a task's model in its faster layout, record which, and return whether it is channels last.

    Every rank must call this, before DDP or an optimizer has seen the model.
    """
    layout = Settings.from_args(device.job.args).memory_layout
    # A sharded model has no layout to choose: FSDP takes only contiguous parameters.
    if layout == "auto" and (sharded or device.job.size == "debug" or device.where.type == "meta"):
        layout = MEMORY_LAYOUTS[0]
    if layout == "auto":
        candidates = {name: partial(_pass_in, name, task, model, device) for name in MEMORY_LAYOUTS}
        with eagerly():
            layout = fastest(device, "memory_layout", candidates)
        model.zero_grad()
    elif device.where.type != "meta":
        device.job.record(tuning={"memory_layout": layout})
    return _store(layout, nn.Module() if sharded else model, device)


def _pass_in(layout: str, task: Task, model: nn.Module, device: Device) -> Callable[[], None]:
    """Store the model in a layout, and return a function that runs it forward and backward."""
    model.zero_grad()
    batch = to_device(task.batch(), device, channels_last=_store(layout, model, device))

    def run() -> None:
        with device.autocast(task.autocast):
            loss = task.loss(model, batch)
        loss.backward()
        model.zero_grad()

    # Where training replays a graph, so does this, or the host's pace could hide the difference.
    captures = Settings.from_args(device.job.args).graph_capture and can_capture(device)
    return capture(device, run, warm_ups=1).replay if captures else run


def _store(layout: str, model: nn.Module, device: Device) -> bool:
    last = layout == "channels_last"
    if device.job.arch == "rocm":
        # Without these, torch copies channels-last tensors to channels first for MIOpen. With them, a model that
        # permutes its activations, as ConvNeXt does, gets channels-last kernels whatever its weights' layout.
        os.environ.update(dict.fromkeys(_MIOPEN_SWITCHES, str(int(last))))
    strides = torch.channels_last if last else torch.contiguous_format
    for parameter in model.parameters():
        if parameter.ndim == 4:  # `model.to` would fail on 3D convolutions
            parameter.data = parameter.data.to(memory_format=strides, copy=True)
    return last
