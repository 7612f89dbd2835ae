"""List the runtimes, choose among them, and remove what a dead orch left in this machine's engines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from orchestrator.backends.nodes.local import LocalNode
from orchestrator.backends.nodes.node import Node
from orchestrator.backends.runtimes import engine_checks
from orchestrator.backends.runtimes.apptainer import ApptainerRuntime
from orchestrator.backends.runtimes.bare import BareRuntime
from orchestrator.backends.runtimes.base import Runtime
from orchestrator.backends.runtimes.docker import DockerRuntime
from orchestrator.builder import providers
from orchestrator.errors import NotReadyError
from orchestrator.hardware.machine import Machine
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions, RuntimeName, Target, runtimes_with
from orchestrator.terminal import Progress

_CLASSES: dict[RuntimeName, type[Runtime]] = {
    "docker": DockerRuntime,
    "podman": DockerRuntime,
    "apptainer": ApptainerRuntime,
    "venv": BareRuntime,
    "host": BareRuntime,
}
HOST_RUNTIME: RuntimeName = "host"


def open_runtime(name: RuntimeName, node: Node) -> Runtime:
    return _CLASSES[name](node, name)


def choose_runtime(
    name: str, target: Target, options: BuildOptions, progress: Progress, machine: Machine | None = None
) -> RuntimeName:
    """Return the named runtime if it works, or for `auto` the first that does.

    With a `machine`, the runtime must also be able to hand over its devices.
    """
    if name != "auto":
        if obstacle := engine_checks.obstacle(name, machine):
            raise NotReadyError(obstacle)
        return cast(RuntimeName, name)
    chosen, passed_over = first_that_works(target, options, machine)
    if passed_over:
        progress.say(f"Using the {chosen} runtime, because these can't work here:")
    for engine, obstacle in passed_over.items():
        progress.say(f"  {engine}: {obstacle}")
    return chosen


def first_that_works(
    target: Target, options: BuildOptions, machine: Machine | None
) -> tuple[RuntimeName, dict[RuntimeName, str]]:
    """Return the first engine that works, or else `venv`, and what was wrong with each engine before it."""
    passed_over: dict[RuntimeName, str] = {}
    for engine, obstacle in engines("auto", machine):
        if not (obstacle := obstacle or providers.obstacle(engine, target, options)):
            return engine, passed_over
        passed_over[engine] = obstacle
    return "venv", passed_over


def first_engine(wanted: str, machine: Machine | None, refusal: str, progress: Progress) -> RuntimeName:
    """Return the wanted container engine, or for `auto` the first that works. Else raise with `refusal`."""
    obstacles: list[str] = []
    for engine, obstacle in engines(wanted, machine):
        if not obstacle:
            for passed_over in obstacles:
                progress.say(f"Passing over {passed_over}")
            return engine
        obstacles.append(f"{engine}: {obstacle}")
    raise NotReadyError("\n  ".join([refusal, *obstacles]))


def engines(wanted: str, machine: Machine | None = None) -> Iterator[tuple[RuntimeName, str | None]]:
    """Yield the wanted container engine, or for `auto` each in order of preference, with why it can't work."""
    for engine in runtimes_with("oci", "sif"):
        if wanted in ("auto", engine):
            yield engine, engine_checks.obstacle(engine, machine)


def remove_local_orphans(workspace: Workspace, *, dry_run: bool) -> Iterator[str]:
    """Remove abandoned containers from each of this machine's engines, and yield a description of each."""
    for engine, obstacle in engines("auto"):
        if not obstacle:
            names = open_runtime(engine, LocalNode(workspace)).remove_orphans(dry_run=dry_run)
            yield from (f"{engine} container {name}" for name in names)
