"""Loaders that never run out, so that no epoch's end falls inside a measurement."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from orchestrator.harness import Job


@dataclass(frozen=True)
class EndlessShuffle:
    """One rank's share of a data set's indices, shuffled anew for each pass. Ranks' shares don't overlap."""

    count: int
    seed: int
    rank: int = 0
    ranks: int = 1

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed)
        passes = -(-self.ranks // self.count)
        while True:
            order = torch.cat([torch.randperm(self.count, generator=generator) for _ in range(passes)])
            yield from order[self.rank :: self.ranks].tolist()


def data_folder(job: Job) -> Path:
    if job.data_dir is None:
        raise ValueError(f"{job.benchmark} reads a data set, but its job has none. Give it a `dataset`.")
    return Path(job.data_dir)


def endless_loader(
    job: Job, dataset: Dataset, batch_size: int, collate: Callable[[list[Any]], Any] | None = None
) -> DataLoader:
    """This rank's batches, made by the job's loader workers, in pinned memory on an accelerator."""
    return DataLoader(
        dataset,
        batch_size=batch_size,
        sampler=EndlessShuffle(len(dataset), job.seed, job.rank, job.world_size),
        collate_fn=collate,
        num_workers=job.loader_workers,
        pin_memory=job.arch != "cpu",
        generator=torch.Generator().manual_seed(job.seed + job.rank),
    )
