"""Generate a seeded image classification data set: a folder of JPEG files for each class.

Run as `python -m orchestrator.harness.datasets.jpegs`, with `count`, `classes`, `width` and `height`.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from orchestrator.harness import Job

# Decoding time follows the compressed size. These two make a 500 x 375 file nearly as large as the
# average of ImageNet's training set, 110 kB.
QUALITY = 92
GRAIN = 24

SHAPE_PIXELS = (96, 24, 6)
PORTRAIT_SHARE = 0.25


@dataclass(frozen=True)
class Jpegs:
    count: int
    classes: int
    width: int
    height: int
    seed: int

    def picture(self, index: int) -> Image.Image:
        """Return a picture with shapes at several scales and fine grain, like a photograph, tinted by class."""
        random = np.random.default_rng([self.seed, 0, index])
        portrait = random.random() < PORTRAIT_SHARE
        width, height = (self.height, self.width) if portrait else (self.width, self.height)
        tint = np.random.default_rng([self.seed, 1, index % self.classes]).integers(256, size=3)
        picture = Image.new("RGB", (1, 1), tuple(tint.tolist()))
        for pixels in SHAPE_PIXELS:
            shapes = random.integers(256, size=(height // pixels + 2, width // pixels + 2, 3), dtype=np.uint8)
            layer = Image.fromarray(shapes)
            picture = Image.blend(picture.resize(layer.size, Image.Resampling.BILINEAR), layer, 0.25)
        smooth = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
        grain = random.integers(-GRAIN, GRAIN + 1, size=(height, width, 1), dtype=np.int16)
        return Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))

    def write(self, folder: Path) -> None:
        def write_one(index: int) -> None:
            path = folder / f"{index % self.classes:05}" / f"{index:08}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            self.picture(index).save(path, quality=QUALITY)

        # NumPy and Pillow release the interpreter's lock, so threads run in parallel.
        with ThreadPoolExecutor() as pool:
            list(pool.map(write_one, range(self.count)))


if __name__ == "__main__":
    job = Job.load()
    Jpegs(**job.args, seed=job.seed).write(job.results_dir)
