"""Measure the size of a data set's files, and how much of them the page cache holds."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from orchestrator.harness.page_cache import cached_pages

FILES_PROBED = 1000
COLD_BELOW, WARM_ABOVE = 0.05, 0.95


def measure_storage(data_path: str | Path | None, *, evict: bool) -> dict[str, Any]:
    """Return a result's fields on the data's size and cache state, after evicting just its files if asked."""
    if not data_path:
        return {}
    if not os.path.exists(data_path):  # noqa: PTH110 (Path.exists raises where a folder is closed to us)
        warnings.warn(f"{data_path} is not a file or folder here, so its size is unknown.", RuntimeWarning, 2)
        return {}
    sizes = _file_sizes(Path(data_path))
    if evict and hasattr(os, "posix_fadvise"):
        for path in sizes:
            _evict(path)
    fraction = _cached_fraction([path for path in sizes if sizes[path]])
    state = _cache_state(fraction)
    if evict and state != "cold":
        why = "Files stay cached while they are mapped, or if their file system lives in memory."
        message = f"A cold cache was asked for, but the state of {data_path} is {state}. {why}"
        warnings.warn(message, RuntimeWarning, 2)
    return {"disk_size_mb": sum(sizes.values()) / 2**20, "cache_state": state, "cached_fraction": fraction}


def _cache_state(fraction: float | None) -> str:
    if fraction is None:
        return "unknown"
    return "cold" if fraction < COLD_BELOW else "warm" if fraction > WARM_ABOVE else "partial"


def _file_sizes(root: Path) -> dict[Path, int]:
    """Return the apparent size of each file under `root`. A file with several names counts once."""
    found = {}
    below = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    for path in (root, *below):
        with contextlib.suppress(OSError):
            if path.is_file():
                status = path.stat()
                found[status.st_dev, status.st_ino] = path, status.st_size
    return dict(found.values())


def _evict(path: Path) -> None:
    with contextlib.suppress(OSError), path.open("rb") as file:  # What stays cached is reported afterwards.
        with contextlib.suppress(OSError):
            os.fdatasync(file.fileno())  # Pages that are not yet written can't be dropped.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _cached_fraction(paths: list[Path]) -> float | None:
    pages = cached = 0
    for path in paths[:: 1 + len(paths) // FILES_PROBED]:
        # For another user's read-only file, Linux answers that every page is cached.
        with contextlib.suppress(OSError):
            if sys.platform == "linux" and (path.stat().st_uid == os.getuid() or os.access(path, os.W_OK)):
                held, length = cached_pages(path)
                cached, pages = cached + held, pages + length
    return cached / pages if pages else None
