"""The one training loop."""

from __future__ import annotations

import dataclasses

from orchestrator.harness.job import Job
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.task import Task
from orchestrator.harness.pytorch.trainer import Trainer


def train(job: Job, task: Task) -> None:
    with Device.open(job) as device:
        trainer = Trainer(task, device)
        job.record(parameters=sum(parameter.numel() for parameter in trainer.model.parameters()))
        with job.meter() as meter:
            while meter.running:
                step = trainer.step()
                meter.step(units=step.units, loss=step.loss)


def rehearse(job: Job, task: Task) -> Trainer:
    """Take a whole step on the meta device, where a wrong shape shows at any size and costs no memory."""
    trainer = Trainer(dataclasses.replace(task, loader=None), Device.meta(job))
    trainer.step()
    return trainer
