"""The video data set: its recipe, which running this file follows, and the decoding of clips from it."""

from __future__ import annotations

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import numpy as np

from orchestrator.harness import Job
from orchestrator.harness.datasets.jpegs import Jpegs

FRAMES_PER_SECOND = 30
BITS_PER_PIXEL = 0.2
"""1.8 Mbit/s at 640 x 480, as for video on the web. Decoding time follows the compressed size."""


@dataclass(frozen=True)
class Videos:
    count: int
    frames: int
    width: int
    height: int
    seed: int

    def write_one(self, path: Path, index: int) -> None:
        """A camera pans across a picture."""
        side = max(self.width, self.height) + 2 * self.frames
        scene = np.asarray(Jpegs(self.count, self.count, side, side, self.seed).picture(index))
        with av.open(str(path), "w") as container:
            stream = container.add_stream("mpeg4", FRAMES_PER_SECOND, width=self.width, height=self.height)
            stream.bit_rate = round(BITS_PER_PIXEL * self.width * self.height * FRAMES_PER_SECOND)
            stream.thread_count = 1  # Or the file would depend on the number of cores.
            for time in range(self.frames):
                view = scene[time : time + self.height, 2 * time : 2 * time + self.width]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(view), "rgb24")))
            container.mux(stream.encode(None))

    def write(self, folder: Path) -> None:
        paths = [folder / f"{index:06}.mp4" for index in range(self.count)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.write_one, paths, range(self.count)))


def decode_clip(path: Path, frames: int, stride: int) -> np.ndarray:
    """Every `stride`th frame from a random start, as bytes by frame, row, column and colour."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        stream.thread_count = 1  # The loader's workers are the parallelism.
        span = (frames - 1) * stride + 1
        if span > stream.frames:
            raise ValueError(
                f"A clip spans {span} frames, and {path.name} has {stream.frames}. Lower `frame_stride`."
            )
        start = random.randint(0, stream.frames - span)
        wanted = islice(container.decode(stream), start, start + span, stride)
        return np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in wanted])


if __name__ == "__main__":
    job = Job.load()
    Videos(**job.args, seed=job.seed).write(job.results_dir)
