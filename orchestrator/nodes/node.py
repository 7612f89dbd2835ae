"""What orch needs of a machine on which it runs launches."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from orchestrator.builder.environment import Environment
    from orchestrator.hardware.machine import Arch, Device, Machine, Passthrough


class Telemetry(Protocol):
    def read(self, *, brief: bool = False) -> list[dict[str, Any]]:
        """A line for each device and one for the host. A `brief` reading leaves out the costly sensors."""


class Node(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def user(self) -> tuple[int, int]:
        """The uid and gid that own a launch's files there."""

    def survey(self, arch: Arch | None, devices: Sequence[str], cpu_devices: int | None) -> Machine: ...

    def passthrough(self, devices: Sequence[Device]) -> Passthrough: ...

    def telemetry(self, devices: Sequence[Device]) -> Telemetry: ...

    def spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Start a command there, with pipes for its input and its merged output, out of reach of Ctrl-C."""

    def install(self, environment: Environment) -> Environment:
        """Make an environment available there, and describe it as the node sees it."""

    def place(self, folder: Path) -> str:
        """Make a folder available there, and give its path on the node."""

    def signal(self, folder: Path, name: str) -> None:
        """Create an empty file in a placed folder."""

    def collect(self, folder: Path, *, last: bool = False) -> None:
        """Bring back what was written to a placed folder. Only the `last` call may block."""
