"""Define `Node`, the interface to a machine on which orch runs launches."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from orchestrator.backends.nodes.running import RunningCommand
from orchestrator.hardware.fabric import Fabric
from orchestrator.hardware.machine import Arch, Device, Machine, Passthrough
from orchestrator.paths import Workspace


class Sensors(Protocol):
    def read(self, *, brief: bool = False) -> list[dict[str, Any]]:
        """Return a line for each device and one for the host. A `brief` reading leaves out the costly sensors."""


class Node(Protocol):
    """A machine on which orch can read devices, place files and start commands."""

    name: str
    is_remote: bool
    user: tuple[int, int]
    """The uid and gid that own a launch's files there."""
    workspace: Workspace
    """The folder that holds orch's files there."""
    shm_mib: int | None
    """The size of its /dev/shm, which launches share unless an engine gives each its own."""

    @property
    def fabric(self) -> Fabric: ...

    @property
    def fault(self) -> str | None:
        """Return why it can no longer be reached, if it can't. Its commands have then been ended."""

    def free_bytes(self) -> int:
        """Return the free space in its workspace."""

    def free_port(self) -> int: ...

    def survey(self, arch: Arch | None, devices: Sequence[str], cpu_devices: int | None) -> Machine: ...

    def passthrough(self, devices: Sequence[Device]) -> Passthrough: ...

    def sensors(self, devices: Sequence[Device]) -> Sensors: ...

    def lock(self, device: Device, run_id: str) -> bool:
        """Keep other runs off a device until the node is closed. Return False while another run has it."""

    def spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Start a command there, with pipes for its input and its merged output, out of reach of Ctrl-C."""

    def start(self, command: Sequence[str]) -> RunningCommand:
        """Start a command there that needs next to no input and output, without a connection of its own."""

    def kill_strays(self, launch: str) -> None:
        """Kill any process there that a launch has left behind."""

    def place(self, path: Path) -> str:
        """Make a file or a folder readable there, and return its path on the node."""

    def make_folder(self, path: str) -> None:
        """Create a folder there, with its parents. Raise NotReadyError if that fails."""

    def open_results(self, folder: Path) -> str:
        """Make a copy of a launch's folder there, whose new files appear in this one, and return its path."""

    def signal(self, folder: Path, name: str) -> None:
        """Create an empty file in an open result folder."""

    def close_results(self, folder: Path) -> None:
        """Wait until all that a launch wrote is here."""

    def close(self) -> None:
        """Release the node's devices, and disconnect."""
