"""Write and read a kit's file: a tar archive that `sh` can run, and that ends with the SHA-256 of all before it.

The script is the comment of a pax global header, which tar passes over, and that header's name is the script's
first lines. The archive is not compressed as a whole, so that one member can be read without the rest.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from orchestrator.errors import InputError
from orchestrator.files import CHUNK_BYTES, chunks_of, lock_open_file
from orchestrator.kit.manifest import FILES, MANIFEST, Kit, parse_manifest
from orchestrator.terminal import Progress

CHECKED_VARIABLE = "ORCH_CHECKED_KIT"
"""The variable by which start.sh and orch tell each other the checksum of a kit that one has just read through."""
_FIRST_LINES = "#!/bin/sh\n# An orch kit, and a tar archive. Run it with sh.\n#"
_ID_DIGITS = 12  # as in start.sh
_CHECKSUM_MEMBER = "SHA256"
_TRAILER_BYTES = 3 * tarfile.BLOCKSIZE  # the checksum's block, and the two empty ones that end an archive
_COPY_REMEDY = "Copy it again, in binary mode, or ask for it again. Nothing was loaded."


class Writer:
    """A kit's file that is being written, one tar member after another."""

    def __init__(self, file: IO[bytes], progress: Progress) -> None:
        self._file, self._progress = file, progress
        self.file_sha256 = ""
        """The SHA-256 of the whole file, as `sha256sum` gives it, once it is complete."""

    def add(self, name: str, chunks: Iterable[bytes], executable: bool = False) -> None:
        """Add a file from a stream. Its size is filled in afterwards, so nothing is held in memory or written twice."""
        member = tarfile.TarInfo(name)
        member.mode, member.mtime = 0o755 if executable else 0o644, int(time.time())
        start = self._file.tell()
        self._file.write(member.tobuf(tarfile.GNU_FORMAT))
        for chunk in chunks:
            member.size += self._file.write(chunk)
            self._progress.status(f"Writing {name}: {self._file.tell() / 1e9:.1f} GB so far")
        self._file.write(_padding(member.size))
        self._file.seek(start)
        self._file.write(member.tobuf(tarfile.GNU_FORMAT))  # in this format, of one length whatever the size
        self._file.seek(0, os.SEEK_END)

    def add_file(self, name: str, path: Path) -> None:
        with path.open("rb") as file:
            self.add(name, chunks_of(file), executable=bool(path.stat().st_mode & 0o100))

    def append_checksum(self) -> None:
        """End the archive with the SHA-256 of all before it, and sync the file to disk."""
        member = tarfile.TarInfo(_CHECKSUM_MEMBER)
        member.size, member.mtime = 65, int(time.time())
        self._file.write(member.tobuf(tarfile.GNU_FORMAT))
        digest = _digest(self._file, self._file.tell(), self._progress)
        ending = f"{digest.hexdigest()}\n".encode().ljust(_TRAILER_BYTES, b"\0")
        self._file.write(ending)
        self._file.flush()
        os.fsync(self._file.fileno())
        digest.update(ending)
        self.file_sha256 = digest.hexdigest()


def require_no_kit(path: Path) -> None:
    """Raise InputError if a new kit would replace a file."""
    if path.exists():
        raise InputError(
            f"{path} exists, and runs that come back are verified against it.",
            "Remove it, or choose another name.",
        )


@contextmanager
def writing(path: Path, script: str, progress: Progress) -> Iterator[Writer]:
    """Yield a writer of a kit, which appears at `path` only when it is complete.

    Unlike `atomic_file`'s, the unfinished file has a fixed name, so that it can be its own lock: a second writer
    is refused, a killed writer's file is written over, and no lock file stays in the user's folder.
    """

    def refuse() -> None:
        raise InputError(f"Another orch is writing {path}.", "Wait for it, or choose another name.") from None

    partial = path.with_name(f".{path.name}.partial")
    with os.fdopen(os.open(partial, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o777), "r+b") as file:
        lock_open_file(file, refuse)
        try:
            require_no_kit(path)  # another orch may have finished one while the images were built
            file.truncate()
            file.write(_as_comment(script))
            writer = Writer(file, progress)
            yield writer
            writer.append_checksum()
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        finally:
            progress.clear()


@dataclass(frozen=True)
class KitFile:
    """A kit's file, opened for reading."""

    path: Path
    sha256: str
    """The checksum that the file ends with. It names the kit, and `check` compares the content with it."""

    @classmethod
    def at(cls, path: Path) -> KitFile:
        """Open a kit. Only its start and its end are checked: `check` reads all of it."""
        if not path.is_file():
            raise InputError(f"There is no kit at {path}.", "Give the file that `orch bundle create` wrote.")
        with path.open("rb") as file:
            starts_as_kit = file.read(len(_FIRST_LINES)) == _FIRST_LINES.encode()
            file.seek(max(0, path.stat().st_size - _TRAILER_BYTES))
            trailer = re.fullmatch(rb"([0-9a-f]{64})\n\0+", file.read())
        if not starts_as_kit:
            raise InputError(f"{path} is not a kit, or its start was altered.", _COPY_REMEDY)
        if not trailer:
            raise InputError(f"{path} is cut off or altered: it doesn't end with its checksum.", _COPY_REMEDY)
        return cls(path, trailer[1].decode())

    @property
    def id(self) -> str:
        return self.sha256[:_ID_DIGITS]

    def check(self, progress: Progress) -> None:
        """Raise InputError unless the file's content matches its checksum."""
        with self.path.open("rb") as file:
            found = _digest(file, self.path.stat().st_size - _TRAILER_BYTES, progress).hexdigest()
        if found != self.sha256:
            raise InputError(
                f"{self.path} is damaged or altered: it doesn't match its checksum.", _COPY_REMEDY
            )

    @cached_property
    def kit(self) -> Kit:
        """Return the kit's manifest."""
        with self.open(f"{FILES}/{MANIFEST}") as file:
            return parse_manifest(file.read(), str(self.path))

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if name not in self._members:
            raise InputError(f"{self.path} lacks {name}.", "Ask for the kit again.")
        with tarfile.open(self.path, "r:") as archive:
            file = archive.extractfile(self._members[name])
            assert file
            yield file

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size in bytes of each file under one of the kit's folders, by its name within that."""
        inside = (member for name, member in self._members.items() if name.startswith(f"{folder}/"))
        return {member.name.removeprefix(f"{folder}/"): member.size for member in inside}

    def extract(self, folder: str, destination: Path, progress: Progress) -> None:
        """Unpack one of the kit's folders into `destination`."""
        for name in self.sizes(folder):
            progress.status(f"Unpacking {name}")
            path = destination / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with self.open(f"{folder}/{name}") as source, path.open("xb") as copy:
                shutil.copyfileobj(source, copy, CHUNK_BYTES)
            path.chmod(0o755 if self._members[f"{folder}/{name}"].mode & 0o100 else 0o644)

    @cached_property
    def _members(self) -> dict[str, tarfile.TarInfo]:
        try:
            with tarfile.open(self.path, "r:") as archive:
                members = archive.getmembers()
        except tarfile.TarError as error:
            raise InputError(f"{self.path} is damaged: {error}.", _COPY_REMEDY) from error
        for member in members:
            name = PurePosixPath(member.name)
            if not member.isreg() or name.is_absolute() or ".." in name.parts or str(name) != member.name:
                raise InputError(f"{self.path} holds {member.name!r}, which no kit may.", "Ask for it again.")
        return {member.name: member for member in members}


def _as_comment(script: str) -> bytes:
    """Return a pax global header whose comment is the script."""
    record = f" comment=\n{script}\n".encode()
    digits = len(str(len(record) + len(str(len(record)))))  # a record's length counts its own digits
    record = str(len(record) + digits).encode() + record
    header = tarfile.TarInfo(_FIRST_LINES)
    header.type, header.size = tarfile.XGLTYPE, len(record)
    return header.tobuf(tarfile.USTAR_FORMAT) + record + _padding(len(record))


def _digest(file: IO[bytes], size_bytes: int, progress: Progress) -> hashlib._Hash:
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(min(CHUNK_BYTES, size_bytes - file.tell())):
        digest.update(chunk)
        progress.status(f"Reading the kit for its checksum: {file.tell() / size_bytes:.0%}")
    progress.clear()
    return digest


def _padding(size_bytes: int) -> bytes:
    return bytes(-size_bytes % tarfile.BLOCKSIZE)
