"""Write and read a run's SHA256SUMS, in the format of `sha256sum --check`."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from orchestrator import safe_read
from orchestrator.files import write_atomically
from orchestrator.results import archive
from orchestrator.results.layout import DEBUG_LOG

CHECKSUMS = "SHA256SUMS"
MAX_FILE_BYTES = 4 << 30
"""The largest file that gets a checksum. A workload can leave a sparse file that would take hours to hash."""
MAX_LIST_BYTES = 256 << 20
_LINE = re.compile(r"(\\?)([0-9a-fA-F]{64}) [ *](?:\./)?(.+)")
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}


def checksum(path: Path) -> str | None:
    """Return the SHA-256 of a run's file, or None if it is not a plain file or is too large."""
    if (file := safe_read.open_plain(path)) is None:
        return None
    with file:
        fits = os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES
        return hashlib.file_digest(file, "sha256").hexdigest() if fits else None


def checksums(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each plain file of a run, by path, except for hidden files beside the plan."""
    names = (name for name, _ in archive.walk(folder) if name not in (CHECKSUMS, DEBUG_LOG))
    return {
        name: digest for name in names if not name.startswith(".") and (digest := checksum(folder / name))
    }


def write_checksums(folder: Path) -> None:
    """Write SHA256SUMS for the files that a run's folder holds now."""
    lines = []
    for name, digest in sorted(checksums(folder).items()):
        escaped = name.translate(str.maketrans(_ESCAPES))
        lines.append(("\\" if escaped != name else "") + f"{digest}  {escaped}\n")
    write_atomically(folder / CHECKSUMS, os.fsencode("".join(lines)))


def read_checksums(folder: Path) -> dict[str, str] | None:
    """Return the checksums that a run's SHA256SUMS lists, by path, or None if it has no such file."""
    if (content := safe_read.read_bytes(folder / CHECKSUMS, MAX_LIST_BYTES)) is None:
        return None
    unescaped = {escape: character for character, escape in _ESCAPES.items()}
    listed = {}
    for line in content.splitlines():
        if match := _LINE.fullmatch(os.fsdecode(line)):
            escaped, digest, name = match.groups()
            name = re.sub(r"\\[\\nr]", lambda escape: unescaped[escape[0]], name) if escaped else name
            listed[name] = digest.lower()
    return listed
