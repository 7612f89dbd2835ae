"""Read files that a workload or a stranger wrote, without following links, blocking or using much memory.

This module is sent to other nodes: it may use only the standard library of Python 3.10.
"""

from __future__ import annotations

import codecs
import json
import math
import os
import stat
from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

MAX_LINE_BYTES = 64 << 10
MAX_DOCUMENT_BYTES = 4 << 20
MAX_TEXT_CHARACTERS = 500
LARGEST, SMALLEST = 1e30, 1e-30
"""Beyond any real figure, and far enough from a float's limits that sums, ratios and squares stay finite."""
_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def open_plain(path: Path) -> BufferedReader | None:
    """Open a file, unless it is missing, unreadable, a link, a pipe or a device."""
    return os.fdopen(opened[0], "rb") if (opened := _open(path)) else None


def _open(path: Path | str) -> tuple[int, int] | None:
    """Return a plain file's descriptor and size."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):  # merely opening a device can act on it
            return None
        descriptor = os.open(path, _READ_FLAGS)
    except OSError:
        return None
    if not stat.S_ISREG((found := os.fstat(descriptor)).st_mode):  # it was swapped in between
        os.close(descriptor)
        return None
    return descriptor, found.st_size


def is_absent(path: Path) -> bool:
    """Return whether nothing is at a path. One in a folder that can't be searched is not known to be absent."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def why_unreadable(path: Path, limit_bytes: float = math.inf) -> str | None:
    """Return why a file can't be read, as words to follow its name ("is missing"), or None if it can."""
    try:
        found = path.lstat()
        if not stat.S_ISREG(found.st_mode):
            return "is not a plain file"
        os.close(os.open(path, _READ_FLAGS))
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    except OSError as error:
        return f"can't be read ({error.strerror})"
    return f"is larger than {limit_bytes / (1 << 20):g} MiB" if found.st_size > limit_bytes else None


def read_bytes(path: Path | str, limit_bytes: int = MAX_DOCUMENT_BYTES) -> bytes | None:
    """Return a regular file's bytes without any byte order mark, or None if it is missing or too large."""
    if (opened := _open(path)) is None:
        return None
    descriptor, size_bytes = opened
    try:  # with no file object, which costs more than the reading when files are small and many
        if size_bytes > limit_bytes:
            return None
        content = os.read(descriptor, size_bytes)
        while len(content) < size_bytes and (more := os.read(descriptor, size_bytes - len(content))):
            content += more
        return content.removeprefix(codecs.BOM_UTF8)
    finally:
        os.close(descriptor)


def parse_object(content: bytes, loads: Callable[[str], object] = json.loads) -> dict[str, Any] | None:
    """Return a JSON object, or None. NaN is let through: a loss that went wrong must be seen."""
    try:
        value = loads(content.decode(errors="replace").removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def read_object(path: Path) -> dict[str, Any] | None:
    content = read_bytes(path)
    return None if content is None else parse_object(content)


def lines(
    file: BufferedReader, limit_bytes: int, line_bytes: int = MAX_LINE_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Yield the lines that are not blank, numbered, until `limit_bytes` are read. A long one is cut short."""
    line_number, at_start = 0, True
    while limit_bytes > 0 and (piece := file.readline(line_bytes)):
        limit_bytes -= len(piece)
        line_number += at_start
        if at_start and not piece.isspace():
            yield line_number, piece
        at_start = piece.endswith(b"\n")


def tail(path: Path, count: int = 30, limit_bytes: int = 16 << 10, *, redraws: bool = False) -> str:
    """Return the last lines of a log, with each line as a terminal would show it in the end.

    With `redraws`, text that a carriage return overwrote counts as lines too: an error may be among it.
    """
    if (file := open_plain(path)) is None:
        return "" if is_absent(path) else f"[{path.name} {why_unreadable(path) or 'could not be read'}]"
    with file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - limit_bytes))
        ending = file.read(limit_bytes).decode(errors="replace").removeprefix("\ufeff")
    last = (
        (ending.replace("\r\n", "\n").replace("\r", "\n") if redraws else ending)
        .rstrip()
        .split("\n")[-count:]
    )
    return "\n".join(text(line.rstrip("\r").rpartition("\r")[2]) for line in last)


def number(value: object) -> float | None:
    """Return a JSON number as a float. One too large to be real is infinite; true and false are not numbers."""
    if type(value) is not float and type(value) is not int:
        return None
    return (math.inf if value > 0 else -math.inf) if abs(value) > LARGEST else float(value)


def finite(value: object) -> float | None:
    figure = number(value)
    return figure if figure is not None and math.isfinite(figure) else None


def text(value: object, limit: int = MAX_TEXT_CHARACTERS) -> str:
    """Short, and free of the lone surrogates that JSON can spell and UTF-8 cannot."""
    whole = str(value)
    short = whole if len(whole) <= limit else whole[: limit - 3] + "..."
    return short.encode(errors="replace").decode()
