"""Make data loaders, and copy each batch to the device."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader, Dataset, Sampler

from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.loader_wait import LoaderWait
from orchestrator.harness.pytorch.task import Batch, Task

RESIDENT_BATCHES = 4


def to_device(batch: Batch, device: Device, *, channels_last: bool = False) -> Batch:
    """Return the batch on the device, without waiting for the copy."""

    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            moved = leaf.to(device.where, non_blocking=True)
            return moved.to(memory_format=torch.channels_last) if channels_last and moved.ndim == 4 else moved
        if hasattr(leaf, "to"):
            return leaf.to(device.where, non_blocking=True)
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            return dataclasses.replace(leaf, **tree_map(move, vars(leaf)))
        return leaf

    return tree_map(move, batch)


def data_loader(dataset: Dataset[Any], device: Device, batch_size: int, **options: Any) -> DataLoader[Any]:
    """Return an endless, shuffled loader of this rank's share of the data, with workers and pinned memory."""
    return DataLoader(
        dataset,
        batch_size=batch_size,
        sampler=_EndlessShuffle(len(dataset), device),
        generator=torch.Generator().manual_seed(device.job.seed + device.rank),
        **{"num_workers": device.job.loader_workers, "pin_memory": device.accelerated, **options},
    )


class _EndlessShuffle(Sampler[int]):
    """A sampler in which one shuffled epoch runs into the next.

    Generated data sets are small, and workers that drained at the end of each epoch would stall far more
    often than they do on a real one.
    """

    def __init__(self, length: int, device: Device) -> None:
        self._length = length
        self._device = device

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self._device.job.seed)
        epochs = (torch.randperm(self._length, generator=generator).tolist() for _ in itertools.count())
        indices = itertools.chain.from_iterable(epochs)
        return itertools.islice(indices, self._device.rank, None, self._device.ranks)


def feed(task: Task, device: Device, wait: LoaderWait, *, channels_last: bool) -> Iterator[tuple[Batch, int]]:
    """Return an endless iterator of microbatches on the device, each with its units."""

    def placed(batch: Batch) -> tuple[Batch, int]:
        units = task.units(batch) if callable(task.units) else task.units
        return to_device(batch, device, channels_last=channels_last), int(units)

    if task.loader is None:
        return itertools.cycle([placed(task.batch()) for _ in range(RESIDENT_BATCHES)])
    return map(placed, wait.timed(_repeated(task.loader(device))))


def _repeated(loader: Iterable[Batch]) -> Iterator[Batch]:
    while True:
        empty = True
        for batch in loader:
            empty = False
            yield batch
        if empty:
            raise SystemExit("The task's loader has no batches, or cannot be read a second time.")
