"""Writing, hashing and locking files so that a crash or a second orch can't corrupt them."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, even after a power cut. A link at `path` is replaced."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def create_empty(path: Path) -> None:
    """Exclusive creation follows no link that a workload may have left under this name."""
    with suppress(FileExistsError, PermissionError):
        path.open("x").close()


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()  # not file_digest, which other nodes' Python 3.10 lacks
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def value_sha256(value: object) -> str:
    """The hash of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def source_files(folder: Path) -> list[Path]:
    """The files under a folder, in a fixed order, less hidden ones and bytecode."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.is_file())


def folder_sha256(folder: Path) -> str:
    return value_sha256(
        {path.relative_to(folder).as_posix(): file_sha256(path) for path in source_files(folder)}
    )


@contextmanager
def exclusive(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock that other processes respect, and that the kernel frees if this one dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
