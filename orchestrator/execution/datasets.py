"""Generate each data set once, put it in place whole, and verify its checksums before each use."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from pydantic import ValidationError

from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.catalog.fingerprint import data_recipe
from orchestrator.context import Context
from orchestrator.errors import BuildError
from orchestrator.execution.images import pinned
from orchestrator.execution.single_launch import run_once
from orchestrator.files import atomic_folder, exclusive, file_checksums, value_sha256, write_atomically
from orchestrator.harness.job import Job
from orchestrator.paths import Workspace
from orchestrator.results.layout import JOB, LOG, TELEMETRY
from orchestrator.schema.base import Document
from orchestrator.schema.environment import Environment


class Manifest(Document):
    """The checksums of a data set, which are written beside it, last of all."""

    files: dict[str, str]
    """Relative path to SHA-256."""


class Datasets:
    """The generated data under `--base`, for one seed."""

    def __init__(self, cluster: Cluster, seed: int, context: Context) -> None:
        self._cluster, self._seed, self._context = cluster, seed, context
        self._checked: set[Path] = set()

    def provide(self, entry: CatalogEntry, size: str, environment: Environment) -> Path | None:
        """Return the folder of a benchmark's data, if it reads any. Raise BuildError if it can't be generated."""
        if (recipe := data_recipe(pinned(entry, environment.image_digest), size)) is None:
            return None
        folder = self._context.workspace.data / value_sha256([recipe, self._seed])[:16]
        if folder in self._checked:
            return folder
        say, name = self._context.progress.say, f"the data set {entry.benchmark.dataset} ({size})"
        with exclusive(
            folder.with_suffix(".lock"), lambda: say(f"Waiting for another orch to generate {name}")
        ):
            if not _is_intact(folder):
                say(f"Generating {name}{' again, as it has been changed' if folder.exists() else ''}")
                job = Job(
                    benchmark=entry.benchmark.dataset or "", args=recipe["args"], seed=self._seed, size=size
                )
                self._generate(folder, recipe["command"], job, environment)
        self._checked.add(folder)
        return folder

    def _generate(self, folder: Path, command: tuple[str, ...], job: Job, environment: Environment) -> None:
        here, manifest = self._cluster.on_this_machine(self._context), folder.with_suffix(".json")
        log = self._context.workspace.logs / f"data-{folder.name}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        with atomic_folder(folder) as partial:
            ending = run_once(
                here,
                environment,
                command,
                job,
                partial,
                self._context.progress,
                doing="Generating",
                all_devices=True,
            )
            if (partial / LOG).exists():
                shutil.move(partial / LOG, log)
            for name in (JOB, TELEMETRY):
                (partial / name).unlink(missing_ok=True)
            files = file_checksums(partial)
            if ending.status != "ok" or not files:
                why = ending.reason or "It wrote no file to ORCH_RESULTS."
                raise BuildError(f"The data set {job.benchmark} could not be generated. {why}", f"See {log}.")
            manifest.unlink(missing_ok=True)
        write_atomically(manifest, Manifest(files=files).model_dump_json())


def generated(base: Workspace) -> list[Path]:
    """Return the data sets that orch made. A base may be shared with milabench, which uses the same folder."""
    return sorted(
        path for path in base.data.glob("*") if re.fullmatch(r"\.?[0-9a-f]{16}(\.partial)?", path.name)
    )


def _is_intact(folder: Path) -> bool:
    try:
        manifest = Manifest.model_validate_json(folder.with_suffix(".json").read_bytes())
        return manifest.files == file_checksums(folder)
    except (OSError, ValidationError):
        return False
