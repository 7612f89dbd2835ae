"""Discover this node's devices, by asking each vendor's module in turn."""

from __future__ import annotations

import os
import platform
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.errors import InputError, NotReadyError
from orchestrator.hardware import (
    affinity,
    amd,
    cpu,
    gaudi,
    host,
    intel,
    nvidia,
    ports,
    sysfs,
    visibility,
)
from orchestrator.hardware.machine import Arch, Device, Machine, Passthrough
from orchestrator.hardware.missing_cards import MissingCards, find_missing
from orchestrator.hardware.vendor import Discovery, Vendor

VENDORS: dict[Arch, Vendor] = {"cuda": nvidia, "rocm": amd, "hpu": gaudi, "xpu": intel, "cpu": cpu}
"""The module for each arch, in the order in which they are tried."""
LAUNCH_VARIABLES: dict[Arch, dict[str, str]] = {
    # Without it, RCCL 7.2 refuses to start on an MI300's or MI355X's older firmware.
    "rocm": {"HSA_NO_SCRATCH_RECLAIM": "1"},
    # Gaudi's images log to /var/log, and its runtime aborts if it can't write there.
    "hpu": {"HABANA_LOGS": "$HOME/.habana_logs"},
}
"""What each arch's runtime needs in a launch's environment. `$HOME` is the launch's scratch folder."""


def survey(
    arch: Arch | None = None,
    devices: Sequence[str] = (),
    cpu_devices: int | None = None,
    *,
    whole_node: bool = False,
) -> Machine:
    """Describe this node and the devices that a run may use.

    Without `arch`, the devices are those of the first vendor that has any. `whole_node` says that a scheduler has
    given this process all the cards that it knows of, so that any other on the bus is lost.
    """
    arch, found = _discover(arch, cpu_devices)
    vendor, allowed, missing = VENDORS[arch], list(found.devices), MissingCards()
    if arch != "cpu":
        others = (other for other in VENDORS.values() if other is not vendor)
        missing = find_missing(vendor, found, others, whole_node=whole_node)
        allowed = visibility.permitted(vendor, found.devices, os.environ, missing.hidden)
    if not devices:
        allowed = [device for device in allowed if not device.integrated] or allowed
    picked = visibility.chosen(devices, allowed, found.devices)
    if broken := next((device for device in picked if device.fault), None):
        raise NotReadyError(
            f"{broken.label} does not answer ({broken.fault}).",
            "Look for the cause in the kernel's log and have it reset, or name the others with --devices.",
        )
    working = sum(not device.fault for device in found.devices)
    is_named = bool(devices) and "all" not in map(str.lower, devices)
    has_a_share = not whole_node and (
        missing.hidden or visibility.asks_for_at_most(working, vendor, os.environ)
    )
    if (lost := [card for card in missing.unused if card.lost]) and not (is_named or has_a_share):
        raise NotReadyError(
            " ".join(f"{card}." for card in lost),
            "Look for the cause in the kernel's log and have it repaired, or name the others with --devices.",
        )
    return _describe(arch, picked, found.driver, missing)


def _describe(arch: Arch, picked: Sequence[Device], driver: str | None, missing: MissingCards) -> Machine:
    cores = host.cores()
    scheduler, job_id = host.job(os.environ)
    return Machine(
        hostname=platform.node(),
        arch=arch,
        platform=host.image_platform(),
        os=host.operating_system(),
        kernel=platform.release(),
        cpu=host.cpu_name(),
        cpus=tuple(sorted(thread for core in cores for thread in core)),
        memory_mib=host.memory_mib(),
        devices=tuple(picked)
        if arch == "cpu"
        else affinity.pin([*map(_located, picked)], cores, affinity.numa_cpus()),
        driver=driver,
        scheduler=scheduler,
        job_id=job_id,
        model=" ".join(filter(None, map(host.dmi, ("sys_vendor", "product_name")))) or None,
        serial=host.dmi("product_serial"),
        firmware=host.dmi("bios_version"),
        installed_cpus=os.cpu_count(),
        installed_memory_mib=host.installed_memory_mib(),
        ports=ports.discover(),
        unused_cards=missing.unused,
    )


def passthrough(devices: Sequence[Device]) -> Passthrough:
    """Return the device files and variables that give a launch exactly these devices."""
    return VENDORS[devices[0].arch if devices else "cpu"].passthrough(devices)


def _located(device: Device) -> Device:
    path, distances = sysfs.pci_path(device.pci_address), sysfs.numa_distances(device.numa_node)
    return replace(device, pci_path=path, numa_distances=distances)


def _discover(arch: Arch | None, cpu_devices: int | None) -> tuple[Arch, Discovery]:
    if cpu_devices is not None:
        if arch not in (None, "cpu"):
            raise InputError(f"--cpu-devices splits the CPU, but --arch is {arch}.", "Leave one of them out.")
        if cpu_devices < 1:
            raise InputError(f"--cpu-devices is {cpu_devices}.", "Give 1 or more.")
        return "cpu", cpu.discover(cpu_devices)
    if arch is None:
        return _detect()
    found = VENDORS[arch].discover()
    if not found.devices:
        raise NotReadyError(
            f"--arch is {arch}, but this machine has no {VENDORS[arch].KIND} and no driver for one.",
            "Leave --arch out to use what is here. `orch build` can build for another machine.",
        )
    return arch, found


def _detect() -> tuple[Arch, Discovery]:
    """Return the arch and the devices of the first vendor whose accelerators work, or else the CPU.

    A card without a driver gives way to another vendor's working card, but never to the CPU.
    """
    unusable: list[NotReadyError] = []
    for arch, vendor in VENDORS.items():
        if arch == "cpu":
            continue
        try:
            found = vendor.discover()
        except NotReadyError as error:
            unusable.append(error)
            continue
        if not all(device.integrated for device in found.devices):
            return arch, found
    if unusable:
        raise NotReadyError(unusable[0].cause, f"{unusable[0].remedy} To measure the CPU, give --arch cpu.")
    return "cpu", cpu.discover()
