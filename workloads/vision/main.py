"""Training an image classifier from torchvision or timm."""

from __future__ import annotations

from functools import partial

import torch
import torchvision
from torch import nn

from orchestrator.harness import Job
from orchestrator.harness.datasets.images import classification_task
from orchestrator.harness.pytorch import Task, train


def build(job: Job) -> nn.Module:
    library, _, name = job.args["model"].partition("/")
    options = {"num_classes": job.args["classes"], **job.args.get("model_options", {})}
    if library == "torchvision":
        return torchvision.models.get_model(name, **options)
    if library == "timm":
        import timm

        return timm.create_model(name, **options)
    raise SystemExit(
        f"The argument `model` must be torchvision/NAME or timm/NAME, not {job.args['model']!r}."
    )


def task(job: Job) -> Task:
    return classification_task(job, partial(build, job), partial(torch.optim.SGD, **job.args["sgd"]))


if __name__ == "__main__":
    job = Job.load()
    train(job, task(job))
