"""Load the token corpus as packed sequences, with no padding."""

from __future__ import annotations

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from orchestrator.harness import Job
from orchestrator.harness.datasets import data_folder
from orchestrator.harness.datasets.tokens import FILE
from orchestrator.harness.pytorch import Device, data_loader


class Sequences(Dataset):
    def __init__(self, job: Job, length: int, vocabulary: int) -> None:
        self._tokens = np.load(data_folder(job) / FILE, mmap_mode="r")
        self._length = length
        self._vocabulary = vocabulary
        if length > len(self._tokens):
            raise SystemExit(
                f"The data set has {len(self._tokens)} tokens, too few for a sequence of {length}."
            )

    def __len__(self) -> int:
        return len(self._tokens) // self._length

    def __getitem__(self, index: int) -> torch.Tensor:
        tokens = self._tokens[index * self._length : (index + 1) * self._length]
        return torch.from_numpy(tokens.astype(np.int64) % self._vocabulary)


def token_loader(device: Device, batch_size: int, length: int, vocabulary: int) -> DataLoader:
    """Return an endless loader of this rank's batches of token ids. One worker keeps up with any device."""
    workers = min(1, device.job.loader_workers)
    return data_loader(Sequences(device.job, length, vocabulary), device, batch_size, num_workers=workers)
