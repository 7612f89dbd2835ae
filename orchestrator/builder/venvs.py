"""Build environments for the `venv` runtime: the same stack, lock and prefix as an image's, on this Python."""

from __future__ import annotations

import compileall
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator.builder.cache import HASH_LENGTH, BuildCache
from orchestrator.builder.code import CODE, refuse_image, require_intact, require_programs, require_unchanged
from orchestrator.builder.images.recipe import libraries_sha256, wheels_sha256
from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.installer import Installer, from_first_source
from orchestrator.builder.packages.inventory import PROBE, Inventory, check_dependencies, check_framework
from orchestrator.builder.packages.locks import Lock, lock_for
from orchestrator.builder.prefix import (
    MANIFEST,
    PYTHON,
    PrefixManifest,
    prefix_sha256,
    write_harness,
    write_prefix,
)
from orchestrator.builder.stacks import Stack, Wheels, stack_for
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError
from orchestrator.programs import captured
from orchestrator.schema.environment import BuildOptions, Environment, Target


class VenvProvider:
    """The `venv` runtime's provider. Each workload gets a virtual environment, and all share the stack's packages."""

    def __init__(self, target: Target, _options: BuildOptions, cache: BuildCache) -> None:
        self._target, self._cache = target, cache

    def provide(self, workload: Workload) -> Environment:
        refuse_image(workload)
        require_programs(workload)
        stack, log = stack_for(workload.stack, self._target), self._cache.log(workload, self._target)
        if stack.preinstalled:
            raise BuildError(
                f"{workload.stack} for {self._target.arch} comes only in the vendor's image.",
                "Use a container runtime, or run orch inside that image with --runtime host.",
            )
        lock = lock_for(workload, self._cache.base, log)
        venvs = {
            each: _Venv(workload, lock, stack, each, self._cache, log) for each in stack.wheels or (None,)
        }

        def build(wheels: Wheels | None) -> Environment:
            self._cache.announce(venvs[wheels].notes)
            return venvs[wheels].build()

        started = next((each for each in stack.wheels if venvs[each].stack_folder.exists()), None)
        return build(started) if started else from_first_source(stack, self._cache, log, build)


@dataclass(frozen=True)
class _Venv:
    workload: Workload
    lock: Lock
    stack: Stack
    wheels: Wheels | None
    cache: BuildCache
    log: BuildLog

    @property
    def stack_folder(self) -> Path:
        python = [os.path.realpath(sys.executable), sys.version]
        wheels = self.wheels and wheels_sha256(self.wheels)
        return self.cache.environment_path(self.stack.framework, python, wheels)

    @property
    def notes(self) -> tuple[str, ...]:
        packages = ", ".join(self.workload.system_packages)
        unmet = packages and f"{self.workload.name} expects this machine to have {packages}."
        return tuple(filter(None, [self.wheels.note if self.wheels else None, self.lock.note, unmet]))

    def build(self) -> Environment:
        prefixes = [self.cache.ensure_path(self.stack_folder, self._framework)] if self.wheels else []
        wanted = libraries_sha256(self.workload, self.lock)
        libraries = self.cache.environment_path("libraries", self.stack_folder.name, wanted)
        if self.lock:
            prefixes.insert(0, self.cache.ensure_path(libraries, lambda new: self._libraries(new, prefixes)))
        inputs = [str(libraries), prefix_sha256(self.workload), self.stack.name, self.notes]
        folder = self.cache.environment_path(f"venv+{self.workload.name}+{self.stack.name}", *inputs)
        self.cache.ensure_path(folder, lambda new: self._prefix(new, folder, prefixes))
        require_intact(self.workload, folder / CODE)
        self.cache.record_use(folder, prefixes)
        return PrefixManifest.model_validate_json((folder / MANIFEST).read_bytes()).environment()

    def _framework(self, prefix: Path) -> None:
        assert self.wheels
        before = _inventory([])
        with self.log.step(f"installing the {self.stack.name} stack"):
            Installer(before, self.cache.base, self.log, native=True).framework(self.wheels, prefix)
        after = _inventory([prefix])
        check_framework(after, self.stack, f"the {self.stack.name} stack")
        check_dependencies(before, after, self.stack, ())

    def _libraries(self, prefix: Path, under: list[Path]) -> None:
        before = _inventory(under)
        with self.log.step("installing libraries"):
            installer = Installer(before, self.cache.base, self.log, native=True)
            installer.libraries(self.lock, prefix, self.workload.folder)
        if self.lock.local:
            require_unchanged(self.workload, self.workload.folder)
        check_dependencies(before, _inventory([prefix, *under]), self.stack, (p.name for p in self.lock.pins))

    def _prefix(self, prefix: Path, place: Path, under: list[Path]) -> None:
        inventory = _inventory(under)
        check_framework(inventory, self.stack, f"the {self.stack.name} stack")
        manifest = PrefixManifest(
            workload=self.workload.name,
            arch=self.stack.target.arch,
            stack=self.stack.name,
            content_hash=place.name[-HASH_LENGTH:],
            reference=str(place),
            python=str(place / PYTHON),
            workdir=str(place / CODE),
            env={"PYTHONPATH": ""},  # the caller's would come before the locked packages
            packages=inventory.packages,
            notes=self.notes,
        )
        with self.log.step("adding the code"):
            write_prefix(prefix, self.workload, inventory, manifest)
            compileall.compile_dir(write_harness(prefix, inventory), quiet=2)  # as launches write no bytecode


def _inventory(prefixes: list[Path]) -> Inventory:
    command = [sys.executable, "-B", "-S", "-E", "-c", PROBE.read_text(), *map(str, prefixes)]
    probe = captured(command)
    if probe.returncode:
        raise BuildError(f"The installed packages can't be listed:\n{probe.stderr.strip()}")
    return Inventory.parse(probe.stdout)
