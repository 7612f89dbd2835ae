"""Provide the `host` runtime's environment: the current Python, with the packages that it has."""

from __future__ import annotations

import os
import sys
from functools import cached_property
from pathlib import Path

from orchestrator.builder.cache import HASH_LENGTH, BuildCache
from orchestrator.builder.code import refuse_image, require_programs, snapshot
from orchestrator.builder.packages.locks import Lock, canonical, source_of
from orchestrator.builder.stacks import stack_for, supports
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError
from orchestrator.files import value_sha256
from orchestrator.paths import PACKAGE
from orchestrator.schema.environment import BuildOptions, Environment, Target


class HostProvider:
    """The `host` runtime's provider, which uses the current Python and installs nothing."""

    def __init__(self, target: Target, _options: BuildOptions, cache: BuildCache) -> None:
        self._target, self._cache = target, cache

    def provide(self, workload: Workload) -> Environment:
        refuse_image(workload)
        require_programs(workload)
        has_stack = supports(workload.stack, self._target)
        package = stack_for(workload.stack, self._target).package if has_stack else workload.stack
        if package != "python" and package not in self._packages:
            raise BuildError(
                f"{workload.name} needs {package}, which {sys.executable} lacks.",
                "Install it there, or use --runtime venv.",
            )
        return Environment(
            workload=workload.name,
            arch=self._target.arch,
            stack="host",
            content_hash=value_sha256([workload.code_sha256, self._packages])[:HASH_LENGTH],
            reference=sys.prefix,
            python=sys.executable,
            workdir=str(snapshot(workload, "host", self._cache)),
            env=_harness_path(),
            packages=self._packages,
            notes=self._version_notes(workload),
        )

    @cached_property
    def _packages(self) -> dict[str, str]:
        """Return the installed versions by package name.

        Reading the names of metadata folders takes a fiftieth of the time that importlib does.
        """
        found: dict[str, str] = {}
        for folder in filter(None, sys.path):
            for metadata in Path(folder).glob("*-*.*-info"):
                name, version, *_ = metadata.stem.split("-")
                found.setdefault(canonical(name), version)
        return dict(sorted(found.items()))

    def _version_notes(self, workload: Workload) -> tuple[str, ...]:
        source = source_of(workload)
        wanted = [pin for pin in Lock.read(source).pins if ";" not in pin.line] if source else []
        differing = [
            f"{pin.name} {self._packages.get(pin.name, 'is missing')}"
            for pin in wanted
            if pin.name not in self._packages or pin.version not in (None, self._packages[pin.name])
        ]
        return (f"This Python departs from the requirements: {', '.join(differing)}.",) if differing else ()


def _harness_path() -> dict[str, str]:
    """Return the PYTHONPATH that a launch needs to import the harness, if orch isn't installed."""
    given = os.environ.get("PYTHONPATH", "")
    if str(PACKAGE.parent) in sys.path[1:] and not given:
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGE.parent), given]))}
