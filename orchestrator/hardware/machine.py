"""Define the records that describe a node and its devices.

They are plain dataclasses, because this package runs on nodes that have only Python.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Arch = Literal["cpu", "cuda", "rocm", "xpu", "hpu"]

SWITCH = "switch"
"""Among a device's `peers`, the NVSwitches that join it to all the others."""

MICROSCALED = ("mxfp8", "fp4")
"""Arithmetic with a scale for each small block, which torch has only for Blackwell and from AMD's MI350 on."""


@dataclass(frozen=True, kw_only=True)
class Wear:
    """What a card remembers of faults in its memory. A count that it does not keep is null."""

    uncorrected_errors: int | None = None
    """The uncorrected ECC errors of its lifetime, or since the driver was loaded if it keeps no more."""
    rows_remapped: int | None = None
    """The rows that were replaced by spare ones after an uncorrected error."""
    rows_remapped_early: int | None = None
    """The rows that were replaced after corrected errors, which is no fault."""
    pages_retired: int | None = None
    repair_pending: bool = False
    """Whether faulty memory stays in use until the card is reset."""
    repair_failed: bool = False

    @property
    def faults(self) -> list[str]:
        """Return each sign of faulty memory in words, the gravest first."""
        counts = {
            "uncorrected error": self.uncorrected_errors,
            "remapped row": self.rows_remapped,
            "retired page": self.pages_retired,
        }
        return [
            *["a failed remapping or retirement"] * self.repair_failed,
            *["a pending remapping or retirement"] * self.repair_pending,
            *(f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count),
        ]


@dataclass(frozen=True, kw_only=True)
class Device:
    """An accelerator, a slice of one, or a share of the CPU's cores."""

    arch: Arch
    index: int
    """The device's number in `--devices` and in reports. It is never passed to another tool."""
    id: str
    """The device's UUID or PCI address. Shares of the CPU are `cpu0`, `cpu1` and so on."""
    name: str
    memory_mib: int | None = None
    pci_address: str | None = None
    generation: str | None = None
    """The device's architecture, such as `sm_90` or `gfx942`."""
    lacks: tuple[str, ...] = ()
    """The features that the device is known to lack, out of `accelerator`, `tf32`, `bf16`, `fp8`, `ecc` and `pcie`."""
    numa_node: int | None = None
    cpus: tuple[int, ...] = ()
    """The CPUs that its launches run on. They are near the device, and not shared if there are enough."""
    pci_id: str | None = None
    """The PCI vendor and model ids, as in `1002:74a1`."""
    part_of: str | None = None
    """The card whose power and sensors it shares, if it is a MIG slice, a partition, a tile or a die."""
    parts: int = 1
    """The number of devices that its card is divided into."""
    integrated: bool = False
    """Whether it is a CPU's integrated graphics, which orch uses only on request."""
    selector: str | None = None
    """The device's name in the vendor's visibility variable, if that differs from `id`."""
    device_file: str | None = None
    fault: str | None = None
    """The reason that its driver can't describe it. It keeps its index, but no run may use it."""
    serial: str | None = None
    """The serial number of its card. The parts of one card share it, as they do all that follows."""
    firmware: str | None = None
    """The version of its VBIOS, or of its main firmware where it has no VBIOS."""
    power_limit_watts: float | None = None
    """The power limit that was in force when the run began."""
    max_clock_mhz: int | None = None
    ecc_mode: Literal["on", "off"] | None = None
    partition_mode: str | None = None
    """How its card is divided, such as `MIG off` or `SPX NPS1`."""
    pcie_generation: int | None = None
    """The highest generation that both the card and its slot allow."""
    pcie_width: int | None = None
    """The lanes that its link had when the run began."""
    peer_links: int | None = None
    """The number of its NVLinks or xGMI links that are up."""
    peers: tuple[tuple[str, int], ...] = ()
    """The PCI address that those links lead to, or `switch`, each with the number of links."""
    pci_path: str | None = None
    """The root complex and the bridges above it, as in `pci0000:00/0000:00:01.0`."""
    numa_distances: tuple[int, ...] = ()
    """The firmware's distance from its NUMA node to each of the machine's."""
    wear: Wear | None = None
    """The state of its memory when the run began. It is null for a CPU, and in runs that predate it."""

    @property
    def card_model(self) -> str:
        """Return its card's name, without what MIG or a partition mode adds."""
        return re.sub(r" (MIG\b.*|(\wPX )?partition)$", "", self.name)

    @property
    def card_memory_mib(self) -> int | None:
        """Return its memory if it is a whole card or a fixed share of one, and None for a slice."""
        return self.memory_mib if self.card_model == self.name else None

    @property
    def label(self) -> str:
        return device_label(self.index, self.arch)


def device_label(index: int, arch: str) -> str:
    """Return a device's name in messages, such as `GPU 3`."""
    return f"{arch.upper() if arch in ('cpu', 'hpu') else 'GPU'} {index}"


def count_models(devices: Iterable[Device]) -> str:
    """Return how many devices there are of each model, such as `8 x NVIDIA H100`."""
    return " and ".join(f"{number} x {name}" for name, number in Counter(d.name for d in devices).items())


@dataclass(frozen=True, kw_only=True)
class UnusedCard:
    """An accelerator that is on the PCI bus and can't be benchmarked, although nobody hid it."""

    pci_address: str
    kind: str
    reason: str
    lost: bool = False
    """Whether it should have been among the run's devices, and so is a fault of the node."""

    def __str__(self) -> str:
        return f"The {self.kind} at {self.pci_address} is {'lost' if self.lost else 'not benchmarked'}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Port:
    """A port of a network card."""

    name: str
    """The interface, or the RDMA device and its port, as in `mlx5_0/1`."""
    kind: str
    """`InfiniBand`, `RDMA Ethernet` or `Ethernet`."""
    up: bool
    gigabits_per_second: float | None = None
    pcie_width: int | None = None
    model: str | None = None
    firmware: str | None = None
    address: str | None = None
    """The card's GUID or MAC address."""

    def __str__(self) -> str:
        rate = f"{self.gigabits_per_second:g} Gb/s " if self.gigabits_per_second else ""
        return rate + self.kind + (f" on PCIe x{self.pcie_width}" if self.pcie_width else "")


@dataclass(frozen=True, kw_only=True)
class Machine:
    """One node, with the devices that this run may use."""

    hostname: str
    arch: Arch
    platform: str
    """The node's container platform: `linux/amd64` or `linux/arm64`."""
    os: str
    kernel: str
    cpu: str
    cpus: tuple[int, ...]
    memory_mib: int | None
    devices: tuple[Device, ...]
    driver: str | None = None
    scheduler: str | None = None
    job_id: str | None = None
    model: str | None = None
    serial: str | None = None
    """The serial number of the chassis, which most kernels show only to root."""
    firmware: str | None = None
    """The version of the BIOS."""
    installed_cpus: int | None = None
    """The node's hardware threads, whatever a job may use. So is `installed_memory_mib`."""
    installed_memory_mib: int | None = None
    ports: tuple[Port, ...] | None = None
    """The ports of its network cards. It is null in runs that predate the inventory."""
    unused_cards: tuple[UnusedCard, ...] = ()

    @property
    def network(self) -> str | None:
        """Return the number, kind and rate of the ports that are up."""
        kinds = Counter(sorted(str(port) for port in self.ports or () if port.up))
        listed = ", ".join(f"{count} \N{MULTIPLICATION SIGN} {kind}" for kind, count in kinds.items())
        return None if self.ports is None else listed or "none up"

    @property
    def rdma_gigabits_per_second(self) -> float | None:
        """Return the total rate of the RDMA ports that are up."""
        return None if self.ports is None else sum(port.gigabits_per_second or 0 for port in self._rdma_ports)

    @property
    def rdma_pcie_lanes(self) -> int | None:
        return None if self.ports is None else sum(port.pcie_width or 0 for port in self._rdma_ports)

    @property
    def _rdma_ports(self) -> list[Port]:
        return [port for port in self.ports or () if port.up and port.kind != "Ethernet"]

    @property
    def network_firmware(self) -> str | None:
        return ", ".join(sorted({port.firmware for port in self.ports or () if port.firmware})) or None


@dataclass(frozen=True, kw_only=True)
class Passthrough:
    """The settings that give a launch exactly its devices. Each runtime reads the fields that apply to it."""

    device_files: dict[str, str] = field(default_factory=dict)
    """The device files to pass in, as a map from the path on the node to the path in a container."""
    group_ids: tuple[int, ...] = ()
    read_only_paths: tuple[str, ...] = ()
    nvidia_ids: tuple[str, ...] = ()
    """The GPUs' UUIDs, for the container engine's `nvidia` device driver."""
    cdi_names: tuple[str, ...] = ()
    """The devices' CDI names, if the node has a CDI specification that lists them."""
    oci_runtime: str | None = None
    capabilities: tuple[str, ...] = ()
    container_env: dict[str, str] = field(default_factory=dict)
    """The environment variables for a container, which sees only these devices."""
    process_env: dict[str, str] = field(default_factory=dict)
    """The environment variables for a plain process or Apptainer, which see all the node's devices."""
    apptainer_flags: tuple[str, ...] = ()
