"""Define what the builder is asked for, and the environments that it hands to a runtime."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, cast

from pydantic import Field

from orchestrator.hardware.machine import Arch
from orchestrator.schema.base import Record

RuntimeName = Literal["docker", "podman", "apptainer", "venv", "host", "kubernetes"]


class RuntimeTraits(NamedTuple):
    """The facts that the rest of orch may know about a runtime. Ask for a trait instead of comparing names."""

    image_format: Literal["oci", "sif", "pushed"] | None
    """The kind of image that a launch starts from: an engine's image, an image file, a registry's, or none."""
    locked: bool = True
    """Whether orch installs the packages from the workload's lock. Otherwise they are the user's own."""

    @property
    def containerized(self) -> bool:
        return self.image_format is not None

    @property
    def in_pods(self) -> bool:
        """Return whether a cluster's scheduler provides the nodes, so that no launch runs on this machine."""
        return self.image_format == "pushed"


RUNTIMES: dict[RuntimeName, RuntimeTraits] = {
    "docker": RuntimeTraits("oci"),
    "podman": RuntimeTraits("oci"),
    "apptainer": RuntimeTraits("sif"),
    "venv": RuntimeTraits(None),
    "host": RuntimeTraits(None, locked=False),
    "kubernetes": RuntimeTraits("pushed"),
}


def traits(runtime: str) -> RuntimeTraits:
    """Return a runtime's traits. One that this release doesn't know is credited with none."""
    return RUNTIMES.get(cast(RuntimeName, runtime), RuntimeTraits(None, locked=False))


def runtimes_with(*image_formats: Literal["oci", "sif"]) -> list[RuntimeName]:
    """Return the runtimes that start from such images, in order of preference."""
    return [name for name, each in RUNTIMES.items() if each.image_format in image_formats]


def is_image_name(reference: str) -> bool:
    """Return whether a text can name an image or a registry. One with a scheme or a password can't."""
    is_plain = re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", reference, re.ASCII)
    return bool(is_plain) and "://" not in reference and not re.match(r"[^/]*@.*/", reference)


class Target(Record):
    """The kind of machine to build for."""

    arch: Arch
    variant: str | None = None
    platform: str = "linux/amd64"


class BuildOptions(Record):
    """The user's choices that change an image. Proxies, indexes and certificates don't, so are not here."""

    base_image: str | None = None
    stack_image: str | None = None
    registry: str | None = None
    image_archive: str | None = None


class Environment(Record):
    """A workload that is ready to run: how to start it, and what it was made from."""

    workload: str
    arch: Arch
    stack: str
    content_hash: str
    reference: str
    """An image's tag, a SIF file or a virtual environment's folder."""
    python: str
    """The interpreter, as a launch sees it. It can import `orchestrator.harness` once `env` is set."""
    supervisor_python: tuple[str, ...] = ()
    """In an image that orch didn't build, the command of the Python that orch mounts there. `python` is then empty."""
    workdir: str
    env: dict[str, str] = Field(default_factory=dict)
    mounts: dict[str, str] = Field(default_factory=dict)
    """The further read-only folders that a launch needs, as a map from the host's path to the container's."""
    image_id: str | None = None
    image_digest: str | None = None
    """For an image that orch didn't build, the hash of its layers and variables."""
    pushed_as: str | None = None
    """The image's name in a registry, by digest, if the nodes pulled it from there."""
    layers: tuple[str, ...] = ()
    base_image: str | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    tuned: bool = False
    """Whether it was built on a vendor's own image, with that image's framework."""
    notes: tuple[str, ...] = ()
    """The fallbacks that were taken, such as a base made locally."""
