"""Batches of decoded and augmented JPEG files."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from shard import Corrupt, Shard

from orchestrator.harness.datasets import data_folder

AREA_SHARES = (0.08, 1.0)
MAX_ASPECT = 4 / 3


def batches(shard: Shard) -> Iterator[np.ndarray]:
    size, pixels = shard.job.args["batch_size"], shard.job.args["image_size"]
    random = shard.random()
    paths = _endless(shard, random)
    while True:
        yield np.stack([augmented(next(paths), pixels, random) for _ in range(size)])


def augmented(path: Path, pixels: int, random: np.random.Generator) -> np.ndarray:
    """A random part of the picture, resized and perhaps flipped."""
    try:
        with Image.open(path) as file:
            picture = file.convert("RGB")
    except OSError as error:
        raise Corrupt(f"{path.name} can't be decoded: {error}") from error
    area = picture.width * picture.height * random.uniform(*AREA_SHARES)
    aspect = MAX_ASPECT ** random.uniform(-1, 1)
    width, height = (
        min(picture.width, math.sqrt(area * aspect)),
        min(picture.height, math.sqrt(area / aspect)),
    )
    left, top = random.random() * (picture.width - width), random.random() * (picture.height - height)
    box = (int(left), int(top), int(left + width), int(top + height))
    picture = picture.resize((pixels, pixels), Image.Resampling.BILINEAR, box)
    return np.asarray(
        picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else picture
    )


def _endless(shard: Shard, random: np.random.Generator) -> Iterator[Path]:
    paths = sorted(data_folder(shard.job).glob("*/*.jpg"))
    while True:
        for index in random.permutation(shard.of(len(paths))):
            shard.evict(paths[index])
            yield paths[index]
