"""Training an image classifier with Lightning's Trainer, whose overhead is part of the result."""

from __future__ import annotations

import dataclasses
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
from orchestrator.harness.pytorch import Device, Task, Trainer, compile_checked, to_device
from orchestrator.harness.pytorch.compiled import capture_checked, check_compiled
from orchestrator.harness.pytorch.graphs import can_capture
from orchestrator.harness.pytorch.memory_layout import choose_layout
from orchestrator.harness.pytorch.task import Settings


def task(job: Job) -> Task:
    options = {"num_classes": job.args["classes"], **job.args.get("model_options", {})}
    model = partial(torchvision.models.get_model, job.args["model"], **options)
    return classification_task(job, model, partial(torch.optim.Adam, lr=job.args["learning_rate"]))


class Classifier(lightning.LightningModule):
    """Lightning runs the backward pass and the optimizer, under its own mixed precision and DDP."""

    def __init__(self, task: Task, device: Device) -> None:
        super().__init__()
        self._task = task
        self._place = device
        self.loop = ForeignLoop(device, device.job.args["batch_size"], self._before_timing)
        self.model, self._channels_last = self._build()

    def _build(self) -> tuple[torch.nn.Module, bool]:
        """Return the model, and whether it is channels last."""
        model = self._task.model().to(self._place.where)
        channels_last = choose_layout(self._task, model, self._place)
        compile_checked(self._place, model)
        return model, channels_last

    def _before_timing(self) -> None:
        """There is nothing to capture."""

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._task.optimizer(self.parameters(), fused=self._place.fuses_updates)

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return to_device(batch, self._place, channels_last=self._channels_last)

    def on_train_batch_start(self, batch: Any, index: int) -> None:
        self.loop.before_step(self.model)

    def training_step(self, batch: Any, index: int) -> torch.Tensor:
        return self._task.loss(self.model, batch)

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        self.loop.after_step(outputs["loss"])
        self.trainer.should_stop = not self.loop.running


class ReplayedClassifier(Classifier):
    """Both passes are one graph, which takes Lightning's manual optimization."""

    def _build(self) -> tuple[torch.nn.Module, bool]:
        self.automatic_optimization = False
        self._passes = Trainer(dataclasses.replace(self._task, loader=None), self._place)
        return self._passes.model, self._passes.channels_last

    def _before_timing(self) -> None:
        if self._place.job.compile and self._place.job.checks:
            check_compiled(self._passes, self._passes.next_batch()[0])
        capture_checked(self._passes)

    def training_step(self, batch: Any, index: int) -> torch.Tensor:
        optimizer: Any = self.optimizers()
        loss = self._passes.find_gradients([batch], 1)
        optimizer.step()
        optimizer.zero_grad()
        return loss


def fit(task: Task, device: Device, batches: Iterable[Any]) -> None:
    # A graph would miss the loss scaling that Lightning does for fp16.
    asked = Settings.from_args(device.job.args).graph_capture and device.precision.dtype != torch.float16
    captures = asked and can_capture(device)
    device.job.record(tuning={"graph_capture": captures, "fused_optimizer": device.fuses_updates})
    trainer = lightning.Trainer(
        **placement(device, captures=captures), max_epochs=1, use_distributed_sampler=False, barebones=True
    )
    # In each step the ranks would wait for the device, to hear of a SIGTERM. orch ends all ranks itself.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None
    classifier = (ReplayedClassifier if captures else Classifier)(task, device)
    with classifier.loop:
        trainer.fit(classifier, batches)


def run(job: Job) -> None:
    with Device.open(job) as device:
        described = task(job)
        fit(described, device, described.loader(device) if described.loader else iter(described.batch, None))


if __name__ == "__main__":
    run(Job.load())
