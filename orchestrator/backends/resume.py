"""Match a resumed run's stored nodes to those that are there now, as after Slurm has requeued its job."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from orchestrator.backends.base import Capabilities, Launcher
from orchestrator.backends.lost import LostLauncher
from orchestrator.hardware.machine import Machine
from orchestrator.schema.plan import Provenance
from orchestrator.terminal import Progress


def match_stored_nodes(
    own: dict[str, Launcher], absent: Mapping[str, str], run: Provenance, progress: Progress
) -> dict[str, Launcher]:
    """Return the launchers under a stored run's names, if there are enough. A requeued job may get other hosts."""
    names, capabilities = [node.name for node in run.nodes], Capabilities(remote=True, limits_memory=True)
    own |= {
        node.name: LostLauncher(node.name, node.machine, capabilities, absent[node.name])
        for node in run.nodes
        if node.name in absent
    }
    if not len(names) <= len(own) <= len(names) + len(run.absent_nodes):
        return own
    spare = (launcher for name, launcher in own.items() if name not in names)
    placed = {name: own.get(name) or next(spare) for name in names}
    for launcher in spare:
        progress.say(f"The run's plan has no place for {launcher.name}. Test it with --like and --hosts.")
    return placed


def unfit_spares(machines: Mapping[str, Machine], run: Provenance) -> dict[str, str]:
    """Return why each new node can't stand in for a stored one. If none is fit, resuming says what has changed."""

    def kind(machine: Machine) -> object:
        return [device.name for device in machine.devices], machine.driver

    names = {node.name for node in run.nodes}
    wanted = [kind(node.machine) for node in run.nodes if node.name not in machines]
    unfit = {
        name: f"{name} has other devices or another driver than the node that it would replace."
        for name, machine in machines.items()
        if name not in names and kind(machine) not in wanted
    }
    return unfit if len(unfit) < len(machines) else {}


def unreplaced_nodes(working: Collection[str], failed: Collection[str], run: Provenance) -> dict[str, str]:
    """Return the stored nodes that are no longer listed, and whose places no spare takes, with that reason."""
    names = [node.name for node in run.nodes]
    gone = [name for name in names if name not in working and name not in failed]
    spares = sum(name not in names for name in working)
    return {name: f"{name} is no longer among the cluster's chosen nodes." for name in gone[spares:]}
