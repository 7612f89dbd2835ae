"""Pack and unpack run archives. A run may come from a stranger, so only plain files are taken, within limits."""

from __future__ import annotations

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from orchestrator.errors import InputError
from orchestrator.files import CHUNK_BYTES, atomic_file
from orchestrator.results.layout import PLAN

SUFFIXES = (".zip", ".tar.gz", ".tgz", ".tar.zst", ".tar")
MAX_WRAPPING_FOLDERS = 8
_ZIP, _GZIP, _ZSTANDARD = (b"PK\x03\x04", b"PK\x05\x06"), b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_OS_METADATA = {"__macosx", ".ds_store", "thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class UnpackLimits:
    """The limits on what an archive may unpack to. A run of 10,000 launches is well within them."""

    entries: int = 500_000
    total_bytes: int = 16 << 30
    expansion: int = 1000
    """The most that an archive may unpack to, as a multiple of its size. It applies above `floor_bytes`."""
    floor_bytes: int = 256 << 20
    depth: int = 16
    header_bytes: int = 1 << 20
    """The largest size of an extended tar header, which `tarfile` reads into memory whole."""


LIMITS = UnpackLimits()


class _Entry(NamedTuple):
    name: str
    size_bytes: int
    open: Callable[[], IO[bytes] | None] | None
    """A function that opens a plain file. It is None for a folder, a link, a device or a pipe."""


def is_os_metadata(name: str) -> bool:
    """Return whether this names a file that Windows or macOS leaves behind, such as .DS_Store."""
    return name.lower() in _OS_METADATA or name.startswith("._") or name.endswith(":Zone.Identifier")


def stem(path: Path) -> str:
    """Return the name of the run at `path`, without an archive's suffix."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 - names `.` without following a link
    return next((name[: -len(end)] for end in SUFFIXES if name.lower().endswith(end)), name) or name


def walk(folder: Path) -> Iterator[tuple[str, bool]]:
    """Yield each file's path under a folder, in order, and whether it is a plain file. Litter is skipped."""
    pending = [("", folder)]
    while pending:
        prefix, parent = pending.pop()
        entries = sorted((e for e in os.scandir(parent) if not is_os_metadata(e.name)), key=lambda e: e.name)
        below = [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
        pending += [(f"{prefix}{entry.name}/", Path(entry.path)) for entry in reversed(below)]
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name, entry.is_file(follow_symlinks=False)


@contextmanager
def opened(path: Path, limits: UnpackLimits = LIMITS) -> Iterator[Path]:
    """Yield the folder that holds a run's files. An archive is unpacked until the block ends."""
    if path.is_dir():
        yield _unwrapped(path)
        return
    if not path.is_file():
        raise InputError(
            f"There is no run at {path}.", "Give a run's folder, or a .zip, .tar.gz or .tar.zst of it."
        )
    with tempfile.TemporaryDirectory(prefix="orch-run-") as scratch:
        folder = Path(scratch, stem(path))
        folder.mkdir()
        _unpack(path, folder, limits)
        yield _unwrapped(folder)


def pack(folder: Path, archive: Path) -> None:
    """Write a run's plain files, under one folder, in the format that the archive's suffix names."""
    suffix = next((end for end in SUFFIXES if archive.name.lower().endswith(end)), None)
    if suffix is None:
        raise InputError(f"{archive.name} names no archive format.", "End it in .zip, .tar.gz or .tar.zst.")
    files = {f"{stem(folder)}/{name}": folder / name for name, plain in walk(folder) if plain}
    with atomic_file(archive) as file:
        if suffix == ".zip":
            _pack_zip(files, file)
        else:
            _pack_tar(files, file, suffix)


def _unwrapped(folder: Path) -> Path:
    """Go down through folders that hold one folder and no file of a run, as `tar c runs/x` leaves them."""
    inner = folder
    for _ in range(MAX_WRAPPING_FOLDERS):
        entries = [e for e in os.scandir(inner) if not is_os_metadata(e.name) and not e.name.startswith(".")]
        is_run = any(e.name in (PLAN, "SHA256SUMS") or e.name.endswith(".data") for e in entries)
        below = [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
        if is_run or len(below) != 1:
            return inner
        inner = Path(below[0].path)
    return folder


def _unpack(archive: Path, folder: Path, limits: UnpackLimits) -> None:
    import gzip
    import tarfile
    import zipfile
    import zlib

    import zstandard

    room_bytes = min(limits.total_bytes, max(limits.floor_bytes, limits.expansion * archive.stat().st_size))
    advice = "If you trust it, unpack it yourself and give the folder."
    damage = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, zstandard.ZstdError)
    used_bytes = 0
    try:
        with archive.open("rb") as file:
            for count, entry in enumerate(_entries(file, limits), start=1):
                used_bytes += entry.size_bytes
                if count > limits.entries:
                    raise InputError(f"{archive} has more than {limits.entries:,} entries.", advice)
                if used_bytes > room_bytes:
                    raise InputError(f"{archive} unpacks to more than {room_bytes >> 20:,} MiB.", advice)
                _extract(entry, folder, archive, limits)
    # zipfile raises RuntimeError for a password or an unknown compression, and ValueError for bad offsets.
    except (*damage, EOFError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{archive} is not a readable .zip, .tar.gz or .tar.zst archive ({error}).",
            "If it was cut short or has a password, ask for it again. A run's folder will also do.",
        ) from error


def _extract(entry: _Entry, folder: Path, archive: Path, limits: UnpackLimits) -> None:
    # Windows PowerShell writes backslashes into the names in a zip.
    parts = [part for part in re.split(r"[/\\]", entry.name) if part not in ("", ".")]
    if entry.open is None or not parts or any(map(is_os_metadata, parts)):
        return
    remedy = "Ask for the run to be packed again."
    if ".." in parts:
        raise InputError(f"{archive} holds {entry.name!r}, which points outside it.", remedy)
    if len(parts) > limits.depth or any(len(os.fsencode(part)) > 255 for part in parts):
        raise InputError(f"{archive} holds a path too long for a run: {entry.name[:80]!r}.", remedy)
    target = folder.joinpath(*parts)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            if source := entry.open():
                with source:
                    shutil.copyfileobj(source, file, CHUNK_BYTES)
    except (FileExistsError, NotADirectoryError) as error:
        # Tools disagree on which copy wins, so an auditor and orch could be shown different files.
        raise InputError(f"{archive} holds {entry.name!r} twice.", remedy) from error


def _entries(file: IO[bytes], limits: UnpackLimits) -> Iterator[_Entry]:
    """Return the entries of a zip or tar archive, telling its format from its first bytes.

    The suffix can't be trusted, because browsers and mail programs rename and half-unpack archives.
    """
    import gzip

    import zstandard

    magic = file.read(4)
    file.seek(0)
    if magic.startswith(_ZIP):
        return _zip_entries(file)
    if magic == _ZSTANDARD:
        return _tar_entries(zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True), limits)
    return _tar_entries(gzip.GzipFile(fileobj=file) if magic.startswith(_GZIP) else file, limits)


def _zip_entries(file: IO[bytes]) -> Iterator[_Entry]:
    import zipfile

    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            # zipfile unpacks the other methods with no bound on memory.
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("its compression is not Deflate")
            kind = stat.S_IFMT(info.external_attr >> 16)
            plain = kind in (0, stat.S_IFREG) and not info.filename.endswith(("/", "\\"))
            yield _Entry(info.filename, info.file_size, partial(archive.open, info) if plain else None)


def _tar_entries(file: Any, limits: UnpackLimits) -> Iterator[_Entry]:
    import tarfile

    extended = {tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE}
    extended |= {tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK}

    class StrictInfo(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
            try:
                return super().fromtarfile(archive)
            except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
                raise
            except tarfile.HeaderError as error:
                # tarfile would take it for the end, and lose the rest in silence.
                raise ValueError(error) from error

        def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # tarfile's hook for subclasses
            if self.size < 0 or (self.type in extended and self.size > limits.header_bytes):
                raise ValueError(f"a header claims {self.size:,} bytes")
            return super()._proc_member(archive)  # type: ignore[misc]

    with tarfile.open(fileobj=file, mode="r|", tarinfo=StrictInfo) as archive:
        for info in archive:
            yield _Entry(info.name, info.size, partial(archive.extractfile, info) if info.isreg() else None)


def _pack_zip(files: dict[str, Path], file: IO[bytes]) -> None:
    import zipfile

    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)


def _compressing(file: IO[bytes], suffix: str) -> AbstractContextManager[Any]:
    import gzip

    import zstandard

    if suffix == ".tar.zst":
        return zstandard.ZstdCompressor(write_checksum=True).stream_writer(file, closefd=False)
    return nullcontext(file) if suffix == ".tar" else gzip.GzipFile("", "wb", fileobj=file, mtime=0)


def _pack_tar(files: dict[str, Path], file: IO[bytes], suffix: str) -> None:
    import tarfile

    with _compressing(file, suffix) as stream, tarfile.open(fileobj=stream, mode="w|") as archive:
        for name, path in files.items():
            with path.open("rb") as source:
                facts = os.fstat(source.fileno())
                info = tarfile.TarInfo(name)  # it names no owner: the vendor's accounts stay private
                info.size, info.mtime = facts.st_size, int(facts.st_mtime)
                archive.addfile(info, source)
