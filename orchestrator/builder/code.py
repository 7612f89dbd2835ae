"""Copy a workload's code, and check that each copy matches the hash in its fingerprint."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from orchestrator.builder.cache import BuildCache
from orchestrator.catalog.workload import DEFINITION, Workload
from orchestrator.catalog.workload_files import content_sha256, with_unix_endings
from orchestrator.errors import BuildError

CODE = "code"
_INTERPRETER = re.compile(r"python[\d.]*|(ba)?sh")
_SCRIPT = re.compile(r"\w[\w./-]*\.(py|sh|bash|js|jl|pl|rb|R)|\.\.?/[\w./-]+\.(py|sh)")


def require_programs(workload: Workload) -> None:
    """Raise BuildError if the workload's command, or a data set's, names a file that its code lacks."""
    for command in (workload.command, *(dataset.command for dataset in workload.datasets.values())):
        word = _program_file(command)
        if not word or "{" in word or (workload.workdir and command is workload.command):
            continue
        name = os.path.normpath(word)
        is_folder = name == "." or any(file.startswith(f"{name}/") for file in workload.code_hashes)
        if name not in workload.code_hashes and not is_folder:
            raise BuildError(
                f"{workload.name} runs `{' '.join(command)}`, but has no {word} in {workload.folder}.",
                f"Add it, or correct `command` in {DEFINITION}. Hidden files, documents, and files outside the folder "
                "are no part of a workload.",
            )
        if word == command[0] and name not in executables(workload):
            raise BuildError(f"{workload.folder / name} is not executable.", "Run `chmod +x` on it.")


def executables(workload: Workload) -> list[str]:
    """Return the names of the workload's executable files."""
    return [name for name in workload.code_hashes if _is_executable(workload.files[name])]


def copy_code(workload: Workload, destination: Path) -> None:
    """Copy a workload's code to a new folder. Raises BuildError if a file was saved since it was hashed."""
    destination.mkdir(parents=True)
    copy_files(
        {name: path for name in workload.code_hashes if (path := workload.files[name]).exists()}, destination
    )
    require_unchanged(workload, destination)


def snapshot(workload: Workload, kind: str, cache: BuildCache, needs: Iterable[Path] = ()) -> Path:
    """Return a copy of the code under `--base`, named by its content, so that no save can change a run."""
    folder = cache.environment_path(f"{kind}+{workload.name}", workload.code_sha256, executables(workload))
    cache.ensure_path(folder, lambda new: copy_code(workload, new / CODE))
    require_intact(workload, folder / CODE)
    cache.record_use(folder, needs)
    return folder / CODE


def refuse_image(workload: Workload) -> None:
    """Raise BuildError if a workload names an image, for a runtime that has no containers."""
    if workload.image:
        raise BuildError(
            f"{workload.name} runs in the image {workload.image}.",
            "Choose --runtime docker, podman or apptainer.",
        )


def require_unchanged(workload: Workload, folder: Path) -> None:
    """Raise BuildError unless the workload's own folder, or a fresh copy of it, has the code that was hashed."""
    if name := _first_change(workload, folder):
        raise changed_meanwhile(workload.folder / name)


def require_intact(workload: Workload, copy: Path) -> None:
    """Raise BuildError if a cached copy of the code was edited, as is easy when a traceback shows its path."""
    if name := _first_change(workload, copy):
        raise BuildError(
            f"{copy / name} has been changed. It is orch's copy of {workload.folder / name}.",
            f"Make your changes in the original, and remove the folder {copy.parent}.",
        )


def changed_meanwhile(path: Path) -> BuildError:
    """Return the error for a file that was saved between planning and building."""
    return BuildError(
        f"{path} changed after orch had started, so it is not what was planned.", "Start again."
    )


def copy_files(files: Mapping[str, Path], destination: Path) -> None:
    """Copy files to their relative names under `destination`, readable by everyone and with Unix line endings."""
    for name, path in files.items():
        copy = destination / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if (converted := with_unix_endings(path)) is None:
            shutil.copyfile(path, copy)
        else:
            copy.write_bytes(converted)
        copy.chmod(0o755 if _is_executable(path) else 0o644)


def _first_change(workload: Workload, folder: Path) -> str | None:
    for name, sha256 in workload.code_hashes.items():
        if not (folder / name).exists() or content_sha256(folder / name) != sha256:
            return name
    return None


def _is_executable(path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & 0o100)


def _program_file(command: Sequence[str]) -> str | None:
    """Return the word of a command that names a file in the working directory, if one plainly does."""
    program, *arguments = command
    if "/" in program and not program.startswith("/"):
        return program
    if arguments and _INTERPRETER.fullmatch(Path(program).name) and not arguments[0].startswith("-"):
        return None if arguments[0].startswith("/") else arguments[0]
    # After `-m` or `-c`, a script's name may be that of an output, or of another package's file.
    own = takewhile(lambda word: word not in ("-m", "-c"), arguments)
    return next(filter(_SCRIPT.fullmatch, own), None)
