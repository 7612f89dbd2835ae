"""Define the launcher that stands in for a node which orch has given up on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from orchestrator.backends.base import Capabilities
from orchestrator.errors import NotReadyError
from orchestrator.hardware.fabric import Fabric
from orchestrator.hardware.machine import Machine


@dataclass
class LostLauncher:
    """A `Launcher` that keeps a node's place in the plan, and fails each launch at once, with the reason."""

    name: str
    machine: Machine
    capabilities: Capabilities
    fault: str

    def fabric(self) -> Fabric:
        return Fabric(address=self.machine.hostname)

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise NotReadyError(self.fault)

    check = ensure = stand_by = file_system = lock = sensors = free_port = start = cleanup = _refuse
