"""Ask Linux how much of a file its page cache holds."""

from __future__ import annotations

import ctypes
import mmap
import os
from pathlib import Path


def cached_pages(path: Path) -> tuple[int, int]:
    """Return how many of a file's pages are cached, and how many it has. The file must not be empty."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    # Python's mmap tells its address only for a writable map, which a file larger than memory can't have.
    # The map is private, since FUSE refuses a shared one of a file that bypasses the cache.
    with path.open("rb") as file:
        size = ctypes.c_size_t(os.fstat(file.fileno()).st_size)
        pages = ctypes.create_string_buffer(-(-size.value // mmap.PAGESIZE))
        address = libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), ctypes.c_long(0))
    failed = libc.mincore(ctypes.c_void_p(address), size, pages)
    libc.munmap(ctypes.c_void_p(address), size)
    if failed:
        raise OSError(ctypes.get_errno(), "mincore failed", str(path))
    return len(pages) - pages.raw.count(0), len(pages)
