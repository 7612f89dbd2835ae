"""Which runtime to use."""

from __future__ import annotations

from typing import cast

from orchestrator.builder import providers
from orchestrator.builder.environment import BuildOptions, RuntimeName, Target
from orchestrator.doctor import engines
from orchestrator.errors import NotReadyError
from orchestrator.hardware.machine import Machine
from orchestrator.nodes.node import Node
from orchestrator.places import Base
from orchestrator.runtimes.container import ContainerRuntime
from orchestrator.runtimes.launch import Runtime
from orchestrator.runtimes.process import ProcessRuntime
from orchestrator.terminal import Progress

ENGINES: tuple[RuntimeName, ...] = ("docker", "podman", "apptainer")


def choose_runtime(
    name: str, target: Target, options: BuildOptions, progress: Progress, machine: Machine | None = None
) -> RuntimeName:
    """With a `machine`, the runtime must also be able to hand over its devices."""
    if name != "auto":
        if obstacle := engines.obstacle(name, machine):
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
    """An engine, or else `venv`; and what stood in the way of each engine before it."""
    passed_over: dict[RuntimeName, str] = {}
    for engine in ENGINES:
        obstacle = engines.obstacle(engine, machine) or providers.obstacle(engine, target, options)
        if not obstacle:
            return engine, passed_over
        passed_over[engine] = obstacle
    return "venv", passed_over


def open_runtime(name: RuntimeName, node: Node, base: Base) -> Runtime:
    if name == "docker" or name == "podman":
        return ContainerRuntime.on(node, name)
    if name == "apptainer":
        from orchestrator.runtimes.apptainer import ApptainerRuntime

        return ApptainerRuntime(node, node.base(base))
    return ProcessRuntime()
