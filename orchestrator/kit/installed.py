"""Track a kit's folder under `--base`, and of the images that loading it gave each runtime."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from orchestrator.builder.oci.connection import EngineName
from orchestrator.builder.oci.engine import Engine
from orchestrator.errors import InputError
from orchestrator.files import write_atomically
from orchestrator.kit.archive import CHECKED_VARIABLE, KitFile
from orchestrator.kit.manifest import FILES, MANIFEST, WORKLOADS
from orchestrator.kit.wheels import own_sha256
from orchestrator.paths import Workspace
from orchestrator.results.reader import read_record
from orchestrator.schema.base import Document
from orchestrator.schema.environment import Environment, RuntimeName, runtimes_with, traits
from orchestrator.terminal import Progress


class _LoadRecord(Document):
    """The file that records a kit's images in one runtime."""

    environments: dict[str, Environment]


@dataclass(frozen=True)
class InstalledKit:
    """A kit's file, and the folder under `--base` into which it is loaded."""

    file: KitFile
    base: Workspace

    @property
    def folder(self) -> Path:
        return self.base.kits / self.file.id

    @property
    def files(self) -> Path:
        return self.folder / FILES

    @property
    def workload_dirs(self) -> tuple[str, ...]:
        return (str(self.files / WORKLOADS),) if (self.files / WORKLOADS).is_dir() else ()

    @property
    def runtimes(self) -> list[RuntimeName]:
        """Return the runtimes that the kit was loaded into, the latest first."""
        loaded = [runtime for runtime in runtimes_with("oci", "sif") if self._record(runtime).exists()]
        return sorted(loaded, key=lambda runtime: -self._record(runtime).stat().st_mtime_ns)

    def environments_in(self, runtime: RuntimeName) -> dict[str, Environment] | None:
        """Return the kit's images in a runtime, or None unless it has every one as the kit does."""
        if traits(runtime).image_format == "oci":
            found = in_engine(Engine(cast(EngineName, runtime)), self.file.kit.environments)
            return found if len(found) == len(self.file.kit.environments) else None
        if runtime not in self.runtimes:
            return None
        loaded = read_record(self._record(runtime), _LoadRecord).environments
        paths = [path for each in loaded.values() for path in (each.reference, *each.mounts)]
        return loaded if all(Path(path).exists() for path in paths) else None

    def require_unaltered(self) -> None:
        """Raise InputError if the kit's manifest has changed since loading. A run reads nothing else of the file."""
        checked = self.files / MANIFEST
        if checked.is_file():
            with self.file.open(f"{FILES}/{MANIFEST}") as file:
                if file.read() != checked.read_bytes():
                    cause = f"{self.file.path} or {checked} has been altered since the kit was loaded."
                    raise InputError(cause, f"Remove {self.folder}, and load the kit again.")

    def mark_loaded(self, runtime: RuntimeName, environments: dict[str, Environment]) -> None:
        write_atomically(self._record(runtime), _LoadRecord(environments=environments).model_dump_json())

    def command(self, action: str, *options: str) -> str:
        """Return a command on this kit as the user would type it, for the orch that is running."""
        kit = str(self.file.path)
        start = ["sh", kit, action] if self._runs_its_own_orch else ["orch", "bundle", action, kit]
        named = any(word.partition("=")[0] == "--base" for word in sys.argv)
        return shlex.join([*start, *(["--base", str(self.base.root)] if named else []), *options])

    def hand_over_unless_same_orch(self, progress: Progress, *, checked: bool) -> None:
        """Replace this process with the kit's own orch, if that differs: it may have other hashes and statistics."""
        if self._runs_its_own_orch or self.file.kit.orch.sha256 == own_sha256():
            return
        if not checked and not (self.folder / "python").exists():
            self.file.check(progress)
            checked = True
        progress.say(
            f"Going on with the kit's own orch ({self.file.kit.orch.version}), which is not this one."
        )
        variables = {**os.environ, "ORCH_BASE": str(self.base.root)}
        variables |= {CHECKED_VARIABLE: self.file.sha256} if checked else {}
        os.execvpe("sh", ["sh", str(self.file.path.absolute()), *sys.argv[1:]], variables)

    @property
    def _runs_its_own_orch(self) -> bool:
        return Path(sys.prefix).resolve().is_relative_to(self.folder.resolve())

    def _record(self, runtime: RuntimeName) -> Path:
        return self.folder / f"{runtime}.json"


def in_engine(engine: Engine, environments: Mapping[str, Environment]) -> dict[str, Environment]:
    """Return the environments whose layers the engine has, with the engine's own image IDs."""
    images = {name: engine.find(each.reference) for name, each in environments.items()}
    return {
        name: environments[name].model_copy(update={"image_id": image.id})
        for name, image in images.items()
        if image and image.layers == environments[name].layers
    }
