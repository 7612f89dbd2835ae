"""Present the machine that orch itself runs on as a node."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from orchestrator.backends.nodes.node import Sensors
from orchestrator.backends.nodes.running import ChildCommand, RunningCommand, kill_strays, spawn
from orchestrator.errors import NotReadyError
from orchestrator.files import create_empty
from orchestrator.hardware.discovery import passthrough, survey
from orchestrator.hardware.fabric import Fabric, find_fabric, free_port
from orchestrator.hardware.host import shared_memory_mib
from orchestrator.hardware.locks import DeviceLocks
from orchestrator.hardware.machine import Arch, Device, Machine, Passthrough
from orchestrator.hardware.monitor import Monitor
from orchestrator.paths import Workspace


class LocalNode:
    is_remote = False
    fault = None

    def __init__(self, workspace: Workspace) -> None:
        self.name, self.user = socket.gethostname(), (os.getuid(), os.getgid())
        self.workspace = workspace
        self.shm_mib = shared_memory_mib()
        self._locks = DeviceLocks()

    @property
    def fabric(self) -> Fabric:
        return find_fabric("127.0.0.1")

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.workspace.nearest_folder).free

    def free_port(self) -> int:
        return free_port()

    def survey(self, arch: Arch | None, devices: Sequence[str], cpu_devices: int | None) -> Machine:
        return survey(arch, devices, cpu_devices)

    def passthrough(self, devices: Sequence[Device]) -> Passthrough:
        return passthrough(devices)

    def sensors(self, devices: Sequence[Device]) -> Sensors:
        return Monitor(devices)

    def lock(self, device: Device, run_id: str) -> bool:
        return self._locks.take(device.id, run_id)

    def spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        return spawn(command)

    def start(self, command: Sequence[str]) -> RunningCommand:
        return ChildCommand(self.spawn(command))

    def kill_strays(self, launch: str) -> None:
        kill_strays(launch)

    def place(self, path: Path) -> str:
        return str(path)

    def make_folder(self, path: str) -> None:
        try:
            Path(path).mkdir(parents=True)
        except OSError as error:
            raise NotReadyError(f"Can't create {path}: {error.strerror}.") from None

    def open_results(self, folder: Path) -> str:
        return str(folder)

    def signal(self, folder: Path, name: str) -> None:
        create_empty(folder / name)

    def close_results(self, folder: Path) -> None:
        """Do nothing, since a launch here writes straight to the folder."""

    def close(self) -> None:
        self._locks = DeviceLocks()  # the old ones' sockets close with them
