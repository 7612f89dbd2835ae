"""Take the steps of `orch bench`, each timed alone: `python -m ...bench (workload | model) FILE`."""

from __future__ import annotations

import dataclasses
import math
import sys
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from orchestrator.harness.clock import MIB, Clock
from orchestrator.harness.job import Job
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.loop import quick_collections
from orchestrator.harness.pytorch.model_file import ModelFile, ModelFileError, load
from orchestrator.harness.pytorch.task import Task
from orchestrator.harness.pytorch.trainer import Trainer
from orchestrator.harness.torch_clock import torch_clock

GRADIENT_STEPS = 4
"""A layer that starts at zero holds back the gradient for a step, and a router skips experts in some."""


def bench(job: Job, kind: str, path: Path) -> None:
    with Device.open(job) as device:
        if kind == "workload":
            _take_steps(dataclasses.replace(load(path).task(job), loader=None), device)
        else:
            file = ModelFile(path)
            _take_steps(file.task(), device)
            job.record(unit=file.unit)


def _take_steps(task: Task, device: Device) -> None:
    trainer = Trainer(task, device)
    if trainer.scales_loss:
        trainer.settle_loss_scale(trainer.next_batch()[0])
    clock = torch_clock(device.job.arch)
    with quick_collections():
        steps = [_timed_step(trainer, clock) for _ in range(device.job.measure.steps or 1)]
    device.job.record(steps=steps, parameters=sum(each.numel() for each in trainer.model.parameters()))
    if not task.unused_parameters and all(math.isfinite(float(step["grad_norm"])) for step in steps):
        trainable = sum(parameter.numel() for parameter in trainer.parameters)
        device.job.record(trainable_parameters=trainable, without_gradient=_without_gradient(trainer))


def _without_gradient(trainer: Trainer) -> dict[str, int]:
    """Take further, untimed steps, and return the size of each trainable tensor that no gradient reached."""
    waiting = {id(parameter) for parameter in trainer.parameters}

    def note_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for parameter in (each for group in optimizer.param_groups for each in group["params"]):
            if parameter.grad is not None and (parameter.grad.abs().sum() or not parameter.numel()):
                waiting.discard(id(parameter))

    with register_optimizer_step_pre_hook(note_gradients):
        for _ in range(GRADIENT_STEPS):
            if waiting:
                trainer.step()
    return {name: each.numel() for name, each in trainer.model.named_parameters() if id(each) in waiting}


def _timed_step(trainer: Trainer, clock: Clock) -> dict[str, Any]:
    device = trainer.device
    device.reset_peak_memory()
    start, _ = clock.mark([], None)()  # reading a mark waits for the device
    step = trainer.step(grad_norm=True)
    end, (loss, grad_norm) = clock.mark([[step.loss], [step.grad_norm]], None)()
    # As text, since strict JSON cannot tell NaN from infinity.
    row = {"loss": repr(loss), "grad_norm": repr(grad_norm), "units": step.units, "seconds": end - start}
    if device.accelerated:
        row["peak_memory_mib"] = device.module.max_memory_allocated() / MIB
        if reserved := getattr(device.module, "max_memory_reserved", None):
            row["peak_reserved_mib"] = reserved() / MIB
    return row


if __name__ == "__main__":
    launched = Job.load()
    try:
        bench(launched, sys.argv[1], Path(sys.argv[2]))
    except ModelFileError as error:
        launched.record(refusal=str(error))
        raise SystemExit(str(error)) from None
