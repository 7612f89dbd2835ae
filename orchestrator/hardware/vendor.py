"""Define the interface of a vendor's module, and the helpers that they share. `discovery.VENDORS` lists them."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypedDict

from orchestrator.hardware.machine import Device, Passthrough, UnusedCard
from orchestrator.programs import captured

MIB = 2**20
TOOL_SECONDS = 30
# The keys of `link_errors`.
PCIE_ERRORS, PCIE_REPLAYS = "PCIe errors", "corrected PCIe errors"
NVLINK_ERRORS = "NVLink errors"
XGMI_ERRORS, XGMI_REPLAYS = "xGMI errors", "corrected xGMI errors"


def tool_output(*command: str) -> str:
    """Run a vendor's command-line tool and return its output, or nothing if it is absent, fails or hangs."""
    try:
        answer = captured(command, TOOL_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return ""
    return "" if answer.returncode else answer.stdout


def csv_rows(text: str) -> list[list[str]]:
    """Parse the padded, unquoted CSV that the vendors' tools print."""
    return [[cell.strip() for cell in line.split(",")] for line in text.splitlines() if "," in line]


def known(text: str | None) -> str | None:
    """Return a serial number or a version, or None for the placeholders that drivers give in place of one."""
    word = (text or "").strip()
    return None if not word.strip("0") or word.lower() in ("n/a", "unknown") else word


class Reading(TypedDict, total=False):
    """One reading of one device. A field that the device lacks is absent or None, never 0."""

    memory_used_mib: float | None
    utilization_pct: float | None
    power_watts: float | None
    power_limit_watts: float | None
    energy_joules: float | None
    """The device's energy counter. Only the difference between two readings means anything."""
    temperature_celsius: float | None
    clock_mhz: float | None
    max_clock_mhz: float | None
    memory_clock_mhz: float | None
    throttle: list[str] | None
    """The reasons that the device is throttled, which are none at full speed.

    They are `thermal`, `hardware`, `power brake`, `power cap` and `clock setting`.
    """
    ecc_corrected: float | None
    ecc_uncorrected: float | None
    pcie_generation: float | None
    pcie_max_generation: float | None
    pcie_width: float | None
    pcie_max_width: float | None
    link_errors: dict[str, int] | None
    """The error counters of its PCIe link and its links to other GPUs, by kind."""
    driver_events: dict[str, int] | None
    """How often the driver has reported each fault, such as `Xid 79`. It is empty if it has reported none."""
    fabric_fault: str | None
    """The reason that it is not part of its NVSwitch fabric."""
    processes: int | None
    lost: bool
    error: str


Probe = Callable[[bool], Mapping[str, Reading]]
"""A function that returns sensor readings by device id. Its argument asks for the costly sensors too."""


@dataclass(frozen=True)
class Discovery:
    """What one vendor's driver reports."""

    devices: Sequence[Device] = ()
    driver: str | None = None
    unused: Sequence[UnusedCard] = ()
    """The cards that the driver knows, but that offer no device."""
    denied: int = 0
    """The number of devices that the driver keeps from this process."""


class Vendor(Protocol):
    KIND: str
    """The name for this vendor's devices in messages, such as `NVIDIA GPU`."""
    VARIABLES: tuple[str, ...]
    """The environment variables by which users and schedulers choose among the devices."""
    DRIVERS: tuple[str, ...]
    """The names of the kernel's drivers for these cards."""

    def card_addresses(self) -> list[str]:
        """Return the PCI addresses of the vendor's cards, with or without a driver, but not a CPU's graphics."""

    def device_file(self, address: str) -> str | None:
        """Return the file that a process must open to use a card, or None if its driver has made none."""

    def discover(self) -> Discovery:
        """Return every device within reach. Raise NotReadyError if a card has no working driver."""

    def visible(self, devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
        """Return the devices that the visibility variables leave, by the vendor's own rules."""

    def passthrough(self, devices: Sequence[Device]) -> Passthrough: ...

    def probe(self, devices: Sequence[Device]) -> Probe: ...
