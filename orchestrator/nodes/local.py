"""The machine that orch itself runs on."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from orchestrator.builder.environment import Environment
from orchestrator.hardware.machine import Arch, Device, Machine, Passthrough
from orchestrator.hardware.monitor import Monitor
from orchestrator.hardware.survey import passthrough, survey
from orchestrator.nodes.node import Telemetry


class LocalNode:
    @property
    def name(self) -> str:
        return socket.gethostname()

    @property
    def user(self) -> tuple[int, int]:
        return os.getuid(), os.getgid()

    def survey(self, arch: Arch | None, devices: Sequence[str], cpu_devices: int | None) -> Machine:
        return survey(arch, devices, cpu_devices)

    def passthrough(self, devices: Sequence[Device]) -> Passthrough:
        return passthrough(devices)

    def telemetry(self, devices: Sequence[Device]) -> Telemetry:
        return Monitor(devices)

    def spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def install(self, environment: Environment) -> Environment:
        return environment

    def place(self, folder: Path) -> str:
        return str(folder)

    def signal(self, folder: Path, name: str) -> None:
        # Exclusive creation follows no link that the workload may have left under this name.
        with contextlib.suppress(FileExistsError, PermissionError):
            (folder / name).open("x").close()

    def collect(self, folder: Path, *, last: bool = False) -> None:
        """A launch here writes straight to the folder."""
