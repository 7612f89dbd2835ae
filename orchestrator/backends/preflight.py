"""Check a node's driver, engine, disk and devices before a run, without starting a container."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.backends.nodes.local import LocalNode
from orchestrator.backends.nodes.node import Node
from orchestrator.backends.runtimes import engine_checks
from orchestrator.builder import stacks
from orchestrator.hardware.discovery import passthrough
from orchestrator.hardware.machine import Machine
from orchestrator.hardware.nvidia_health import FABRIC_MANAGER_REMEDY
from orchestrator.hardware.occupancy import other_use
from orchestrator.paths import Workspace
from orchestrator.results import condition
from orchestrator.schema.environment import Target, traits
from orchestrator.schema.health import Finding, ok, problem, warning

GIB = 2**30
MIN_FREE_GIB = 0.25
"""The space for a run's own files."""
AMPLE_FREE_GIB = 15
"""The space for building a GPU stack, whose image is about 6 GB and is held twice meanwhile."""
MIN_CPUS_PER_DEVICE = 4


def check_node(
    node: Node, machine: Machine, runtime: str, target: Target | None, *, tuned: bool
) -> list[Finding]:
    """Check a node's driver, disk and devices, and on this machine its engine too."""
    ours = traits(runtime).locked and not tuned  # otherwise the framework's build is the user's choice
    findings = list(_driver(machine, target)) if ours and target else []
    if node.is_remote:
        findings.append(
            _space(str(node.workspace.root), node.free_bytes(), 1, "or choose another --remote-base")
        )
    else:
        findings += [
            *engine_checks.examine(runtime, machine),
            *_access(machine, runtime),
            *_disk(runtime, node),
        ]
    return findings if machine.arch == "cpu" else [*findings, *_occupancy(node, machine), *_cores(machine)]


def check_this_machine(
    workspace: Workspace, machine: Machine, runtime: str, target: Target | None, *, tuned: bool = False
) -> list[Finding]:
    """Check this machine for a runtime that may not work, and so has no launcher yet."""
    return check_node(LocalNode(workspace), machine, runtime, target, tuned=tuned)


def check_condition(machines: Mapping[str, Machine]) -> list[Finding]:
    """Warn of each card that is unused or worn, and of each card or node that is unlike its siblings."""
    return [warning("devices", f"{flag.evidence}.", flag.advice) for flag in condition.flags(machines)]


def _disk(runtime: str, node: Node) -> Iterator[Finding]:
    root, nearest = node.workspace.root, node.workspace.nearest_folder
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield problem("disk", f"This user can't write to {root}.", "Choose another --base.")
        return
    needed_gib = AMPLE_FREE_GIB if traits(runtime).locked else 1  # an image's wheels are unpacked here too
    yield _space(str(root), node.free_bytes(), needed_gib, "or choose another --base")
    if not traits(runtime).containerized or not (engine := engine_checks.local_engine(runtime)).info:
        return
    with suppress(OSError):  # it is inside a virtual machine, or closed to this user
        free_bytes = shutil.disk_usage(engine.storage or root).free
        yield _space(
            f"{engine.storage}, where images go,", free_bytes, AMPLE_FREE_GIB, "as with `orch clean`"
        )
    if engine.info.storage_driver == "vfs":  # Debian 12's rootless Podman, unless it is given a storage.conf
        detail = "The engine's vfs storage driver copies a whole image for each layer and each launch."
        where = "storage.conf" if engine.info.is_podman else "daemon.json"
        remedy = f"With torch's images that is slow and fills the disk: choose an overlay driver in {where}."
        yield warning("disk", detail, remedy)


def _cores(machine: Machine) -> Iterator[Finding]:
    cores, devices = len(machine.cpus), len(machine.devices)
    if cores < MIN_CPUS_PER_DEVICE * devices:
        detail = f"orch has {cores} CPUs for {devices} accelerators, which may then wait for the host."
        yield warning("devices", detail, "In a job, ask for more CPUs.")


def _space(where: str, free_bytes: int, needed_gib: float, otherwise: str) -> Finding:
    free_gib, remedy = free_bytes / GIB, f"Free some space, {otherwise}."
    if free_gib < MIN_FREE_GIB:
        return problem(
            "disk", f"There is too little disk: {where} has {free_gib * 1024:.0f} MiB free.", remedy
        )
    if free_gib < needed_gib:
        return warning(
            "disk", f"{where} has {free_gib:.1f} GiB free, and a run can need {needed_gib}.", remedy
        )
    return ok("disk", f"{where} has {free_gib:,.0f} GiB free.")


def _driver(machine: Machine, target: Target) -> Iterator[Finding]:
    if target.platform != machine.platform:
        detail = f"The images are for {target.platform}, and this machine is {machine.platform}."
        yield problem("driver", detail, "Leave --platform out: it is for building.")
    if reason := stacks.why_incompatible(target, machine):
        yield problem(
            "driver", reason, "Update the driver, or give --arch no variant so that orch chooses one."
        )
    elif machine.driver and target.variant and machine.arch == "cuda":
        yield ok("driver", f"Driver {machine.driver} runs the {target.variant} stack.")


def _access(machine: Machine, runtime: str) -> Iterator[Finding]:
    """Check that the user can open the devices. An engine that runs as root can, whatever the user's groups."""
    info = engine_checks.local_engine(runtime).info if traits(runtime).containerized else None
    if info and not info.rootless:
        return
    files = passthrough(machine.devices).device_files
    if closed := [file for file in files if not os.access(file, os.R_OK | os.W_OK)]:
        group = Path(closed[0]).stat().st_gid
        remedy = f"Have an administrator add you to its group ({group}), and log in again."
        yield problem("access", f"This user can't open {closed[0]}.", remedy)


def _occupancy(node: Node, machine: Machine) -> Iterator[Finding]:
    readings = {line["device"]: line for line in node.sensors(machine.devices).read()}
    for device in machine.devices:
        line = readings.get(device.id, {})
        if line.get("lost"):
            remedy = "Look for the cause in the kernel's log, or leave it out with --devices."
            yield problem("devices", f"{device.label} does not answer its driver.", remedy)
        elif use := other_use(device, line):
            remedy = "Stop what uses it, or leave it out with --devices."
            yield warning("busy", f"{device.label} is busy: {use}.", remedy)
    if outside := [device for device in machine.devices if readings.get(device.id, {}).get("fabric_fault")]:
        labels, why = ", ".join(device.label for device in outside), readings[outside[0].id]["fabric_fault"]
        yield problem("driver", f"The NVSwitch fabric lacks {labels}: {why}.", FABRIC_MANAGER_REMEDY)
