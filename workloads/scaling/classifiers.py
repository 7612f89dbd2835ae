"""An MLP and a CNN for images shaped like MNIST's, and a vision transformer for ImageNet's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Task

DIGIT_PIXELS = 28
DIGITS = 10


def mlp(job: Job) -> Task:
    def build() -> nn.Module:
        widths = [DIGIT_PIXELS**2, *job.args["widths"]]
        hidden = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(widths[-1], DIGITS))

    return _digits_task(job, build)


def cnn(job: Job) -> Task:
    def build() -> nn.Module:
        first, second, dense = job.args["widths"]
        pooled_pixels = (DIGIT_PIXELS - 4) // 2
        return nn.Sequential(
            *(nn.Conv2d(1, first, 3), nn.ReLU()),
            *(nn.Conv2d(first, second, 3), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()),
            *(nn.Linear(second * pooled_pixels**2, dense), nn.ReLU(), nn.Dropout(0.5)),
            nn.Linear(dense, DIGITS),
        )

    return _digits_task(job, build)


def vit(job: Job) -> Task:
    from timm.models.vision_transformer import Block, VisionTransformer

    from orchestrator.harness.datasets.images import classification_task

    build = partial(
        VisionTransformer,
        img_size=job.args["image_size"],
        num_classes=job.args["classes"],
        embed_dim=job.args["heads"] * job.args["head_size"],
        num_heads=job.args["heads"],
        depth=job.args["layers"],
    )
    optimizer = partial(torch.optim.AdamW, lr=job.args["learning_rate"])
    return replace(classification_task(job, build, optimizer), blocks=(Block,), channels_last=False)


def _digits_task(job: Job, build: Callable[[], nn.Module]) -> Task:
    size = job.args["batch_size"]
    return Task(
        model=build,
        batch=lambda: (torch.randn(size, 1, DIGIT_PIXELS, DIGIT_PIXELS), torch.randint(DIGITS, (size,))),
        loss=lambda model, batch: nn.functional.cross_entropy(model(batch[0]), batch[1]),
        units=size,
        optimizer=partial(torch.optim.AdamW, lr=job.args["learning_rate"]),
        blocks=(nn.Conv2d, nn.Linear),
    )
