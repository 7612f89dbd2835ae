"""Reading the JPEG data set as an ImageNet training run does."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from orchestrator.harness import Job
from orchestrator.harness.datasets.loaders import data_folder, endless_loader

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def random_crop(image_size: int, scale: tuple[float, float] = (0.08, 1.0)) -> Callable[[Any], torch.Tensor]:
    """A random crop and flip. Pixels stay bytes, a quarter of the traffic between workers and device."""
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(image_size, scale),
            transforms.RandomHorizontalFlip(),
            transforms.PILToTensor(),
        ]
    )


def image_loader(job: Job, batch_size: int, transform: Callable[[Any], Any]) -> DataLoader:
    """Endless `[images, labels]` batches. `transform` gets a decoded Pillow image, in a loader worker."""
    return endless_loader(job, ImageFolder(data_folder(job), transform), batch_size)


def normalize(pixels: torch.Tensor) -> torch.Tensor:
    """Bytes shaped (..., 3, height, width) as the floats that models expect, on the device where they are."""
    mean, std = _statistics(pixels.device)
    return (pixels - mean) / std


@cache
def _statistics(device: torch.device) -> tuple[torch.Tensor, ...]:
    """Kept on the device, since copying even six numbers there would make the host wait at each step."""
    return tuple(torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device).mul(255).view(2, 3, 1, 1))
