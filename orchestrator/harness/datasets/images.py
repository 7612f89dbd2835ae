"""Load and transform the JPEG data set as an ImageNet training run does."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from orchestrator.harness import Job
from orchestrator.harness.datasets import data_folder
from orchestrator.harness.pytorch import Device, Task, data_loader

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def random_crop(image_size: int, scale: tuple[float, float] = (0.08, 1.0)) -> Callable[[Any], torch.Tensor]:
    """Return a transform that crops and flips a picture at random.

    Pixels stay bytes, which quarters the traffic between the workers and the device.
    """
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(image_size, scale),
            transforms.RandomHorizontalFlip(),
            transforms.PILToTensor(),
        ]
    )


def image_folder(job: Job, transform: Callable[[Any], Any]) -> ImageFolder:
    """Return the job's data set as pairs of a picture and its class.

    `transform` gets the decoded Pillow image, in a loader worker.
    """
    return ImageFolder(data_folder(job), transform)


def image_loader(
    device: Device, batch_size: int, transform: Callable[[Any], Any], **options: Any
) -> DataLoader:
    """Return an endless loader of this rank's `[images, labels]` batches."""
    return data_loader(image_folder(device.job, transform), device, batch_size, **options)


def random_pixels(*shape: int) -> torch.Tensor:
    return torch.randint(256, shape, dtype=torch.uint8)


def normalize(pixels: torch.Tensor) -> torch.Tensor:
    """Convert bytes shaped (..., 3, height, width) to the floats that models expect, on the same device."""
    mean, std = _statistics(pixels.device)
    return (pixels - mean) / std


@cache
def _statistics(device: torch.device) -> tuple[torch.Tensor, ...]:
    """Return ImageNet's mean and standard deviation on a device.

    They are cached there, since copying even six numbers would make the host wait at each step.
    """
    return tuple(torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device).mul(255).view(2, 3, 1, 1))


def classification_task(job: Job, model: Callable[[], nn.Module], optimizer: Callable[..., Any]) -> Task:
    """Return the task of training an image classifier, on the job's data set if it has one.

    The loss is cross-entropy. It reads the arguments `batch_size`, `image_size` and `classes`.
    """
    size, pixels, classes = job.args["batch_size"], job.args["image_size"], job.args["classes"]
    return Task(
        model=model,
        batch=lambda: (random_pixels(size, 3, pixels, pixels), torch.randint(classes, (size,))),
        loader=(lambda device: image_loader(device, size, random_crop(pixels))) if job.data_dir else None,
        loss=lambda model, batch: nn.functional.cross_entropy(model(normalize(batch[0])), batch[1]),
        units=size,
        optimizer=optimizer,
        channels_last=True,
    )
