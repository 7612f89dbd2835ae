"""Files of checkable random blocks, written and read past the page cache."""

from __future__ import annotations

import errno
import hashlib
import mmap
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from workers import CheckFailedError

from orchestrator.harness.page_cache import cached_pages

PAGE_BYTES = 4096
GIB = 2**30
MAX_CACHED_SHARE = 0.01
FILES_PROBED = 64
MOUNTS = Path("/proc/self/mountinfo")
ZFS_HONOURS_DIRECT = Path("/sys/module/zfs/parameters/zfs_dio_enabled")


class DirectFiles:
    """Writes and reads files in blocks of one size.

    A block is one random pattern times an odd number of its own, in 64-bit words. So no two are alike, a file
    system can neither compress nor deduplicate them, and the sum of each page is known without making it again.
    """

    def __init__(self, block_bytes: int, seed: int, *, checks: bool) -> None:
        self.block_bytes, self._checks = block_bytes, checks
        shape = (block_bytes // PAGE_BYTES, PAGE_BYTES // 8)
        self._pattern = np.random.default_rng(seed % 2**64).integers(2**64, size=shape, dtype=np.uint64)
        self._page_sums = self._pattern.sum(axis=1)
        self._buffer = mmap.mmap(-1, block_bytes, flags=mmap.MAP_PRIVATE)  # direct I/O needs aligned memory
        self._words = np.frombuffer(self._buffer, np.uint64).reshape(shape)

    def write(self, path: Path, blocks: int, label: str) -> Iterator[int]:
        """Write a new file, and yield each block's bytes once they are durable. `label` decides its content."""
        with _opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_DSYNC) as descriptor:
            for block in range(blocks):
                np.multiply(self._pattern, _factor(label, block), out=self._words)
                rest = memoryview(self._buffer)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                yield self.block_bytes

    def read(self, path: Path, blocks: int, label: str) -> Iterator[int]:
        """Read a file, and yield each block's bytes once they are checked."""
        with _opened(path, os.O_RDONLY) as descriptor:
            for block in range(blocks):
                rest = memoryview(self._buffer)
                while rest and (count := os.readv(descriptor, [rest])):
                    rest = rest[count:]
                if rest:
                    raise CheckFailedError("data-intact", f"{path.name} is shorter than it was written.")
                if (
                    self._checks
                    and (self._words.sum(axis=1) != self._page_sums * _factor(label, block)).any()
                ):
                    raise CheckFailedError(
                        "data-intact", f"Block {block} of {path.name} is not as it was written."
                    )
                yield self.block_bytes


def require_uncached(paths: Sequence[Path]) -> None:
    """Raise CheckFailedError if the page cache holds these files, as it does where direct I/O is ignored."""
    counts = [cached_pages(path) for path in paths[:: 1 + len(paths) // FILES_PROBED]]
    share = sum(cached for cached, _ in counts) / sum(pages for _, pages in counts)
    if share > MAX_CACHED_SHARE:
        raise CheckFailedError(
            "uncached",
            f"{share:.0%} of the files' pages are in this node's memory, so the rate would not be the storage's. "
            "Name a folder on a file system that honours O_DIRECT.",
        )


def require_no_zfs_cache(folder: Path) -> None:
    """Raise CheckFailedError on a ZFS that ignores O_DIRECT. Its cache is its own, which Linux can't show."""
    device = folder.stat().st_dev
    mounts = (line.split() for line in MOUNTS.read_text(errors="replace").splitlines())
    kinds = {m[m.index("-") + 1] for m in mounts if m[2] == f"{os.major(device)}:{os.minor(device)}"}
    if "zfs" in kinds and not (ZFS_HONOURS_DIRECT.exists() and ZFS_HONOURS_DIRECT.read_text().strip() == "1"):
        raise CheckFailedError(
            "uncached",
            "This ZFS would answer from its cache. Use OpenZFS 2.3 or later, with zfs_dio_enabled=1.",
        )


def require_room(folder: Path, needed_bytes: int) -> None:
    """Exit if writing this much would leave the file system's other users under 5% of it, or under 10 GiB."""
    usage = shutil.disk_usage(folder)
    reserve = min(usage.total // 20, 10 * GIB)
    if usage.total and usage.free < needed_bytes + reserve:  # some FUSE file systems tell no size
        raise SystemExit(
            f"The folder's file system has {usage.free / GIB:.1f} GiB free, too little to write "
            f"{needed_bytes / GIB:.1f} GiB and leave {reserve / GIB:.1f}. Name another folder, or use a smaller --size."
        )


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    try:
        descriptor = os.open(path, flags | os.O_DIRECT, 0o600)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise SystemExit(
            "The folder's file system refuses O_DIRECT, so the page cache can't be kept out. Name another folder."
        ) from None
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _factor(label: str, block: int) -> np.uint64:
    digest = hashlib.blake2b(f"{label}/{block}".encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest) | 1)
