"""Write files atomically, lock them and hash them, so that a crash or a second orch can't corrupt one.

This module is sent to other nodes: it may use only the standard library of Python 3.10.
"""

from __future__ import annotations

import fcntl
import glob
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

CHUNK_BYTES = 1 << 20


@contextmanager
def atomic_file(path: Path, mode: int = 0o666, *, sole_writer: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` when the block ends well, and is deleted otherwise.

    Readers see the old file or the new one, even after a power cut. A link at `path` is replaced, not followed.
    A `sole_writer` first deletes the unfinished files that killed writers left, which matters for large ones.
    """
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.*.partial") if sole_writer else ():
        abandoned.unlink()
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, `.NAME.partial`, that replaces `path` when the block ends well.

    The caller holds a lock for `path`, because what a killed writer left is deleted first.
    """
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        shutil.rmtree(path, ignore_errors=True)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_atomically(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    """Write a whole file through `atomic_file`."""
    with atomic_file(path, mode) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def create_empty(path: Path) -> None:
    """Create an empty file unless the name is taken, without following a link that a workload left there."""
    with suppress(FileExistsError, PermissionError):
        path.open("x").close()


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of an open file, a mebibyte at a time."""
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def file_sha256(path: Path) -> str:
    """Return the SHA-256 of a file's bytes."""
    digest = hashlib.sha256()  # not file_digest, which other nodes' Python 3.10 lacks
    with path.open("rb") as file:
        for chunk in chunks_of(file):
            digest.update(chunk)
    return digest.hexdigest()


def value_sha256(value: object) -> str:
    """Return the SHA-256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def source_files(folder: Path) -> list[Path]:
    """Return the files under a folder in a fixed order, without hidden ones and bytecode."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=_raise_unless_absent):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.is_file())


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def file_checksums(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each of a folder's source files, by its path within the folder."""
    return {path.relative_to(folder).as_posix(): file_sha256(path) for path in source_files(folder)}


def folder_sha256(folder: Path) -> str:
    """Return one SHA-256 over the names and contents of a folder's source files."""
    return value_sha256(file_checksums(folder))


@contextmanager
def exclusive(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock that other processes respect, and that the kernel frees if this one dies.

    If another process has it, `on_wait` is called before waiting. It can raise, to refuse instead.
    On a cluster file system with no locks, the block runs unlocked.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        lock_open_file(file, on_wait)
        yield


def lock_open_file(file: IO[Any], on_wait: Callable[[], None] = lambda: None) -> bool:
    """Lock a file until it is closed, as `exclusive` does. Return False if its file system has no locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        on_wait()
        fcntl.flock(file, fcntl.LOCK_EX)
    except OSError:
        return False
    return True


def has_locks(folder: Path) -> bool:
    """Return whether the file system of a writable folder has locks. Lustre and NFS may be mounted without."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        return lock_open_file(file)
