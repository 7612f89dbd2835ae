"""Read and write a workload's hashed lock file, and tell when it is stale."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.builder.code import changed_meanwhile
from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.uv import NETWORK_REMEDY, uv_pip
from orchestrator.builder.stacks import framework_packages, stack_for
from orchestrator.catalog.secret_args import has_secret
from orchestrator.catalog.workload import LOCK, REQUIREMENTS, Framework, Workload
from orchestrator.catalog.workload_files import content_sha256
from orchestrator.errors import BuildError
from orchestrator.files import value_sha256, write_atomically
from orchestrator.paths import Workspace, shipped
from orchestrator.schema.environment import Target

OLDEST_PYTHON = "3.11"
UNLOCKED_NOTE = (
    "{name} has no hashed lock, so its versions were chosen on this machine. `orch lock` fixes them."
)
_HEADER = "# Written by `orch lock`, for every vendor, CPU and Python. Edit the .in file instead.\n# inputs: "
_INPUTS = re.compile(r"^# inputs: (\w+)", re.MULTILINE)
_SOURCE = re.compile(r"-[if]\b|--(extra-index-url|index-url|find-links|no-index)\b")
_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\[[^]]*\])?\s*(?:==\s*([^\s;]+))?")


class Pin(NamedTuple):
    """One requirement line of a lock."""

    name: str
    version: str | None
    line: str

    @property
    def hashed(self) -> bool:
        return "--hash=" in self.line


@dataclass(frozen=True)
class Lock:
    """The requirements in a lock file."""

    pins: tuple[Pin, ...] = ()
    local: tuple[str, ...] = ()
    """Wheels and projects that are named by a path, from the workload's folder."""
    sources: tuple[str, ...] = ()
    """The workload's own options for where packages are. They change no content, and so no hash."""
    note: str | None = None

    @classmethod
    def read(cls, path: Path, without: Iterable[str] = ()) -> Lock:
        """Parse a requirements file, leaving out the packages in `without`."""
        lines = [line.removeprefix("-e ") for line in _lines(path)]
        pins = (Pin(canonical(match[1]), match[2], line) for line in lines if (match := _PIN.match(line)))
        local = tuple(line for line in lines if line.startswith((".", "/")))
        return cls(tuple(pin for pin in pins if pin.name not in without), local)

    def __bool__(self) -> bool:
        return bool(self.pins or self.local)

    @cached_property
    def sha256(self) -> str:
        return value_sha256([*self.local, *(pin.line for pin in self.pins)])


def canonical(name: str) -> str:
    """Return a package's normalized name (PEP 503)."""
    return re.sub(r"[-_.]+", "-", name).lower()


def lock_for(workload: Workload, base: Workspace, log: BuildLog | None) -> Lock:
    """Return the libraries to install for a workload.

    Requirements with no lock are resolved once, and only if a log is given.
    """
    _refuse_copied_passwords(workload)
    planned_sha256 = workload.lock_sha256
    lock = _read_or_resolve(workload, base, log)
    if workload.lock and content_sha256(workload.lock) != planned_sha256:
        raise changed_meanwhile(workload.lock)
    return lock


def _read_or_resolve(workload: Workload, base: Workspace, log: BuildLog | None) -> Lock:
    source, without = source_of(workload), framework_packages(workload.stack)
    if workload.lock and source != workload.lock:
        if problem := staleness(workload):
            raise BuildError(problem, f"Run `orch lock {workload.folder}`.")
        return replace(Lock.read(workload.lock, without), sources=_sources(source, workload.lock))
    if source is None or not _lines(source):
        return Lock()
    if workload.folder.parent == shipped("workloads"):
        raise BuildError(f"{workload.name} has no {LOCK}.", f"Run `orch lock {workload.name}`.")
    resolved = base.cache / "locks" / f"{_inputs(source, without)}.txt"
    if log and not resolved.exists():
        write_lock(source, resolved, workload.stack, base, log)
    lock = Lock.read(resolved if resolved.exists() else source, without)
    return replace(lock, sources=_sources(source), note=UNLOCKED_NOTE.format(name=workload.name))


def _refuse_copied_passwords(workload: Workload) -> None:
    """Raise BuildError if a file that the requirements include holds a password: unlike them, it counts as code."""
    included: set[Path] = set()
    for name in {REQUIREMENTS, LOCK} & workload.files.keys():
        _with_includes(workload.files[name], included)
    for name, path in workload.files.items():
        if name not in (REQUIREMENTS, LOCK) and path.resolve() in included and has_secret(_lines(path)):
            raise BuildError(
                f"{path} holds a password or a token, and would be copied with the workload's code.",
                "Name the index in PIP_INDEX_URL or PIP_EXTRA_INDEX_URL, or write the password as ${VARIABLE}.",
            )


def source_of(workload: Workload) -> Path | None:
    """Return the file of loose requirements: requirements.in, or else a requirements.txt with no hashes."""
    if (workload.folder / REQUIREMENTS).is_file():
        return workload.folder / REQUIREMENTS
    if workload.lock and not any(pin.hashed for pin in Lock.read(workload.lock).pins):
        return workload.lock
    return None


def staleness(workload: Workload) -> str | None:
    """Return why the lock doesn't match requirements.in, or None if it does."""
    source, without = workload.folder / REQUIREMENTS, framework_packages(workload.stack)
    if not source.is_file() or not (workload.lock or _lines(source)):
        return None
    if workload.lock is None:
        return f"{workload.name} has no {LOCK}."
    if recorded := _INPUTS.search(_text(workload.lock)):
        current = recorded[1] == _inputs(source, without)
    else:  # another tool's lock
        locked = Lock.read(workload.lock).pins
        current = all(_is_met(wanted, locked) for wanted in Lock.read(source, without).pins)
    return None if current else f"{workload.lock} is stale: {REQUIREMENTS} has changed since it was written."


def write_lock(
    source: Path, lock: Path, framework: Framework, base: Workspace, log: BuildLog, upgrade: bool = False
) -> None:
    """Resolve requirements into a hashed lock.

    Versions that are already locked stay, and then the stack's are preferred, so that images share them.
    """
    without = framework_packages(framework)
    kept = Lock.read(lock).pins if lock.is_file() and not upgrade else ()
    names = {pin.name for pin in kept}
    preferred = [*kept, *(pin for pin in _stack_pins(framework) if pin.name not in names)]
    lock.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, log.step(f"resolving {source.name}"):
        output, excludes = Path(scratch, "lock.txt"), Path(scratch, "excludes.txt")
        output.write_text("".join(f"{pin.line.partition(' --hash')[0]}\n" for pin in preferred))
        excludes.write_text("\n".join(without))
        arguments = ["compile", source.name, "--universal", "--python-version", OLDEST_PYTHON, "--quiet"]
        arguments += ["--generate-hashes", "--no-header", "--output-file", str(output)]
        if not uv_pip([*arguments, "--excludes", excludes.as_uri()], base, log, cwd=source.parent):
            raise log.failure(f"{source} could not be resolved.", NETWORK_REMEDY)
        mode = 0o600 if has_secret(_lines(output)) else 0o666  # a package's URL keeps its password
        write_atomically(lock, f"{_HEADER}{_inputs(source, without)}\n{output.read_text()}", mode)


def _sources(*files: Path | None) -> tuple[str, ...]:
    lines = (line for file in files if file for line in _with_includes(file, set()))
    return tuple(dict.fromkeys(line for line in lines if _SOURCE.match(line)))


def _stack_pins(framework: Framework) -> list[Pin]:
    files = [wheels.lock_file for wheels in stack_for(framework, Target(arch="cpu")).wheels]
    return [pin for file in files if file for pin in Lock.read(file).pins]


def _is_met(wanted: Pin, locked: Iterable[Pin]) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(wanted.line)
    except InvalidRequirement:  # a path or a URL, of which only the installer can judge
        return True
    versions = [pin.version for pin in locked if pin.name == wanted.name]
    if not versions:
        return requirement.marker is not None
    return any(not version or requirement.specifier.contains(version, True) for version in versions)


def _inputs(source: Path, without: Iterable[str]) -> str:
    return value_sha256([sorted(_with_includes(source, set())), sorted(without)])[:16]


def _with_includes(source: Path, seen: set[Path]) -> list[str]:
    seen.add(source.resolve())
    lines = _lines(source)
    for line in tuple(lines):
        if match := re.fullmatch(r"(?:-[rc]|--requirement|--constraint)[ =]*(.+)", line):
            included = source.parent / match[1]
            if included.is_file() and included.resolve() not in seen:
                lines += _with_includes(included, seen)
    return lines


def _lines(path: Path) -> list[str]:
    """Return the logical lines of a requirements file, without comments and spacing."""
    joined = _text(path).replace("\r\n", "\n").replace("\\\n", " ")
    lines = (" ".join(line.split()) for line in joined.split("\n"))
    return [line.partition(" #")[0] for line in lines if line and not line.startswith("#")]


def _text(path: Path) -> str:
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")
