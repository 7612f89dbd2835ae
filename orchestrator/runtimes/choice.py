"""Which runtime to use."""

from __future__ import annotations

from typing import cast

from orchestrator.builder import providers
from orchestrator.builder.environment import BuildOptions, RuntimeName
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
    name: str, machine: Machine | None, options: BuildOptions, progress: Progress
) -> RuntimeName:
    """`auto` is the first engine that can work, or else `venv`, with the reason for each one passed over."""
    if name != "auto":
        if name in ENGINES and (obstacle := engines.obstacle(name, machine)):
            raise NotReadyError(obstacle)
        return cast(RuntimeName, name)
    obstacles = []
    for engine in ENGINES:
        if not (obstacle := engines.obstacle(engine, machine) or providers.obstacle(engine, options)):
            break
        obstacles.append(f"  {engine}: {obstacle}")
    chosen = "venv" if obstacle else engine
    if obstacles:
        progress.say("\n".join([f"Using the {chosen} runtime, because these can't work here:", *obstacles]))
    return chosen


def open_runtime(name: RuntimeName, node: Node, base: Base) -> Runtime:
    if name == "docker" or name == "podman":
        return ContainerRuntime.on(node, name)
    if name == "apptainer":
        from orchestrator.runtimes.apptainer import ApptainerRuntime

        return ApptainerRuntime(node, base)
    return ProcessRuntime()
