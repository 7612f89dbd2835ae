"""Start launches by running a runtime's commands on a node: this machine, or another through ssh or srun."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from orchestrator.backends import preflight
from orchestrator.backends.base import Capabilities, Handle, LaunchSpec, SiteFolder, TrialNeeds
from orchestrator.backends.commands import check_output
from orchestrator.backends.handle import CommandHandle
from orchestrator.backends.nodes.node import Node, Sensors
from orchestrator.backends.runtimes.registry import open_runtime
from orchestrator.backends.staging import stage
from orchestrator.errors import NotReadyError
from orchestrator.hardware.fabric import Fabric
from orchestrator.hardware.machine import Device, Machine
from orchestrator.schema.environment import Environment, RuntimeName, Target
from orchestrator.schema.health import Finding
from orchestrator.terminal import Progress


class CommandLauncher:
    """A `Launcher` for any runtime whose launches are commands on a node."""

    def __init__(self, node: Node, machine: Machine, runtime: RuntimeName) -> None:
        self.name, self.machine = node.name, machine
        self._node, self._runtime = node, open_runtime(runtime, node)
        self.capabilities = Capabilities(
            engine=self._runtime.version,
            remote=node.is_remote,
            own_cgroup=self._runtime.own_cgroup,
            limits_memory=self._runtime.limits_memory,
        )

    @property
    def fault(self) -> str | None:
        return self._node.fault

    def check(self, target: Target, *, tuned: bool) -> list[Finding]:
        return preflight.check_node(self._node, self.machine, self._runtime.name, target, tuned=tuned)

    def ensure(self, environments: Sequence[Environment], inputs: Sequence[Path], progress: Progress) -> None:
        if self._node.is_remote:
            self._runtime.transfer(environments, progress)
            for path in inputs:
                progress.status(f"Sending {path.name} to {self.name}")
                self._node.place(path)

    def stand_by(self, needs: TrialNeeds, progress: Progress) -> None:
        """Do nothing, since `ensure` has sent all that a launch needs."""

    def file_system(self, folder: SiteFolder) -> str:
        return file_system(self._node, folder, "Create the folder")

    def lock(self, device: Device, run_id: str) -> bool:
        return self._node.lock(device, run_id)

    def sensors(self) -> Sensors:
        return self._node.sensors(self.machine.devices)

    def fabric(self) -> Fabric:
        return self._node.fabric

    def free_port(self) -> int:
        return self._node.free_port()

    def start(self, spec: LaunchSpec) -> Handle:
        return CommandHandle(self._runtime, stage(spec, self._runtime, self.machine), spec)

    def cleanup(self) -> list[str]:
        return self._runtime.remove_orphans()


def file_system(node: Node, folder: SiteFolder, to_make_it: str) -> str:
    """Return the type of a folder's file system, or raise NotReadyError if launches couldn't use it."""
    remedy = f"{to_make_it}, or name another with --folder NAME=PATH."
    kind = check_output(node, ["stat", "--file-system", "--format=%T", "--", f"{folder.path}/."], remedy)
    with node.spawn(["test", "-w" if folder.scratch else "-r", folder.path]) as test:
        test.communicate()
    if test.returncode:
        use = "write to" if folder.scratch else "read"
        raise NotReadyError(
            f"This user can't {use} {folder.path} on {node.name}.", "Name another with --folder."
        )
    return kind.split()[-1]
