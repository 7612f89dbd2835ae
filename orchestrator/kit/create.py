"""Create a kit. Every check that can refuse it runs before anything is built or fetched."""

from __future__ import annotations

import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import zstandard

from orchestrator import __version__
from orchestrator.builder.cache import BuildCache
from orchestrator.builder.images.export import Exporter
from orchestrator.builder.log import BuildLog
from orchestrator.builder.weights import store
from orchestrator.errors import InputError
from orchestrator.execution.provenance import orch_commit
from orchestrator.kit import archive as kit_archive
from orchestrator.kit import manifest as names
from orchestrator.kit.interpreter import RELEASES, Interpreter, interpreter_for
from orchestrator.kit.manifest import Kit, Orch
from orchestrator.kit.spec import KitSpec, exporter_for
from orchestrator.kit.wheels import CPUS, fetch_wheels, own_sha256, write_wheel
from orchestrator.results import archive
from orchestrator.results.writer import json_text
from orchestrator.schema.environment import Environment, Target

COMPRESSION_THREADS = 4
"""The number of threads that compress the images. Each holds some tens of megabytes."""
WHEEL_EXPANSION = 4
"""The factor by which wheels grow once installed, with their bytecode."""


@dataclass(frozen=True)
class _OrchInstaller:
    """The Python and the wheels with which start.sh installs orch."""

    python: Interpreter | None
    releases: tuple[str, ...]
    wheels: Sequence[Path]

    def script(self, target: Target) -> str:
        """Return start.sh, with this kit's settings as shell variables before it."""
        need_bytes = (1 + WHEEL_EXPANSION) * sum(wheel.stat().st_size for wheel in self.wheels)
        settings = {
            "cpu": CPUS[target.platform],
            "pythons": " ".join(self.releases),
            "python_member": names.PYTHON if self.python else "",
            "need_kib": str((need_bytes + (2 * self.python.unpacked_bytes if self.python else 0)) // 1024),
        }
        lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
        return "\n".join([*lines, Path(__file__).with_name("start.sh").read_text()])


def create(
    path: Path, spec: KitSpec, cache: BuildCache, *, python: str | None, weights_from: Path | None
) -> str:
    """Build the images, write the kit to `path`, and return the file's SHA-256."""
    _require_new(path)
    exporter = exporter_for(spec.options, spec.target, cache)
    log = BuildLog(cache.base.logs / "kit.log", path.name, cache.progress)
    cache.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="kit-", dir=cache.scratch) as folder:
        scratch = Path(folder)
        files = {**spec.files, **_baseline(spec, scratch)}
        installer = _installer(python, spec.target, scratch, cache, log)
        orch = Orch(
            version=__version__,
            commit=orch_commit(),
            sha256=own_sha256(),
            pythons=installer.releases,
            carries_python=installer.python is not None,
        )
        weights = _weights(spec, cache, weights_from)
        environments = {
            # What is mounted into someone else's image is made where the kit runs.
            workload.name: exporter.provide(workload).model_copy(
                update={"mounts": {}, "supervisor_python": ()}
            )
            for workload in spec.workloads
        }
        with kit_archive.writing(path, installer.script(spec.target), cache.progress) as writer:
            for name, source in _members(installer, files, weights).items():
                writer.add_file(name, source)
            kit = Kit(
                created_unix_seconds=time.time(),
                orch=orch,
                target=spec.target,
                plan=spec.plan,
                rehearsal=spec.rehearsal,
                environments=environments,
                named_images=_named_images(spec, exporter, log),
                images_bytes=_add_images(writer, exporter, environments, log),
                weights={
                    name: f"{each.manifest.repository} sha256:{each.sha256}" for name, each in weights.items()
                },
            )
            writer.add(f"{names.FILES}/{names.MANIFEST}", [json_text(kit).encode()])
    return writer.file_sha256


def _require_new(path: Path) -> None:
    kit_archive.require_no_kit(path)
    if not path.absolute().parent.is_dir():
        raise InputError(f"There is no folder {path.parent} for the kit.")


def _baseline(spec: KitSpec, scratch: Path) -> dict[str, Path]:
    if not spec.baseline:
        return {}
    with archive.opened(spec.baseline) as folder:
        archive.pack(folder, scratch / names.BASELINE)
    return {names.BASELINE: scratch / names.BASELINE}


def _installer(
    named: str | None, target: Target, scratch: Path, cache: BuildCache, log: BuildLog
) -> _OrchInstaller:
    python = interpreter_for(named, target.platform, scratch, cache, log)
    releases = (python.release,) if python else RELEASES
    libraries = fetch_wheels(releases, target.platform, scratch, cache, log)
    return _OrchInstaller(python, releases, [write_wheel(scratch), *libraries])


def _weights(spec: KitSpec, cache: BuildCache, folder: Path | None) -> dict[str, store.Weights]:
    if spec.models:
        store.fetch(spec.models.values(), cache.base, cache.progress, folder)
    return {name: store.locate(model, cache.base) for name, model in spec.models.items()}


def _members(
    installer: _OrchInstaller, files: Mapping[str, Path], weights: Mapping[str, store.Weights]
) -> dict[str, Path]:
    members = {names.PYTHON: installer.python.archive} if installer.python else {}
    members |= {f"{names.WHEELS}/{wheel.name}": wheel for wheel in installer.wheels}
    members |= {f"{names.FILES}/{name}": path for name, path in files.items()}
    for model in weights.values():
        for name in (*model.manifest.files, store.MANIFEST):
            members[f"{names.WEIGHTS}/{model.folder.name}/{name}"] = model.folder / name
    return members


def _named_images(spec: KitSpec, exporter: Exporter, log: BuildLog) -> dict[str, str]:
    named = filter(None, [spec.options.build.base_image, spec.options.build.stack_image])
    with exporter.engine_failures(log):
        return {reference: exporter.identify(reference, None) for reference in named}


def _add_images(
    writer: kit_archive.Writer,
    exporter: Exporter,
    environments: Mapping[str, Environment],
    log: BuildLog,
) -> int:
    """Add the images as one archive, which holds each layer once, and return its size before compression."""
    compressor = zstandard.ZstdCompressor(threads=COMPRESSION_THREADS).compressobj()
    size_bytes = 0

    def compressed(references: list[str]) -> Iterator[bytes]:
        nonlocal size_bytes
        for chunk in exporter.engine.save(references):
            size_bytes += len(chunk)
            yield compressor.compress(chunk)
        yield compressor.flush()

    with exporter.engine_failures(log), log.step("writing the images"):
        writer.add(names.IMAGES, compressed([each.reference for each in environments.values()]))
    return size_bytes
