"""Run the training loop of a `Task`: untimed checks on the first batch, then the timed run."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
from collections.abc import Iterator
from statistics import fmean

from orchestrator.harness.job import Job
from orchestrator.harness.pytorch.checks import WeightSample, checked, eagerly, weights_checked
from orchestrator.harness.pytorch.compiled import capture_checked, check_compiled
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.task import Task
from orchestrator.harness.pytorch.trainer import Trainer

_SKIPPED_STEPS = 10
"""More steps in a row than a healthy fp16 loss scale ever skips."""


def train(job: Job, task: Task) -> None:
    """Check a task, then train it under the meter until it has been measured. Every rank must call this."""
    with Device.open(job) as device:
        trainer = Trainer(task, device)
        job.record(parameters=sum(parameter.numel() for parameter in trainer.model.parameters()))
        _check_first_batch(trainer)
        job.record(tuning=trainer.tuning)
        if trainer.captures:
            # A step comes first, so that the optimizer's state is in memory, and counts towards the peak.
            job.record(first_loss=fmean(device.gather(float(trainer.step().loss))))
            capture_checked(trainer)
        if task.loader and device.accelerated:
            trainer.loader_wait.start(device.module)
        with weights_checked(device, trainer.parameters), quick_collections(), job.meter() as meter:
            while meter.running:
                step = trainer.step()
                meter.step(units=step.units, loss=step.loss, metrics=trainer.loader_wait.metrics())
        if job.checks and trainer.scales_loss:
            _check_still_stepping(trainer)


def rehearse(job: Job, task: Task) -> Trainer:
    """Take a whole step on the meta device, where a wrong shape shows at any size and costs no memory."""
    trainer = Trainer(dataclasses.replace(task, loader=None), Device.meta(job))
    trainer.step()
    return trainer


@contextlib.contextmanager
def quick_collections() -> Iterator[None]:
    """Hide all existing objects from the garbage collector, since walking torch's would stall a step."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _check_first_batch(trainer: Trainer) -> None:
    """Check the kernels, the precision and the compiled model on one batch.

    No optimizer step is taken, so the first timed loss is that of the initial weights.
    """
    device = trainer.device
    batch, units = trainer.next_batch()
    with eagerly():
        trainer.settle_loss_scale(batch)
    # Tensor-parallel ranks repeat the work outside the blocks, so theirs is not the model's count of FLOPs.
    with checked(device, None if trainer.splits_tensors else units):
        trainer.probe(batch)
    if device.job.compile and device.job.checks:
        check_compiled(trainer, batch)
    device.reset_peak_memory()


def _check_still_stepping(trainer: Trainer) -> None:
    """Fail the launch if fp16's loss scale has collapsed, which skips every update and speeds steps up."""
    sample = WeightSample(trainer.parameters)
    for _ in range(_SKIPPED_STEPS):
        trainer.step()
        if any(trainer.device.gather(sample.changed())):
            return
    detail = f"By the end, fp16 gradients overflowed in {_SKIPPED_STEPS} steps running, so none was applied."
    trainer.device.job.check("weights-change", False, detail)
