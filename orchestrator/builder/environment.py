"""What the builder is asked for, and what it hands to a runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Protocol

from pydantic import Field

from orchestrator.hardware.machine import Arch
from orchestrator.record import Record

if TYPE_CHECKING:
    from orchestrator.catalog.workload import Workload

RuntimeName = Literal["docker", "podman", "apptainer", "venv", "host"]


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
    workdir: str
    env: dict[str, str] = Field(default_factory=dict)
    mounts: dict[str, str] = Field(default_factory=dict)
    """Further folders that a launch needs, read-only: path on the host to path in the container."""
    image_id: str | None = None
    layers: tuple[str, ...] = ()
    base_image: str | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    tuned: bool = False
    """Built on a vendor's own image, with its framework."""
    notes: tuple[str, ...] = ()
    """Fallbacks that were taken, such as a base made locally."""


class Provider(Protocol):
    """Makes environments for one runtime and one target."""

    def provide(self, workload: Workload) -> Environment:
        """Build what is missing. Raises BuildError, which leaves other workloads unaffected."""
