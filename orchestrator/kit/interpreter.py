"""Pack the relocatable Python that a kit carries, since many hosts have an old one."""

from __future__ import annotations

import tarfile
from dataclasses import dataclass
from pathlib import Path

from orchestrator.builder.cache import BuildCache
from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.uv import run_uv
from orchestrator.errors import BuildError, InputError
from orchestrator.kit.wheels import CPUS

RELEASES = ("3.11", "3.12", "3.13", "3.14")
"""The Python releases that a kit supports. One with no Python of its own has wheels for each."""
FETCHED_RELEASE = "3.13"
NONE = "none"
_ELF_MACHINES = {62: "linux/amd64", 183: "linux/arm64"}
_REMEDY = (
    "Name an install_only archive of python-build-standalone, or a folder that `uv python install` made."
)


@dataclass(frozen=True)
class Interpreter:
    """A relocatable Python, packed for a kit."""

    archive: Path
    """A .tar.gz of the folder `python`."""
    release: str
    unpacked_bytes: int


def interpreter_for(
    named: str | None, platform: str, scratch: Path, cache: BuildCache, log: BuildLog
) -> Interpreter | None:
    """Return the Python to carry: the one that was named, or else one that uv can fetch, or else None."""
    if named and named.lower() == NONE:
        return None
    if named:
        return _packed(_unpacked(Path(named), scratch), named, platform, scratch)
    key = f"cpython-{FETCHED_RELEASE}-linux-{CPUS[platform]}-gnu"

    def fetch(folder: Path) -> None:
        with log.step(f"fetching Python {FETCHED_RELEASE} for {platform}"):
            install = ["python", "install", key, "--no-bin", "--install-dir", "all"]
            if not run_uv(install, cache.base, log, folder.parent):
                raise BuildError(f"No Python could be fetched; the log is {log.path}.")
        next(path for path in folder.parent.glob("all/cpython-*") if not path.is_symlink()).rename(folder)

    try:
        folder = cache.ensure_path(cache.base.cache / "pythons" / key, fetch)
    except BuildError as error:
        cache.progress.say(f"Warning: {error} Set UV_PYTHON_INSTALL_MIRROR, or name one with --python.")
        return None
    return _packed(folder, str(folder), platform, scratch)


def _unpacked(path: Path, scratch: Path) -> Path:
    if path.is_dir():
        return path
    if not hasattr(tarfile, "data_filter"):  # before Python 3.11.4
        raise InputError(
            f"--python: this Python can't unpack {path} safely.", "Unpack it, and name the folder."
        )
    folder = scratch / "python"
    try:
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    except (FileNotFoundError, tarfile.TarError, EOFError) as error:
        raise InputError(f"--python: {path} is neither a folder nor a whole tar archive.", _REMEDY) from error
    return next((program.parents[1] for program in folder.glob("*/bin/python3")), folder)


def _packed(folder: Path, name: str, platform: str, scratch: Path) -> Interpreter:
    """Check a Python by its files, since it may be for another CPU, and pack it for the kit."""
    folder = folder.resolve()
    program = (folder / "bin" / "python3").resolve()
    releases = [library.parent.name.removeprefix("python") for library in folder.glob("lib/python3.*/os.py")]
    has_own_program = program.is_file() and program.parent == folder / "bin"
    if len(releases) != 1 or not has_own_program or folder == Path("/usr"):
        raise InputError(f"--python: {name} is not a Python that can be moved.", _REMEDY)
    if releases[0] not in RELEASES:
        raise InputError(f"--python: {name} is Python {releases[0]}.", f"Name one of {', '.join(RELEASES)}.")
    with program.open("rb") as file:
        header = file.read(20)
    machine = int.from_bytes(header[18:], "little") if header.startswith(b"\x7fELF") else 0
    found = _ELF_MACHINES.get(machine, "another system")
    if found != platform:
        raise InputError(f"--python: {name} is for {found}, and the kit is for {platform}.")
    archive = scratch / "python.tar.gz"
    with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
        for part in ("bin", "lib"):  # beside them may be a site's settings, such as pip.conf with a password
            tar.add(folder / part, f"python/{part}", filter=_anonymous)
        return Interpreter(archive, releases[0], sum(member.size for member in tar.getmembers()))


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Return a tar member without its owner, or None for bytecode and installed packages: the kit has its own."""
    if member.name.endswith("/__pycache__") or "/site-packages/" in member.name:
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member
