"""A sparse matrix of counts in compressed rows: its recipe, and batches of its rows through a memory map."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from shard import Corrupt, Shard

from orchestrator.harness import Job
from orchestrator.harness.datasets import data_folder

ENTRY = np.dtype([("column", "<u4"), ("count", "<f4")])
ENTRIES, OFFSETS, SUMS = "entries.bin", "offsets.npy", "sums.npy"


def write(folder: Path, seed: int, rows: int, columns: int, mean_entries: int) -> None:
    random = np.random.default_rng(seed)
    lengths = random.gamma(4, mean_entries / 4, rows).astype(np.int64).clip(1, columns)
    sums = np.empty(rows, np.uint64)
    with (folder / ENTRIES).open("wb") as file:
        for index, length in enumerate(lengths):
            row = np.empty(length, ENTRY)
            stride = columns // length  # One column in each stretch is sorted and distinct, at no cost.
            row["column"] = np.arange(length) * stride + random.integers(stride, size=length)
            row["count"] = random.geometric(0.4, length)
            sums[index] = row.view("<u8").sum()
            file.write(row.tobytes())
    np.save(folder / OFFSETS, np.concatenate([[0], lengths.cumsum()]))
    np.save(folder / SUMS, sums)


def batches(shard: Shard) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each is its rows' offsets and their entries. Every row is checked against the sum stored for it."""
    sums = np.load(data_folder(shard.job) / SUMS)
    rows = _endless(shard)
    while True:
        indices, parts = zip(*islice(rows, shard.job.args["batch_size"]), strict=True)
        words = np.concatenate(parts)
        offsets = np.cumsum([0, *map(len, parts)])
        wrong = np.add.reduceat(words, offsets[:-1]) != sums[list(indices)]
        if wrong.any():
            raise Corrupt(f"row {indices[wrong.argmax()]} differs from what was written")
        yield offsets, words.view(ENTRY)


def _endless(shard: Shard) -> Iterator[tuple[int, np.ndarray]]:
    folder, random = data_folder(shard.job), shard.random()
    offsets = np.load(folder / OFFSETS)
    mine = shard.of(len(offsets) - 1)
    start, end = (int(offsets[row]) * ENTRY.itemsize for row in (mine.start, mine.stop))
    with (folder / ENTRIES).open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    mapped.madvise(mmap.MADV_RANDOM)  # Else the host's read-ahead setting would decide how much is read.
    words = np.frombuffer(mapped, "<u8")
    while True:
        if shard.job.args["evict"]:
            mapped.madvise(mmap.MADV_DONTNEED)  # Pages can't be evicted while they are mapped.
            shard.evict(folder / ENTRIES, start, end - start)
        for row in random.permutation(mine):
            yield row, words[offsets[row] : offsets[row + 1]].copy()


if __name__ == "__main__":
    job = Job.load()
    write(job.results_dir, job.seed, **job.args)
