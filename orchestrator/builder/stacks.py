"""Read images/stacks.yaml, and choose the target and the software stack for a machine."""

from __future__ import annotations

import platform as host_platform
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast, get_args

import yaml
from pydantic import BaseModel, ConfigDict, Field

from orchestrator.catalog.workload import Framework
from orchestrator.errors import BuildError, InputError, NotReadyError, UnknownNameError
from orchestrator.hardware.machine import Arch, Machine
from orchestrator.paths import shipped
from orchestrator.schema.environment import Target
from orchestrator.schema.yaml_parser import LOADER

PLATFORMS = ("linux/amd64", "linux/arm64")
_CPU_NAMES = {"x86_64": "amd64", "aarch64": "arm64", "arm64/v8": "arm64"}


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Variant(_Model):
    """The drivers and GPUs that one build of an arch's libraries needs. Generation 90 is sm_90."""

    min_driver: str = "0"
    min_generation: int = 0
    max_generation: int | None = None

    def unmet(self, machine: Machine) -> str | None:
        """Return what the machine lacks for this variant, or None."""
        if machine.driver and _numbers(machine.driver) < _numbers(self.min_driver):
            return f"needs driver {self.min_driver} or later, not {machine.driver}"
        for device in machine.devices:
            if match := re.match(r"sm_(\d+)", device.generation or ""):
                generation = int(match[1])
                if not self.min_generation <= generation <= (self.max_generation or generation):
                    return f"has no kernels for {device.name} ({device.generation})"
        return None


class CondaPrograms(_Model):
    """Programs from conda-forge that come as no wheel."""

    lock: str
    programs: tuple[str, ...]

    @property
    def lock_file(self) -> Path:
        return shipped("images") / "locks" / f"{self.lock}.conda"


class Wheels(_Model):
    """One source of a framework's wheels: a lock, or requirements from PyTorch's index."""

    lock: str | None = None
    index: str | None = None
    requirements: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    """The packages that the requirements need, and that only that index has."""
    conda: CondaPrograms | None = None
    note: str | None = None
    """Printed and recorded when these wheels are used."""

    @property
    def lock_file(self) -> Path | None:
        return shipped("images") / "locks" / f"{self.lock}.txt" if self.lock else None


class _StackEntry(_Model):
    platforms: tuple[str, ...] = PLATFORMS
    base: str | None = None
    preinstalled: bool = False
    image: str | None = None
    package: str | None = None
    apt_repository: str | None = None
    system_packages: tuple[str, ...] = ()
    wheels: tuple[Wheels, ...] = ()


class _FrameworkEntry(_Model):
    supplies: tuple[str, ...] = ()
    package: str | None = None
    system_packages: tuple[str, ...] = ()
    stacks: dict[str, _StackEntry]


class _StacksFile(_Model):
    base: str
    variants: dict[Arch, dict[str, Variant]] = Field(default_factory=dict)
    frameworks: dict[Framework, _FrameworkEntry]


@dataclass(frozen=True, kw_only=True)
class Stack:
    """A framework's build for one target, and the system that it needs."""

    framework: Framework
    target: Target
    base: str
    preinstalled: bool
    """The base is a vendor's image, which has its own Python and framework."""
    apt_repository: str | None = None
    system_packages: tuple[str, ...] = ()
    wheels: tuple[Wheels, ...] = ()
    package: str
    """The Python package that shows the framework to be there."""
    image: str | None = None
    """The framework's official image. Where it can be pulled, it is taken in place of the wheels."""

    @property
    def on_image(self) -> Stack | None:
        """Return this stack with the framework's official image as its base, if there is such an image."""
        if self.image is None:
            return None
        return Stack(
            framework=self.framework,
            target=self.target,
            base=self.image,
            preinstalled=True,
            package=self.package,
        )

    @property
    def name(self) -> str:
        """Return a name such as torch-cpu, torch-cuda-cu130 or torch-rocm7.2, plus -arm64 where that applies."""
        arch, variant = self.target.arch, self.target.variant or ""
        cpu = self.target.platform.removeprefix("linux/")
        parts = [self.framework, "" if variant.startswith(arch) else arch, variant, cpu.removeprefix("amd64")]
        return "-".join(filter(None, parts))


def choose_target(arch_option: str | None, platform_option: str | None, machine: Machine | None) -> Target:
    """Return the target that the options name, taking what they leave open from the machine."""
    arch, variant = split_arch(arch_option)
    arch = arch or (machine.arch if machine else "cpu")
    platform = (
        _platform(platform_option) if platform_option else machine.platform if machine else this_platform()
    )
    ours = machine if machine and (machine.arch, machine.platform) == (arch, platform) else None
    return Target(arch=arch, variant=variant or _best_variant(arch, ours), platform=platform)


def split_arch(option: str | None) -> tuple[Arch | None, str | None]:
    """Return the arch and the variant in an option such as `--arch cuda:cu126`."""
    if not option:
        return None, None
    name, _, variant = option.strip().lower().partition(":")
    if name not in get_args(Arch):
        raise UnknownNameError("arch", name, get_args(Arch))
    arch = cast(Arch, name)
    if not variant:
        return arch, None
    known = _file().variants.get(arch, {})
    for spelling in (variant, arch + variant):
        if spelling in known:
            return arch, spelling
    raise InputError(f"{arch} has no variant {variant!r}.", f"It has {', '.join(known) or 'none'}.")


def why_incompatible(target: Target, machine: Machine) -> str | None:
    """Return why the target's variant can't run on this machine's driver or GPUs, or None."""
    variant = _file().variants.get(target.arch, {}).get(target.variant or "")
    reason = variant.unmet(machine) if variant and machine.arch == target.arch else None
    return f"The {target.variant} stack {reason}." if reason else None


def supports(framework: Framework, target: Target) -> bool:
    """Return whether a framework has a stack for the target."""
    return _entry(framework, target) is not None


def stack_for(framework: Framework, target: Target, stack_image: str | None = None) -> Stack:
    """Return a framework's stack for the target. Raises BuildError if there is none."""
    if stack_image and framework == "torch":
        return Stack(
            framework=framework, target=target, base=stack_image, preinstalled=True, package=framework
        )
    entry = _entry(framework, target)
    if entry is None:
        raise BuildError(f"There is no {framework} stack for {target.arch} on {target.platform}.")
    common = () if entry.preinstalled else _file().frameworks[framework].system_packages
    return Stack(
        framework=framework,
        target=target,
        base=entry.base or default_base(),
        preinstalled=entry.preinstalled,
        apt_repository=entry.apt_repository,
        system_packages=tuple(sorted({*common, *entry.system_packages})),
        wheels=entry.wheels,
        package=entry.package or _file().frameworks[framework].package or framework,
        image=entry.image,
    )


def all_targets() -> list[Target]:
    """Return every combination of arch, variant and platform."""
    return [
        Target(arch=arch, variant=variant, platform=platform)
        for arch in get_args(Arch)
        for variant in _file().variants.get(arch) or (None,)
        for platform in PLATFORMS
    ]


def default_base() -> str:
    return _file().base


def framework_packages(framework: Framework) -> tuple[str, ...]:
    """Return the packages that every stack of this framework has, and that no lock may replace."""
    return _file().frameworks[framework].supplies


def this_platform() -> str:
    """Return this machine's container platform, such as linux/amd64."""
    cpu = host_platform.machine().lower()
    return f"linux/{_CPU_NAMES.get(cpu, cpu)}"


def _platform(option: str) -> str:
    cpu = option.strip().lower().removeprefix("linux/")
    platform = f"linux/{_CPU_NAMES.get(cpu, cpu)}"
    if platform not in PLATFORMS:
        raise UnknownNameError("platform", option, PLATFORMS)
    return platform


def _best_variant(arch: Arch, machine: Machine | None) -> str | None:
    variants = _file().variants.get(arch, {})
    unmet = {name: variant.unmet(machine) if machine else None for name, variant in variants.items()}
    best = next((name for name, reason in unmet.items() if reason is None), None)
    if variants and best is None:
        reasons = "; ".join(f"{name} {reason}" for name, reason in unmet.items())
        raise NotReadyError(
            f"No {arch} stack fits this machine: {reasons}.",
            f"Update the driver, or bring an image that fits: --arch {arch}:{next(iter(variants))} --stack-image REF.",
        )
    return best


def _entry(framework: Framework, target: Target) -> _StackEntry | None:
    stacks = _file().frameworks[framework].stacks
    entry = stacks.get(target.variant or _best_variant(target.arch, None) or "") or stacks.get(target.arch)
    return entry if entry and target.platform in entry.platforms else None


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


@cache
def _file() -> _StacksFile:
    return _StacksFile.model_validate(yaml.load((shipped("images") / "stacks.yaml").read_text(), LOADER))
