"""The provider of environments for each runtime. Each is imported only when it is chosen."""

from __future__ import annotations

from orchestrator.builder.environment import BuildOptions, Provider, RuntimeName, Target
from orchestrator.builder.workshop import Workshop
from orchestrator.errors import InputError, NotReadyError
from orchestrator.places import Base
from orchestrator.terminal import Progress


def provider(
    runtime: RuntimeName, target: Target, options: BuildOptions, base: Base, progress: Progress
) -> Provider:
    check_options(runtime, target, options)
    workshop = Workshop(base, progress)
    if runtime == "host":
        from orchestrator.builder.host import HostProvider

        return HostProvider(target)
    if runtime == "venv":
        from orchestrator.builder.venvs import VenvProvider

        return VenvProvider(target, workshop)
    if runtime == "apptainer":
        from orchestrator.builder.sif import SifProvider

        return SifProvider(target, options, workshop)
    from orchestrator.builder.engine import Engine
    from orchestrator.builder.images import ImageProvider

    return ImageProvider(Engine(runtime), target, options, workshop)


def obstacle(runtime: RuntimeName, options: BuildOptions | None = None) -> str | None:
    """Why no image can be had for this runtime, with the remedy."""
    options = options or BuildOptions()
    if runtime in ("venv", "host") or options.registry or options.image_archive:
        return None
    from orchestrator.builder.bases import base_obstacle
    from orchestrator.builder.engine import Engine, any_engine

    try:
        engine = any_engine() if runtime == "apptainer" else Engine(runtime)
    except NotReadyError as error:
        return str(error)
    return None if options.base_image or options.stack_image else base_obstacle(engine)


def check_options(runtime: RuntimeName, target: Target, options: BuildOptions) -> None:
    from orchestrator.builder.recipe import checked_reference
    from orchestrator.builder.stacks import this_platform

    given = {f"--{name.replace('_', '-')}": value for name, value in options if value}
    if runtime in ("venv", "host"):
        if target.platform != this_platform():
            given["--platform"] = target.platform
        if given:
            raise InputError(
                f"{' and '.join(given)} can't apply to the {runtime} runtime, which has no images.",
                "Choose --runtime docker, podman or apptainer.",
            )
    for option, value in given.items():
        if option != "--image-archive":
            checked_reference(option, value)
