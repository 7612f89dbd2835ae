"""List a Python's installed packages, and check that they fit each other and the target."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from orchestrator.builder.packages.locks import OLDEST_PYTHON, canonical
from orchestrator.builder.stacks import Stack, framework_packages
from orchestrator.errors import BuildError

PROBE = Path(__file__).with_name("probe.py")


class Distribution(BaseModel, frozen=True, defer_build=True):
    name: str
    version: str
    requires: tuple[str, ...] = ()


class Inventory(BaseModel, frozen=True, defer_build=True):
    """A Python interpreter and its installed packages, as probe.py reports them."""

    executable: str
    glibc: str
    markers: dict[str, str]
    sites: tuple[str, ...]
    """Folders of packages, in the order in which they are searched."""
    scripts: tuple[str, ...]
    distributions: tuple[Distribution, ...]
    torch_archs: tuple[str, ...]

    @classmethod
    def parse(cls, probe_output: str) -> Inventory:
        """Read the probe's last line. A vendor's Python may print a banner first."""
        return cls.model_validate_json(probe_output.strip().splitlines()[-1])

    @property
    def python_version(self) -> str:
        return self.markers["python_version"]

    @cached_property
    def visible(self) -> dict[str, Distribution]:
        """Return, by package name, the copy that an import finds."""
        return {canonical(each.name): each for each in reversed(self.distributions)}

    @property
    def packages(self) -> dict[str, str]:
        return {name: each.version for name, each in sorted(self.visible.items())}

    def unmet(self, roots: Iterable[str]) -> set[str]:
        """Return the unmet requirements of these packages and all that they need, like `pip check`."""
        problems: set[str] = set()
        waiting = [name for name in roots if name in self.visible]
        seen = set(waiting)
        while waiting:
            needer = self.visible[waiting.pop()]
            for name, problem in self._needs(needer):
                if problem:
                    problems.add(f"{needer.name} {needer.version} needs {problem}")
                elif name not in seen:
                    seen.add(name)
                    waiting.append(name)
        return problems

    def _needs(self, needer: Distribution) -> Iterator[tuple[str, str | None]]:
        from packaging.requirements import InvalidRequirement, Requirement

        for text in needer.requires:
            try:
                requirement = Requirement(text)
            except InvalidRequirement:  # old metadata, which installers tolerate too
                continue
            if requirement.marker and not requirement.marker.evaluate({**self.markers, "extra": ""}):
                continue
            name = canonical(requirement.name)
            wanted, found = f"{name}{requirement.specifier}", self.visible.get(name)
            if found is None:
                yield name, f"{wanted}, which is missing"
            elif not requirement.specifier.contains(found.version, prereleases=True):
                yield name, f"{wanted}, but there is {found.version}"
            else:
                yield name, None


def check_python(inventory: Inventory, where: str) -> None:
    """Raise BuildError if the Python is too old for workloads."""
    if [*map(int, inventory.python_version.split("."))] < [*map(int, OLDEST_PYTHON.split("."))]:
        raise BuildError(
            f"{where} has Python {inventory.python_version}, and workloads need {OLDEST_PYTHON} or later.",
            "Choose a newer image.",
        )


def check_framework(inventory: Inventory, stack: Stack, where: str) -> None:
    """Raise BuildError if the framework is missing, or would leave the target's accelerators unused."""
    framework, arch = stack.package, stack.target.arch
    if framework != "python" and framework not in inventory.visible:
        raise BuildError(
            f"The python3 of {where} has no {framework}.", f"Choose an image that has {framework}."
        )
    if framework in ("torch", "vllm") and arch not in inventory.torch_archs:
        built_for = " and ".join(inventory.torch_archs[1:]) or "cpu"
        raise BuildError(
            f"The torch {inventory.packages['torch']} in {where} is built for {built_for}, not for {arch}.",
            f"Use a build for {arch}, or change --arch.",
        )


def check_dependencies(before: Inventory, after: Inventory, stack: Stack, installed: Iterable[str]) -> None:
    """Raise BuildError if an installation left requirements unmet that were met before.

    Locks leave out the framework, and with it the libraries' limits on its version, so only this check sees
    those.
    """
    framework = framework_packages(stack.framework)
    if problems := after.unmet([*framework, *installed]) - before.unmet(framework):
        raise BuildError(
            "\n    ".join([f"The packages don't fit together on the {stack.name} stack:", *sorted(problems)]),
            "Pin versions that fit in requirements.in, and run `orch lock`.",
        )
