"""A sharded checkpoint and a data set of small files, in the launch's own new folder on the file system."""

from __future__ import annotations

import itertools
import math
import random
import secrets
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import workers
from direct_files import PAGE_BYTES, DirectFiles, require_no_zfs_cache, require_room, require_uncached

from orchestrator.harness import Job


class Stream:
    """One worker's files, which are a part of one device's shard."""

    def __init__(self, job: Job, folder: Path, block_bytes: int, blocks: int) -> None:
        self._job, self._folder, self._block_bytes = job, folder, block_bytes
        each = max(1, int(job.args["file_kib"] * 1024) // block_bytes)
        self._lengths = [min(each, blocks - first) for first in range(0, blocks, each)]
        """Each file's number of blocks."""
        self._written: dict[Path, tuple[int, str]] = {}
        """The blocks that each file holds so far, and the label of its content."""

    def prepare(self) -> None:
        self._folder.mkdir(parents=True)
        self._files = DirectFiles(self._block_bytes, self._job.seed, checks=self._job.checks)

    def finish(self) -> None:
        require_uncached(list(self._written))
        for path in self._written:  # side by side, this is far quicker than orch's own clearing up
            path.unlink()

    def _write(self) -> Iterator[int]:
        """Write every file with new content, in place of the old, so that the space in use never grows."""
        for number, blocks in enumerate(self._lengths):
            path, label = self._folder / f"{number:06}", secrets.token_hex(8)
            if path in self._written:
                path.unlink()
            require_room(self._folder, blocks * self._block_bytes)  # other nodes may be writing there too
            for done, moved in enumerate(self._files.write(path, blocks, label), 1):
                self._written[path] = done, label
                yield moved

    def _read(self, paths: list[Path]) -> Iterator[int]:
        for path in paths:
            yield from self._files.read(path, *self._written[path])


class Writer(Stream):
    """Writes checkpoint after checkpoint, and reads back what is there at the end."""

    def steps(self) -> Iterator[int]:
        while True:
            yield from self._write()

    def finish(self) -> None:
        if self._job.checks:
            deque(self._read(list(self._written)), maxlen=0)
        super().finish()


class Reader(Stream):
    """Writes its files once, untimed, and then reads them all again and again."""

    def prepare(self) -> None:
        super().prepare()
        deque(self._write(), maxlen=0)
        require_uncached(list(self._written))

    def steps(self) -> Iterator[int]:
        while True:
            yield from self._read(list(self._written))


class Loader(Reader):
    """Reads batches of files, in a new random order in each epoch."""

    def steps(self) -> Iterator[int]:
        chance, paths = random.Random(f"{self._job.seed}/{self._folder.name}"), list(self._written)
        reads = (moved for _ in itertools.count() for moved in self._read(chance.sample(paths, len(paths))))
        while True:
            yield sum(itertools.islice(reads, self._job.args["files_per_step"]))


def write_checkpoint(job: Job) -> None:
    _measure(job, Writer, job.args["block_kib"])


def restore_checkpoint(job: Job) -> None:
    _measure(job, Reader, job.args["block_kib"])


def read_dataset(job: Job) -> None:
    _measure(job, Loader, job.args["file_kib"])


def _measure(job: Job, kind: type[Writer | Reader], block_kib: float) -> None:
    folder, block_bytes = Path(job.folders["storage"]), int(block_kib * 1024)
    shards, each = max(1, len(job.device_ids)), job.args["workers_per_device"]
    if block_bytes < 1 or block_bytes % PAGE_BYTES:
        raise SystemExit(
            f"Direct I/O moves whole pages, so a block of {block_kib} KiB won't do. Use a multiple of 4."
        )
    if min(each, job.args["total_mib"], job.args.get("files_per_step", 1)) < 1:
        raise SystemExit("workers_per_device, total_mib and files_per_step must each be 1 or more.")
    blocks = math.ceil(job.args["total_mib"] * 2**20 / (shards * each * block_bytes))
    require_room(folder, shards * each * blocks * block_bytes)
    require_no_zfs_cache(folder)
    places = (
        folder / f"shard{shard}" / f"part{shard * each + n}" for shard in range(shards) for n in range(each)
    )
    workers.run(job, [kind(job, place, block_bytes, blocks) for place in places])
    job.check("uncached", True)
    if job.checks:
        job.check("data-intact", True)
