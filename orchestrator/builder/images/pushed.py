"""Build images here and push them to a registry, for a scheduler such as Kubernetes whose nodes pull them."""

from __future__ import annotations

from orchestrator.builder.cache import BuildCache
from orchestrator.builder.images.export import Exporter
from orchestrator.builder.oci.connection import EngineName
from orchestrator.builder.oci.engine import any_engine
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError, InputError, NotReadyError
from orchestrator.files import exclusive
from orchestrator.schema.environment import BuildOptions, Environment, Target


class PushingProvider:
    """A provider that pushes each image, and records the digest under which the registry has it."""

    def __init__(self, target: Target, options: BuildOptions, cache: BuildCache) -> None:
        require_registry(options)
        self._exporter = Exporter(building_engine(), target, options, cache)

    def provide(self, workload: Workload) -> Environment:
        """Push the image even if its tag is there, since anyone may have moved that tag."""
        environment = self._exporter.provide(workload)
        with exclusive(self._exporter.cache.scratch / "push.lock"):  # a push ends by removing its tag
            remote = self._exporter.push_built(workload, environment)
        if not (digest := self._exporter.engine.pushed_digests.get(remote)):
            raise BuildError(f"The engine pushed {remote}, and did not say its digest.", "Update the engine.")
        return environment.model_copy(update={"pushed_as": f"{remote.rpartition(':')[0]}@{digest}"})


def require_registry(options: BuildOptions) -> str:
    """Return the `--registry` option, or raise InputError if it is missing."""
    if not options.registry:
        raise InputError(
            "Kubernetes pulls its images from a registry.", "Name one with --registry HOST/PATH."
        )
    return options.registry


def building_engine() -> EngineName:
    """Return the engine that builds a cluster's images on this machine, or raise NotReadyError."""
    try:
        return any_engine().name
    except NotReadyError:
        raise NotReadyError(
            "orch builds and pushes a cluster's images on this machine, and neither Docker nor Podman answers.",
            "Install or start one of them.",
        ) from None
