"""Define the base of every runtime. A runtime only writes commands, so it also works over ssh and srun."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.backends.nodes.node import Node
from orchestrator.hardware.fabric import Fabric
from orchestrator.hardware.machine import Passthrough
from orchestrator.harness.supervisor_protocol import SupervisorSettings
from orchestrator.schema.environment import Environment
from orchestrator.terminal import Progress


class Mount(NamedTuple):
    source: str
    target: str
    writable: bool = False


@dataclass(frozen=True, kw_only=True)
class StagedLaunch:
    """A launch whose files are on its node, with every path as the node or the container sees it."""

    name: str
    """The launch's name, which is unique on its node and valid as a container's name."""
    environment: Environment
    settings: SupervisorSettings
    program: tuple[str, ...]
    """The command that the supervisor runs."""
    env: dict[str, str]
    """The launch's variables, without the secret ones and the passthrough's, which the runtime chooses."""
    secrets: dict[str, str] = field(repr=False)
    """The hidden variables, which the supervisor reads from its input."""
    scratch_name: str
    """The name for a folder that the runtime makes under the base, by which `orch clean` knows its owner."""
    mounts: tuple[Mount, ...]
    own_folders: tuple[str, ...]
    """Folders that were made on the node for this launch alone, and are removed after it."""
    passthrough: Passthrough
    cpus: tuple[int, ...]
    shm_mib: int
    memory_limit_mib: int | None
    fabric: Fabric | None
    """The node's network for the launch, or None if it gets no network."""
    labels: dict[str, str]

    @property
    def command(self) -> tuple[str, ...]:
        """Return the whole command, from the interpreter on. It stops when its standard input closes."""
        python = self.environment.supervisor_python or (self.environment.python,)
        return (*python, "-m", "orchestrator.harness.supervisor", json.dumps(self.settings), *self.program)


class Runtime(ABC):
    """A container engine, or plain processes, on one node. It turns a staged launch into commands."""

    version: str | None = None
    mounts_folders = True
    """Whether a launch sees mounted folders, as opposed to the node's own paths."""
    gives_tmp = False
    """Whether it mounts a writable /tmp in any image."""
    own_cgroup = False
    limits_memory = False

    def __init__(self, node: Node, name: str) -> None:
        self.node, self.name = node, name

    @abstractmethod
    def transfer(self, environments: Sequence[Environment], progress: Progress) -> None:
        """Give a remote node the environments that it lacks."""

    @abstractmethod
    def start_command(self, launch: StagedLaunch) -> list[str]:
        """Return the command that runs the launch, and lasts as long as it does."""

    def state_command(self, launch: StagedLaunch) -> list[str] | None:
        """Return the command that prints the ended container's state as JSON, if there is one."""
        return None

    def remove_command(self, launch: StagedLaunch) -> list[str] | None:
        """Return the command that removes what `start_command` left, if it leaves anything."""
        return None

    def remove_orphans(self, *, dry_run: bool = False) -> list[str]:
        """Remove the containers of this orch and of dead ones, and return their names."""
        return []
