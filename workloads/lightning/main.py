"""Training an image classifier with Lightning's Trainer, whose overhead is part of the result."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import lightning
import torch
import torchvision
from placement import placement

from orchestrator.harness import Job
from orchestrator.harness.datasets.images import classification_task
from orchestrator.harness.foreign_loop import ForeignLoop
from orchestrator.harness.pytorch import Device, Task, compile_checked, to_device
from orchestrator.harness.pytorch.memory_layout import choose_layout


def task(job: Job) -> Task:
    options = {"num_classes": job.args["classes"], **job.args.get("model_options", {})}
    model = partial(torchvision.models.get_model, job.args["model"], **options)
    return classification_task(job, model, partial(torch.optim.Adam, lr=job.args["learning_rate"]))


class Classifier(lightning.LightningModule):
    def __init__(self, task: Task, device: Device, loop: ForeignLoop) -> None:
        super().__init__()
        self.model = task.model().to(device.where)
        self._channels_last = choose_layout(task, self.model, device)
        compile_checked(device, self.model)
        self._task = task
        self._place = device
        self._loop = loop

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._task.optimizer(self.parameters(), fused=self._place.fuses_updates)

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return to_device(batch, self._place, channels_last=self._channels_last)

    def on_train_batch_start(self, batch: Any, index: int) -> None:
        self._loop.before_step(self.model)

    def training_step(self, batch: Any, index: int) -> torch.Tensor:
        return self._task.loss(self.model, batch)

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        self._loop.after_step(outputs["loss"])
        self.trainer.should_stop = not self._loop.running


def fit(task: Task, device: Device, batches: Iterable[Any]) -> None:
    trainer = lightning.Trainer(
        **placement(device), max_epochs=1, use_distributed_sampler=False, barebones=True
    )
    with ForeignLoop(device, device.job.args["batch_size"]) as loop:
        trainer.fit(Classifier(task, device, loop), batches)


def run(job: Job) -> None:
    with Device.open(job) as device:
        described = task(job)
        fit(described, device, described.loader(device) if described.loader else iter(described.batch, None))


if __name__ == "__main__":
    run(Job.load())
