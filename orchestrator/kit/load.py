"""Load a kit into `--base` and a runtime. Each part appears atomically, so a second try resumes the first."""

from __future__ import annotations

import contextlib
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, cast

import zstandard

from orchestrator.backends.runtimes import engine_checks
from orchestrator.backends.runtimes.registry import first_engine
from orchestrator.builder.cache import BuildCache
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.archive import write_archive
from orchestrator.builder.oci.connection import EngineName
from orchestrator.builder.oci.engine import ENGINE_ERRORS, Engine, explained
from orchestrator.builder.sif import SifProvider
from orchestrator.builder.stacks import this_platform, why_incompatible
from orchestrator.builder.weights import store
from orchestrator.catalog.catalog import Catalog
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.files import CHUNK_BYTES, atomic_folder, exclusive
from orchestrator.hardware.discovery import survey
from orchestrator.hardware.machine import Machine
from orchestrator.kit.installed import InstalledKit, in_engine
from orchestrator.kit.manifest import FILES, IMAGES, WEIGHTS, Kit
from orchestrator.schema.environment import Environment, RuntimeName, traits
from orchestrator.terminal import Progress

GIB = 1 << 30
PEAK_COPIES: Mapping[str | None, int] = {"oci": 2, "sif": 4}
"""The number of copies of the images that exist while they load. Apptainer also converts them."""


def load(installed: InstalledKit, runtime_option: str, progress: Progress) -> RuntimeName:
    """Load a kit whose checksum has been checked, and return the runtime that has its images."""
    kit, cache = installed.file.kit, BuildCache(installed.base, progress)
    if kit.target.platform != this_platform():
        raise NotReadyError(
            f"This kit is for {kit.target.platform}, and this machine is {this_platform()}.",
            f"Ask for one made with --platform {this_platform()}.",
        )
    refusal = "The kit needs a container runtime, and can't use:"
    runtime = first_engine(runtime_option, _machine(kit, progress), refusal, progress)
    log = BuildLog(installed.base.logs / "kit.log", installed.file.path.name, progress)
    waiting = "Waiting for another orch, which is loading this kit."
    with exclusive(cache.scratch / f"kit-{installed.folder.name}.lock", lambda: progress.say(waiting)):
        loaded, models = installed.environments_in(runtime), missing_models(installed)
        _require_room(installed, None if loaded else runtime, models)
        cache.ensure_path(installed.files, lambda folder: installed.file.extract(FILES, folder, progress))
        for model in models:
            _unpack_model(installed, model, cache, log)
        if loaded:
            environments = loaded
        elif traits(runtime).image_format == "oci":
            environments = _into_engine(installed, cast(EngineName, runtime), log)
        else:
            environments = _into_apptainer(installed, cache, log)
        installed.mark_loaded(runtime, environments)
    return runtime


def _machine(kit: Kit, progress: Progress) -> Machine | None:
    """Return this machine, or None if it lacks the kit's devices. A login node may load a kit all the same."""
    try:
        machine = survey(kit.target.arch, (), None)
    except NotReadyError as error:
        progress.say(f"Warning: the kit can run only on other nodes. {error.cause}")
        return None
    if reason := why_incompatible(kit.target, machine):
        progress.say(f"Warning: {reason} Update the driver, or ask for a kit with another --arch variant.")
    return machine


def missing_models(installed: InstalledKit) -> list[str]:
    """Return the folders of the weights that are absent, incomplete, or of another revision."""
    lacking = set()
    for name, size_bytes in installed.file.sizes(WEIGHTS).items():
        path = installed.base.weights / name
        same = path.is_file() and path.stat().st_size == size_bytes
        if same and path.name == store.MANIFEST:
            with installed.file.open(f"{WEIGHTS}/{name}") as file:
                same = file.read() == path.read_bytes()
        if not same:
            lacking.add(name.partition("/")[0])
    return sorted(lacking)


def _require_room(installed: InstalledKit, runtime: RuntimeName | None, models: list[str]) -> None:
    """Raise NotReadyError unless each file system has room for all that is to be loaded onto it."""
    root, weights = installed.base.root, installed.base.weights
    needs = Counter({root: 0 if installed.files.exists() else sum(installed.file.sizes(FILES).values())})
    for model in models:
        needs[weights if weights.exists() else root] += sum(
            installed.file.sizes(f"{WEIGHTS}/{model}").values()
        )
    if runtime:
        storage = engine_checks.local_engine(runtime).storage or root
        needs[Path(storage)] += PEAK_COPIES[traits(runtime).image_format] * installed.file.kit.images_bytes
    by_device: dict[int, list[Path]] = {}
    for folder in needs:
        with contextlib.suppress(OSError):  # an engine's folder may be closed to this user, or elsewhere
            by_device.setdefault(folder.stat().st_dev, []).append(folder)
    for sharing in by_device.values():
        need, free = sum(needs[folder] for folder in sharing), shutil.disk_usage(sharing[0]).free
        if need > free:
            raise NotReadyError(
                f"Loading needs {need / GIB:.2f} GiB in {' and '.join(map(str, sharing))}, "
                f"and {free / GIB:.2f} GiB is free. Nothing was loaded.",
                "Free some space, or choose another --base or --runtime.",
            )


def _unpack_model(installed: InstalledKit, model: str, cache: BuildCache, log: BuildLog) -> None:
    folder = installed.base.weights / model
    doing = f"{'replacing' if folder.exists() else 'unpacking'} the weights {model}"
    with log.step(doing), exclusive(folder.with_name(f".{model}.lock")), atomic_folder(folder) as partial:
        installed.file.extract(f"{WEIGHTS}/{model}", partial, cache.progress)


def _image_chunks(installed: InstalledKit, log: BuildLog) -> Iterator[bytes]:
    with installed.file.open(IMAGES) as file, zstandard.ZstdDecompressor().stream_reader(file) as plain:
        while chunk := plain.read(CHUNK_BYTES):
            log.show(f"{plain.tell() / installed.file.kit.images_bytes:.0%} read")
            yield chunk


def _into_engine(installed: InstalledKit, runtime: EngineName, log: BuildLog) -> dict[str, Environment]:
    engine, wanted = Engine(runtime), installed.file.kit.environments
    try:
        with log.step(f"loading the images into {runtime}"):
            if failure := engine.load(_image_chunks(installed, log), log):
                raise BuildError(f"{runtime.title()} refused the images: {failure}.", "Load the kit again.")
        found = in_engine(engine, wanted)
    except ENGINE_ERRORS as error:
        raise BuildError(f"{runtime.title()} failed: {explained(error)}.", "Load the kit again.") from error
    if other := [each.reference for name, each in wanted.items() if name not in found]:
        raise BuildError(
            f"{runtime.title()} has other layers than the kit's under {', '.join(other)}.",
            f"Remove each with `{runtime} rmi`, and load the kit again.",
        )
    return found


class _KitSifProvider(SifProvider):
    def __init__(self, kit: Kit, archive: Path, cache: BuildCache) -> None:
        build = kit.plan.request.build.model_copy(update={"image_archive": str(archive)})
        super().__init__(kit.target, build, cache)
        self.recipes = replace(self.recipes, identify=lambda reference, _log: kit.named_images[reference])

    @property
    def images(self) -> NoReturn:
        raise BuildError("A kit's images are never built again.", "Ask for the kit again.")


def _into_apptainer(installed: InstalledKit, cache: BuildCache, log: BuildLog) -> dict[str, Environment]:
    kit, workloads = installed.file.kit, Catalog.load(installed.workload_dirs).workloads
    environments = {}

    def convert(scratch: Path) -> None:
        with log.step("unpacking the images"):
            write_archive(scratch / "images.tar", _image_chunks(installed, log), log)
        provider = _KitSifProvider(kit, scratch / "images.tar", cache)
        for name, each in kit.environments.items():
            environments[name] = provider.provide(workloads[name].with_digest(each.image_digest))

    cache.ensure(f"images-{installed.folder.name}", lambda: False, convert)
    for name, environment in environments.items():
        if environment.layers != kit.environments[name].layers:
            raise BuildError(
                f"{next(iter(environment.mounts))} is from another build of {name} than the kit's.",
                "Remove that folder, or choose another --base.",
            )
    return environments
