"""List the files in a workload's folder, following symbolic links, and read them as a launch gets them."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import file_sha256

MAX_LINKED_BYTES = 1 << 30
MAX_LINKED_ENTRIES = 20_000
"""The limits on all that a workload's linked folders hold. Each run hashes it, and each image has a copy."""
_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/run/secrets", "/run/podman", "/run/user", "/sys")
_SOCKET_FOLDERS = (Path("/run"), Path("/var"))
"""They hold the engine's socket, which a read-only mount does not protect."""
_CREDENTIALS = {
    *(
        ".aws",
        ".azure",
        ".docker",
        ".env",
        ".git-credentials",
        ".gnupg",
        ".kube",
        ".netrc",
        ".pypirc",
        ".ssh",
    ),
    *("gcloud", "stored_tokens", "token"),
}
"""Where common tools keep keys. The last three count only under a hidden folder, such as ~/.config."""
_LINK_CODE_ONLY = "Link only the code that the workload needs, or remove the link."
MAX_TEXT_BYTES = 64 << 20
_NOT_CODE = re.compile(
    r"(readme|licen[cs]e|copying|notice|authors|changelog|contributing)(([._-][\w-]+)?\.(md|rst|adoc)|\.txt)?"
    r"|.*~|#.*#|.*\.(orig|rej|bak)|thumbs\.db|desktop\.ini|.*:zone\.identifier",
    re.IGNORECASE,
)
_BINARY = re.compile(rb"[\x00-\x07\x0e-\x19\x1c-\x1f]|\r(?!\n)")
"""What marks a file as binary, much as in git: a control character, or a carriage return that ends no line."""


def is_code(name: str) -> bool:
    """Return whether a file counts as code. READMEs, licences, editors' backups and Windows' metadata files don't."""
    return not _NOT_CODE.fullmatch(name.rpartition("/")[2])


def with_unix_endings(path: Path) -> bytes | None:
    """Return a text file's content with Unix line endings, or None if the file can be used as it is."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        return None
    content = path.read_bytes()
    return content.replace(b"\r\n", b"\n") if b"\r\n" in content and not _BINARY.search(content) else None


def content_sha256(path: Path) -> str:
    """Return the SHA-256 of a file as a launch gets it."""
    converted = with_unix_endings(path)
    return file_sha256(path) if converted is None else hashlib.sha256(converted).hexdigest()


def list_files(folder: Path) -> dict[str, Path]:
    """Return a workload's files by their relative names, without hidden ones and bytecode.

    Raises InputError for what can't be read, and for a link that is broken, loops, or leads to a place that is
    huge or private: leaving any of these out in silence would change what is measured.
    """
    files, linked_bytes, linked_entries = {}, 0, 0
    try:
        for path, link in _walk(folder, (folder.resolve(),), None):
            if path.is_file():
                files[path.relative_to(folder).as_posix()] = path
            if link:
                linked_bytes, linked_entries = linked_bytes + path.stat().st_size, linked_entries + 1
            if linked_bytes > MAX_LINKED_BYTES or linked_entries > MAX_LINKED_ENTRIES:
                raise InputError(
                    f"The link {link} brings the workload's linked folders to over {MAX_LINKED_BYTES >> 30} GiB "
                    f"or {MAX_LINKED_ENTRIES:,} files, all of which would be copied into its image.",
                    _LINK_CODE_ONLY,
                )
    except OSError as error:
        raise InputError(
            f"Can't read {error.filename}: {error.strerror}.", "Mend it, or move it out of the workload."
        ) from None
    return files


def is_private(path: Path) -> bool:
    """Return whether a path is or holds a home folder, or lies among credentials or the system's own files."""
    target = path.resolve()
    hidden = next((index for index, part in enumerate(target.parts) if part.startswith(".")), None)
    has_keys = hidden is not None and bool(_CREDENTIALS.intersection(target.parts[hidden:]))
    is_system = any(map(target.is_relative_to, _SYSTEM_FOLDERS)) or target in _SOCKET_FOLDERS
    return has_keys or is_system or _holds_a_home(target)


def _holds_a_home(target: Path) -> bool:
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (Path.home raises with no passwd entry)
    return home.is_relative_to(target) or Path("/home") in (target, target.parent)


def _walk(folder: Path, above: tuple[Path, ...], link: Path | None) -> Iterator[tuple[Path, Path | None]]:
    """Yield all that is under a folder, each with the first linked folder on the way to it, if any."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_symlink() and (problem := _link_problem(path, above)):
            raise InputError(f"The link {path} -> {path.readlink()} {problem}.", _LINK_CODE_ONLY)
        yield path, link
        if path.is_dir():
            yield from _walk(path, (*above, path.resolve()), link or (path if path.is_symlink() else None))


def _link_problem(link: Path, above: tuple[Path, ...]) -> str | None:
    """Return why a link can't be followed, or None. `above` holds the real folders that lead to it."""
    if not link.exists():
        return "is broken"
    target = link.resolve()
    if _holds_a_home(target):
        return "leads to a whole home folder, which would be copied into images and kits"
    if any(folder.is_relative_to(target) for folder in above):
        return "leads to a folder that holds the link itself, so it never ends"
    if not target.is_relative_to(above[0]) and is_private(target):
        return "leads to credentials or to the system's own files, which would be copied into images and kits"
    return None
