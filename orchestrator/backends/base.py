"""Define `Launcher`, the interface through which orch starts launches on any node and in any runtime."""

from __future__ import annotations

import select
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from orchestrator.backends.nodes.node import Sensors
from orchestrator.errors import NotReadyError
from orchestrator.hardware.fabric import Fabric
from orchestrator.hardware.machine import Device, Machine
from orchestrator.harness.job import Job
from orchestrator.harness.supervisor_protocol import Report
from orchestrator.schema.environment import Environment, Target
from orchestrator.schema.health import Finding
from orchestrator.schema.plan import Limits
from orchestrator.terminal import Progress

GRACE_SECONDS = 10.0
"""How long a workload has to end between SIGTERM and SIGKILL."""


class RegistryError(NotReadyError):
    """The image that orch needs to look at a cluster's nodes could not be built or pushed."""


class SiteFolder(NamedTuple):
    """A folder that is on the nodes already, and is never copied."""

    path: str
    scratch: bool
    """Whether a launch gets a new, writable folder under it, in place of the folder itself read-only."""


@dataclass(frozen=True)
class TrialNeeds:
    """What all of a trial's launches have in common. The fields are those of `LaunchSpec`."""

    environment: Environment
    inputs: dict[str, Path] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    memory_limit_mib: int | None = None
    shm_mib: int | None = None


@dataclass(frozen=True, kw_only=True)
class LaunchSpec:
    """One launch, before it starts."""

    node: str
    """The plan's name for the node."""
    devices: tuple[Device, ...]
    environment: Environment
    command: tuple[str, ...]
    """In it, a program named `python` stands for the environment's interpreter. Placeholders are filled in."""
    workdir: str | None = None
    """Where the command starts, if not in the environment's own folder."""
    is_tool: bool = False
    """Whether its metrics are read from its output, whose two streams are then kept apart as well."""
    job: Job
    """The launcher fills in what depends on the node and its devices."""
    folder: Path
    """Where the launch's files end up on this machine."""
    limits: Limits
    inputs: dict[str, Path] = field(default_factory=dict)
    """Read-only files and folders. The program finds each in `ORCH_INPUT_<NAME>`."""
    folders: dict[str, SiteFolder] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables that must appear on no command line and in no file."""
    memory_limit_mib: int | None = None
    shm_mib: int | None = None
    all_cores: bool = False
    """Whether it runs on all of the node's cores, and not only on its devices' shares."""
    group: int = 0
    """Tells apart the multi-node jobs that run at the same time."""
    network: bool = False
    """Whether it gets the node's network and RDMA devices, as a job on several nodes must."""

    @property
    def needs(self) -> TrialNeeds:
        return TrialNeeds(self.environment, self.inputs, self.secrets, self.memory_limit_mib, self.shm_mib)

    @property
    def resolved_command(self) -> tuple[str, ...]:
        """Return the command with the environment's own interpreter in place of `python`."""
        program, *arguments = self.command
        return ((program in ("python", "python3") and self.environment.python) or program, *arguments)


class Exit(NamedTuple):
    """All that is known of how a launch ended."""

    code: int
    """The exit code of the runtime's own command."""
    report: Report | None
    """None if the supervisor never started, or was itself killed."""
    state: dict[str, Any] | None
    """The container's last state, if there is an engine that still answers."""
    output: str
    """What the runtime printed, apart from the report."""
    fault: str | None = None
    """Why its node can't be reached, if it can't."""


class Capabilities(NamedTuple):
    """What a launcher can do on its node."""

    engine: str | None = None
    """The container engine and its version, for the run's record."""
    remote: bool = False
    own_cgroup: bool = False
    """Whether each launch has its own control group, and sees only its own device files."""
    limits_memory: bool = False


class Handle(Protocol):
    """A started launch. No method waits for the workload, so one loop can watch any number of launches.

    The `poll` that finds its end may wait for its node. Different nodes are called from different threads.
    """

    @property
    def shm_mib(self) -> int | None:
        """Return the size of the launch's /dev/shm, if that is known."""

    @property
    def descriptor(self) -> int | None:
        """Return a file descriptor that becomes readable when `poll` is due, or None if it is due now."""

    def poll(self) -> Exit | None:
        """Return how the launch ended, once its files are in its folder and nothing of it is left running."""

    def stop(self) -> None:
        """Ask the launch to stop. The workload gets its grace period."""

    def kill(self) -> None:
        """End the launch at once."""

    def signal(self, name: str) -> None:
        """Create an empty file of this name in the folder that the launch sees."""


class Launcher(Protocol):
    """The way to start launches on one node. Every method raises NotReadyError if the node or its engine fails."""

    name: str
    machine: Machine
    capabilities: Capabilities

    @property
    def fault(self) -> str | None:
        """Return why the node can no longer be reached, if it can't."""

    def check(self, target: Target, *, tuned: bool) -> list[Finding]:
        """Check the node without starting a launch. `tuned` says that the user chose the framework's image."""

    def ensure(self, environments: Sequence[Environment], inputs: Sequence[Path], progress: Progress) -> None:
        """Send the node the images and the files that it lacks."""

    def stand_by(self, needs: TrialNeeds, progress: Progress) -> None:
        """Wait until a trial's launches can start at once. The node's `machine` and `fabric` may change here."""

    def file_system(self, folder: SiteFolder) -> str:
        """Return the type of a folder's file system, or raise NotReadyError if launches couldn't use it."""

    def lock(self, device: Device, run_id: str) -> bool:
        """Keep other runs off a device until the cluster is closed. Return False while another run has it."""

    def sensors(self) -> Sensors: ...

    def fabric(self) -> Fabric:
        """Return how other nodes reach this one."""

    def free_port(self) -> int: ...

    def start(self, spec: LaunchSpec) -> Handle: ...

    def cleanup(self) -> list[str]:
        """Remove the containers of this orch and of dead ones, and return their names. Call it between trials."""


def wait_for_any(handles: Iterable[Handle], seconds: float) -> None:
    """Sleep until one of the launches needs polling, or the time is up."""
    poller = select.poll()
    for handle in handles:
        if handle.descriptor is None:
            seconds = min(seconds, 0.001)
        else:
            poller.register(handle.descriptor, select.POLLIN)
    poller.poll(seconds * 1000)
