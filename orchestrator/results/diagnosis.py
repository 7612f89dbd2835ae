"""Diagnose a launch from its telemetry and from the facts that its workload reported."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from orchestrator.hardware.machine import Device
from orchestrator.hardware.sysfs import pci_address
from orchestrator.hardware.vendor import PCIE_REPLAYS, XGMI_REPLAYS
from orchestrator.results.telemetry import SLOWDOWNS, THROTTLE_REASONS
from orchestrator.safe_read import text
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.launch import Launch
from orchestrator.schema.telemetry import DeviceTelemetry, ErrorsBefore, Telemetry

IMPLAUSIBLE_SHARE = 1.5
"""The multiple of the datasheet peak above which a rate is wrong. Many peaks are second-hand, so it is wide."""
THROTTLED_SHARE = 0.05
NOTABLE_SHARE_GAP = 0.2
NOTABLE_SHORTFALL = 0.03
NOTABLE_CELSIUS = 10
REPLAYS_A_MINUTE = 8
"""A sound link corrects an error now and then. This is the most that NVIDIA's DCGM allows on PCIe."""
DURING, BETWEEN = "during the launch", "between launches"

_THROTTLING = {
    "thermal": "thermal throttling",
    "power brake": "the power supply's brake",
    "hardware": "a hardware slowdown",
    "power cap": "at its power cap",
    "clock setting": "held back by a clock setting",
}


def wrong_device(launch: Launch, facts: Mapping[str, Any], ngpu: int = 0) -> str | None:
    """Return why the devices that the workload reported are not the launch's, or None if they may be.

    Rank 0 reports for all of a job's `ngpu` devices, some of which may be on other nodes.
    """
    if not launch.devices:
        return None
    arch = launch.devices[0].arch
    given = ", ".join(f"{device.label} ({device.id})" for device in launch.devices)
    for seen in _reported_devices(facts):
        if _family(seen_arch := str(seen.get("arch") or arch).lower()) != _family(arch):
            where = "the CPU" if seen_arch == "cpu" else f"a {text(seen_arch, 20)} device"
            return f"It ran on {where}, but was given {given}. `orch doctor` checks the passthrough."
    others = unexpected_devices(launch.devices, facts)
    if len(others) > max(0, ngpu - len(launch.devices)):
        return f"It ran on {others[0]}, but was given {given}. Check that nothing sets a visibility variable."
    return None


def unexpected_devices(devices: Sequence[Device], facts: Mapping[str, Any]) -> list[str]:
    """Return the ids of the devices that a workload saw which are known to be none of these."""
    others = (seen for seen in _reported_devices(facts) if _is_other_device(seen, devices))
    return sorted({text(seen.get("id") or seen.get("pci_address"), 60) for seen in others})


def implausible(telemetry: Telemetry) -> str | None:
    """Return why a rate is too far above the datasheet peak to be real, or None if it isn't."""
    if _share_of_peak(telemetry) <= IMPLAUSIBLE_SHARE:
        return None
    return f"{_above_peak(telemetry)}, so the work can't have been done as counted"


def flags(launch: Launch, telemetry: Telemetry) -> list[Flag]:
    """Return the flags that a launch's telemetry raises, such as throttling, ECC errors and link errors."""
    found = [flag for device in telemetry.devices for flag in _device_flags(device, launch.wall_seconds)]
    for when, counts in ((DURING, telemetry.port_errors), (BETWEEN, telemetry.port_errors_before)):
        if ports := [f"{count} on {port}" for port, count in (counts or {}).items() if count]:
            evidence = f"{launch.node}'s network ports counted errors {when}: {', '.join(ports)}"
            found.append(FlagKind.PORT_ERRORS(evidence))
    return [*found, FlagKind.ABOVE_PEAK(_above_peak(telemetry))] if _share_of_peak(telemetry) > 1 else found


def driver_events(device: DeviceTelemetry | ErrorsBefore) -> list[str]:
    """Return the faults that a device's driver reported, in words."""
    return [f"{name} ({n} times)" if n > 1 else name for name, n in (device.driver_events or {}).items() if n]


def link_errors(device: DeviceTelemetry | ErrorsBefore, seconds: float) -> list[str]:
    """Return the errors on a device's links in words, less the few that are normal in so many seconds."""
    allowed = dict.fromkeys((PCIE_REPLAYS, XGMI_REPLAYS), REPLAYS_A_MINUTE * max(1, seconds / 60))
    counts = (device.link_errors or {}).items()
    return [
        f"{count} {name[:-1] if count == 1 else name}"
        for name, count in counts
        if count > allowed.get(name, 0)
    ]


def lost_device(telemetry: Telemetry) -> str | None:
    """Return the reason to fail a launch during which a device stopped answering."""
    lost = [device.label for device in telemetry.devices if device.lost]
    return f"{', '.join(lost)} stopped answering its driver. See `dmesg` and `orch doctor`." if lost else None


def cause(telemetry: Telemetry, siblings: Sequence[Telemetry]) -> str | None:
    """Return how a slow launch's devices differ from those of its siblings, the likeliest cause first."""
    others = [device for sibling in siblings if sibling is not telemetry for device in sibling.devices]
    named = len(telemetry.devices) > 1
    causes = [
        f"{device.label}: {evidence}" if named else evidence
        for device in telemetry.devices
        if (evidence := ", ".join(_differences(device, others)))
    ]
    return "; ".join(causes) or None


def _device_flags(device: DeviceTelemetry, seconds: float) -> Iterator[Flag]:
    if device.lost:
        yield FlagKind.DEVICE_LOST(f"{device.label} stopped answering its driver")
    if device.busy_before:
        yield FlagKind.BUSY_DEVICE(f"{device.label} was busy before the launch: {device.busy_before}")
    if slowdown := _slowdown(device):
        heat = f", at up to {device.max_temperature_celsius:.0f} °C" if device.max_temperature_celsius else ""
        yield FlagKind.THROTTLED(f"{device.label}: {slowdown}{heat}")
    yield from _error_flags(device.label, device, seconds, DURING)
    if before := device.errors_before:
        yield from _error_flags(device.label, before, before.seconds, BETWEEN)
    # A lower generation is not flagged alone: a card that is newer than its host always has one.
    if device.pcie_width and device.pcie_max_width and device.pcie_width < device.pcie_max_width:
        yield FlagKind.SLOW_LINK(
            f"{device.label}'s PCIe link ran at x{device.pcie_width} of x{device.pcie_max_width}"
        )


def _error_flags(
    label: str, counted: DeviceTelemetry | ErrorsBefore, seconds: float, when: str
) -> Iterator[Flag]:
    if counted.ecc_corrected or counted.ecc_uncorrected:
        counts = {"uncorrected": counted.ecc_uncorrected, "corrected": counted.ecc_corrected}
        errors = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        yield FlagKind.ECC_ERRORS(f"{label} counted memory errors {when}: {errors}")
    if events := driver_events(counted):
        yield FlagKind.DRIVER_EVENT(f"{label}'s driver reported {', '.join(events)} {when}")
    if on_links := link_errors(counted, seconds):
        yield FlagKind.LINK_ERRORS(f"{label} counted {', '.join(on_links)} {when}")


def _slowdown(device: DeviceTelemetry) -> str | None:
    """Describe a device's thermal or hardware slowdown, or return None if it had too little.

    A driver sets `hardware` beside its more exact reasons, so those win a tie.
    """
    if (device.slowdown_share or 0) < THROTTLED_SHARE:
        return None
    shares = device.throttle_shares or {}
    return _throttling(max(SLOWDOWNS, key=lambda reason: shares.get(reason, 0)), shares)


def _throttling(reason: str, shares: Mapping[str, float]) -> str:
    return f"{_THROTTLING[reason]} for {shares.get(reason, 0):.0%} of the window"


def _differences(device: DeviceTelemetry, others: Sequence[DeviceTelemetry]) -> Iterator[str]:
    def usual(field: str) -> float:
        return median([value for other in others if (value := getattr(other, field)) is not None] or [0])

    if slowdown := _slowdown(device):
        yield slowdown
    if device.busy_before:
        yield f"busy before the launch ({device.busy_before})"
    shares = device.throttle_shares or {}
    for reason in THROTTLE_REASONS[len(SLOWDOWNS) :]:
        typical = median([(other.throttle_shares or {}).get(reason, 0) for other in others] or [0])
        if shares.get(reason, 0) > typical + NOTABLE_SHARE_GAP:
            yield _throttling(reason, shares)
    for field, wording in (
        ("power_limit_watts", "a power limit of {:.0f} W against {:.0f}"),
        ("mean_clock_mhz", "a clock of {:.0f} MHz against {:.0f}"),
        ("pcie_width", "PCIe x{:.0f} against x{:.0f}"),
        ("pcie_generation", "PCIe generation {:.0f} against {:.0f}"),
    ):
        if (own := getattr(device, field)) and own < usual(field) * (1 - NOTABLE_SHORTFALL):
            yield wording.format(own, usual(field))
    hottest, usual_hottest = device.max_temperature_celsius, usual("max_temperature_celsius")
    if hottest and usual_hottest and hottest >= usual_hottest + NOTABLE_CELSIUS:
        yield f"{hottest:.0f} °C against {usual_hottest:.0f}"


def _share_of_peak(telemetry: Telemetry) -> float:
    return telemetry.share_of_peak or telemetry.mfu or 0


def _above_peak(telemetry: Telemetry) -> str:
    peak = f"{telemetry.peak:g} {telemetry.peak_unit}"
    return f"the rate is {_share_of_peak(telemetry):.2f} times the datasheet peak of {peak}"


def _reported_devices(facts: Mapping[str, Any]) -> list[dict[str, Any]]:
    reported = facts.get("devices")
    return [seen for seen in reported if isinstance(seen, dict)] if isinstance(reported, list) else []


def _family(arch: str) -> str:
    """Return the name under which an arch is compared: torch calls AMD's GPUs `cuda`, and JAX calls both `gpu`."""
    return "cuda" if arch in ("rocm", "hip", "gpu") else arch


def _is_other_device(seen: Mapping[str, Any], devices: Sequence[Device]) -> bool:
    """Return whether a device that a workload saw is provably none of these.

    A UUID is compared only with UUIDs, and a PCI address with addresses. Under MIG, a framework may give the
    UUID of the slice's card.
    """
    names = (name for device in devices for name in (device.id, device.part_of, device.selector))
    uuids = {uuid for name in names if (uuid := _uuid(name))}
    if (uuid := _uuid(seen.get("id"))) and {len(known) for known in uuids} == {len(uuid)}:
        return uuid not in uuids
    slots = {slot for device in devices if (slot := _slot(device.pci_address))}
    slot = _slot(seen.get("pci_address")) or _slot(seen.get("id"))
    return bool(slots and slot and slot not in slots)


def _uuid(spelling: object) -> str | None:
    digits = re.sub("^(gpu|mig)-|-", "", str(spelling).strip().lower())
    if re.fullmatch("(3[0-9]|6[1-6]){16}", digits):  # HIP's UUID is the text of AMD's 16 digits
        digits = bytes.fromhex(digits).decode()
    return digits if re.fullmatch("([0-9a-f]{16}){1,2}", digits) and int(digits, 16) else None


def _slot(spelling: object) -> str | None:
    """Return a PCI address without its function digit, which AMD uses for a partition's number."""
    address = pci_address(str(spelling))
    return address and address[:-2]
