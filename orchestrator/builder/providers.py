"""Choose the provider that builds a runtime's environments, and check the build options."""

from __future__ import annotations

import contextlib
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol, cast

from orchestrator.builder.cache import BuildCache
from orchestrator.builder.stacks import default_base, stack_for, supports, this_platform
from orchestrator.catalog.workload import Workload
from orchestrator.errors import InputError, NotReadyError
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions, Environment, RuntimeName, Target, traits
from orchestrator.terminal import Progress

if TYPE_CHECKING:
    from orchestrator.builder.images.candidates import Recipes
    from orchestrator.builder.images.export import Exporter
    from orchestrator.builder.oci.connection import EngineName

# By name, because importing the Docker SDK would slow down every run that doesn't need it.
_PROVIDERS: dict[RuntimeName, str] = {
    "docker": "orchestrator.builder.images.provider:docker_provider",
    "podman": "orchestrator.builder.images.provider:podman_provider",
    "apptainer": "orchestrator.builder.sif:SifProvider",
    "venv": "orchestrator.builder.venvs:VenvProvider",
    "host": "orchestrator.builder.host:HostProvider",
    "kubernetes": "orchestrator.builder.images.pushed:PushingProvider",
}


class Provider(Protocol):
    """An object that builds or finds workloads' environments, for one runtime and one target."""

    def provide(self, workload: Workload) -> Environment:
        """Return a workload's environment, building what is missing.

        A BuildError leaves other workloads unaffected.
        """


def provider(
    runtime: RuntimeName, target: Target, options: BuildOptions, base: Workspace, progress: Progress
) -> Provider:
    """Return the object that builds or finds each workload's environment for a runtime."""
    check_options(runtime, target, options)
    return cast(Provider, resolve_name(_PROVIDERS[runtime])(target, options, BuildCache(base, progress)))


def engine_for(runtime: RuntimeName) -> RuntimeName:
    """Return the runtime that starts this one's environments on this machine."""
    if not traits(runtime).in_pods:
        return runtime
    from orchestrator.builder.images.pushed import building_engine

    return building_engine()


def exporter(
    runtime: RuntimeName, target: Target, options: BuildOptions, base: Workspace, progress: Progress
) -> Exporter:
    """Return the object that builds images with Docker or Podman, and pushes or saves them."""
    from orchestrator.builder.images.export import Exporter

    if traits(runtime).image_format != "oci":
        raise InputError(
            f"--push and --save need Docker or Podman, not {runtime}.", "Apptainer can use the result."
        )
    check_options(runtime, target, options)
    return Exporter(cast("EngineName", runtime), target, options, BuildCache(base, progress))


def dry_run_recipes(target: Target, options: BuildOptions, base: Workspace) -> Recipes:
    """Return the image recipes for a dry run, which needs no engine.

    Without an engine, the hashes of images on a user's own base are provisional.
    """
    from orchestrator.builder.images.candidates import Recipes

    def identify(reference: str, _log: object) -> str:
        from orchestrator.builder.oci.engine import any_engine

        with contextlib.suppress(NotReadyError):
            if image := any_engine().find(reference):
                return image.identity
        return reference

    check_options("docker", target, options)
    return Recipes(target, options, base, identify)


def obstacle(runtime: RuntimeName, target: Target, options: BuildOptions) -> str | None:
    """Return why this runtime can't get any image, with the remedy, or None if it can."""
    if not traits(runtime).containerized or options.registry or options.image_archive:
        return None
    from orchestrator.builder.images.bases import base_obstacle
    from orchestrator.builder.oci.connection import ENGINES
    from orchestrator.builder.oci.engine import Engine, any_engine

    try:
        engine = Engine(runtime) if runtime in ENGINES else any_engine()
    except NotReadyError as error:
        return str(error)
    vendors_base = supports("torch", target) and stack_for("torch", target).base != default_base()
    if options.base_image or options.stack_image or vendors_base:
        return None
    return base_obstacle(engine, target.platform)


def check_options(runtime: RuntimeName, target: Target, options: BuildOptions) -> None:
    """Raise InputError for a build option that is malformed, or that the runtime can't use."""
    given = {f"--{name.replace('_', '-')}": value for name, value in options if value}
    if not traits(runtime).containerized:
        if target.platform != this_platform():
            given["--platform"] = target.platform
        if given:
            raise InputError(
                f"{' and '.join(given)} can't apply to the {runtime} runtime, which has no images.",
                "Choose --runtime docker, podman or apptainer.",
            )
    for option, value in given.items():
        if option != "--image-archive":
            from orchestrator.builder.images.recipe import checked_reference

            checked_reference(option, value)
