"""Manage the build cache under `--base`, which several orch processes may use at once."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.builder.log import BuildLog
from orchestrator.builder.stacks import stack_for
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError
from orchestrator.files import exclusive, value_sha256, write_atomically
from orchestrator.paths import Workspace
from orchestrator.schema.environment import Target
from orchestrator.terminal import Progress

NEEDS = "needs.txt"
HASH_LENGTH = 16
"""The number of hexadecimal digits that end an image's tag or an environment's name."""


@dataclass(frozen=True)
class BuildCache:
    """The cache's folders and locks, with this process's build logs and failures."""

    base: Workspace
    progress: Progress
    _failures: dict[str, BuildError] = field(default_factory=dict)
    _logs: dict[Path, BuildLog] = field(default_factory=dict)
    _announced: set[str] = field(default_factory=set)

    @property
    def scratch(self) -> Path:
        """Return the folder for unfinished builds.

        It is on the file system of uv's cache, so that packages are linked and not copied.
        """
        return self.base.cache / "building"

    @property
    def environments(self) -> Path:
        """Return the folder of virtual environments, SIF files and copies of workloads' code."""
        return self.base.cache / "environments"

    @property
    def facts(self) -> Path:
        """Return the folder of the answers that `cached_text` keeps."""
        return self.base.cache / "facts"

    def environment_path(self, name: str, *inputs: object) -> Path:
        """Return the path of an environment, which ends with the hash of what it is made from."""
        return self.environments / f"{name}-{value_sha256(inputs)[:HASH_LENGTH]}"

    def log(self, workload: Workload, target: Target) -> BuildLog:
        """Return the build log of a workload on a target."""
        stack = "image" if workload.image else stack_for(workload.stack, target).name
        path = self.base.logs / f"build-{workload.name}-{stack}.log"
        return self._logs.setdefault(path, BuildLog(path, workload.name, self.progress))

    def announce(self, notes: tuple[str, ...]) -> None:
        """Print each note, unless this process has printed it before."""
        for note in notes:
            if note not in self._announced:
                self._announced.add(note)
                self.progress.say(f"Note: {note}")

    @contextlib.contextmanager
    def fail_once(self, what: str) -> Iterator[None]:
        """Remember a block's BuildError, and raise it at once for the next workload that needs the same thing."""
        if what in self._failures:
            raise self._failures[what]
        try:
            yield
        except BuildError as error:
            self._failures[what] = error
            raise

    def ensure(self, what: str, exists: Callable[[], object], make: Callable[[Path], None]) -> None:
        """Call `make` with an empty scratch folder, under a lock, unless `exists()` is true."""
        if exists():
            return
        name = re.sub(r"[^\w.-]", "_", what)
        folder, lock = self.scratch / name, self.scratch / f"{name}.lock"
        waiting = f"Waiting for another orch, which is making {what}."
        with self.fail_once(what), exclusive(lock, lambda: self.progress.say(waiting)):
            if exists():
                return
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                make(folder)
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def ensure_path(self, path: Path, make: Callable[[Path], None]) -> Path:
        """Make a missing file or folder in scratch, and move it to `path` once it is complete."""

        def make_and_move(scratch: Path) -> None:
            make(scratch / path.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            (scratch / path.name).rename(path)

        self.ensure(path.name, path.exists, make_and_move)
        return path

    def record_use(self, environment: Path, needs: Iterable[Path]) -> None:
        """Record that an environment was used, and what it needs, so that `orch clean` keeps both."""
        with contextlib.suppress(OSError):  # a base may be shared read-only
            write_atomically(environment / NEEDS, "\n".join(path.name for path in needs))

    def cached_text(self, key: str, compute: Callable[[], str]) -> str:
        """Return a cached answer about something that never changes, such as an image with a given ID."""
        path = self.facts / f"{key}.json"
        if not path.exists():
            answer = compute()
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, answer)
        return path.read_text()
