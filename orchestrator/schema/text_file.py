"""Read a user's text file, in whatever encoding and line endings an editor saved it."""

from __future__ import annotations

import json
import re
from pathlib import Path

from orchestrator.errors import InputError

MAX_FILE_BYTES = 1 << 20
_BLANK = re.compile(r"^[ \t]+$", re.MULTILINE)
_INDENT = re.compile(r"^[ \xa0]+", re.MULTILINE)


def read_text(path: Path) -> str:
    """Return the text of a UTF-8, UTF-16 or UTF-32 file.

    Line endings become newlines, and the no-break spaces of a pasted indent become spaces.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.", "Check the path.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB.", "Check that it is the right file.")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return _INDENT.sub(lambda indent: " " * len(indent[0]), _BLANK.sub("", text))
