"""One worker's part of the data."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.harness import Job


class Corrupt(Exception):
    """Storage gave back something other than what was written."""


@dataclass(frozen=True)
class Shard:
    """Workers own separate parts, so that each can evict what it has read without disturbing the others."""

    job: Job
    index: int
    count: int

    def of(self, items: int) -> range:
        start = items * self.index // self.count
        return range(start, max(start + 1, items * (self.index + 1) // self.count))

    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.job.seed, self.index])

    def evict(self, path: Path, start: int = 0, length: int = 0) -> None:
        """A real data set is far larger than memory, so training never finds a sample in the page cache."""
        if self.job.args["evict"]:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_DONTNEED)


def write_back(folder: Path) -> None:
    """Data that was only just generated is not on storage yet, and can't be evicted until it is."""
    for path in folder.rglob("*.*"):
        with contextlib.suppress(OSError), path.open("rb") as file:  # Read-only file systems may refuse.
            os.fdatasync(file.fileno())
