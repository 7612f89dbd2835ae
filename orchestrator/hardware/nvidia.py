"""Discover and monitor NVIDIA GPUs and their MIG slices through NVML."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from orchestrator.errors import NotReadyError
from orchestrator.hardware import cdi, host, nvidia_health, pcie, sysfs, visibility
from orchestrator.hardware.machine import Device, Passthrough, UnusedCard
from orchestrator.hardware.nvidia_health import CORRECTED, SINCE_DRIVER_LOAD, UNCORRECTED
from orchestrator.hardware.nvml import NO_PERMISSION, VERSION_MISMATCH, Handle
from orchestrator.hardware.vendor import MIB, Discovery, Probe, Reading, known

KIND = "NVIDIA GPU"
VARIABLES: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)
DRIVERS: tuple[str, ...] = ("nvidia",)

_VENDOR_ID = "10de"
_FIRST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0), "fp8": (8, 9), "mxfp8": (10, 0), "fp4": (10, 0)}
_THROTTLE_BITS = {
    "thermal": 0x20 | 0x40,
    "hardware": 0x8,
    "power brake": 0x80,
    "power cap": 0x4,
    "clock setting": 0x2,
}
_ALWAYS_ECC = ((7, 0), (8, 0), (9, 0), (10, 0), (10, 3))
"""The compute capabilities of the chips with HBM. One of them that gives no ECC mode is hiding it, or faulty."""
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_INFORMATION = "/proc/driver/nvidia/gpus/{}/information"
_IMEX_CHANNELS = "/dev/nvidia-caps-imex-channels"


def card_addresses() -> list[str]:
    """Return the GPUs on the bus, less those that the administrator has had the driver exclude."""
    return [a for a in sysfs.pci_cards(_VENDOR_ID) if not re.search(r"Excluded:\s+Yes", _information(a))]


def device_file(address: str) -> str | None:
    """Return a GPU's device file, or else its page in /proc, which NVIDIA's container toolkit hides with it."""
    minor = re.search(r"Device Minor:\s+(\d+)", _information(address))
    return f"/dev/nvidia{minor[1]}" if minor else _INFORMATION.format(address)


def discover() -> Discovery:
    try:
        import pynvml
    except ImportError:
        return _no_driver("this Python lacks pynvml", "Install nvidia-ml-py.")
    try:
        pynvml.nvmlInit()
        count, driver = pynvml.nvmlDeviceGetCount(), _text(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError as error:
        if error.value == VERSION_MISMATCH:
            raise NotReadyError(
                "The NVIDIA driver's library and its kernel module differ in version.",
                "The driver was updated while it was loaded: reboot.",
            ) from error
        return _no_driver(f"NVML: {error}", "Install or load it, until nvidia-smi works.")
    gpus = [gpu for index in range(count) if (gpu := _gpu(index))]
    devices = [device for _, parts in gpus for device in parts]
    if not devices:
        return _no_driver("it offers no GPU or MIG slice to this user", "See what nvidia-smi -L says.")
    if any(device.part_of for device in devices):
        devices = [replace(device, index=index) for index, device in enumerate(devices)]
    empty = [
        UnusedCard(
            pci_address=whole.pci_address or whole.id, kind=KIND, reason="it is in MIG mode, with no slice"
        )
        for whole, parts in gpus
        if not parts
    ]
    return Discovery(devices, driver, empty, denied=count - len(gpus))


def visible(devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    def meaning(word: str) -> list[Device]:
        if not word.startswith(("GPU-", "MIG-")):
            return visibility.on_card(devices, word)
        matches = [card for card in visibility.by_card(devices) if (card[0].part_of or "").startswith(word)]
        matches += [[device] for device in devices if device.id.startswith(word)]
        return matches[0] if len(matches) == 1 else []

    value = environ.get("CUDA_VISIBLE_DEVICES")
    return list(devices) if value is None else visibility.listed(value, meaning)


def passthrough(devices: Sequence[Device]) -> Passthrough:
    ids = tuple(device.id for device in devices)
    # NCCL refuses a job across an NVLink rack without an IMEX channel. Each user or job may have its own.
    channels = sorted(sysfs.path(_IMEX_CHANNELS).glob("channel*"))
    own = [f"{_IMEX_CHANNELS}/{file.name}" for file in channels if os.access(file, os.R_OK | os.W_OK)]
    return Passthrough(
        device_files=(files := sysfs.device_files(own)),
        group_ids=sysfs.group_ids(files),
        nvidia_ids=ids,
        # By UUID only: a specification's numbers are those of the whole node on the day it was written.
        cdi_names=cdi.names("nvidia.com/gpu", ids),
        container_env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
        process_env={"CUDA_VISIBLE_DEVICES": ",".join(ids)},
        apptainer_flags=("--nv",),
    )


def probe(devices: Sequence[Device]) -> Probe:
    import pynvml

    pynvml.nvmlInit()
    gpus = {uuid: _Card(uuid) for uuid in dict.fromkeys(device.part_of or device.id for device in devices)}
    slices = {device.id: Handle.of(device.id) for device in devices if device.part_of}

    def read(thorough: bool) -> dict[str, Reading]:
        return {d.id: gpus[d.part_of or d.id].sensors(d, slices.get(d.id), thorough) for d in devices}

    return read


class _Card:
    """Read the sensors of one card, and of its MIG slices."""

    def __init__(self, uuid: str) -> None:
        self._handle = Handle.of(uuid)
        self._xids = nvidia_health.Xids(self._handle)
        self._links = nvidia_health.active_links(self._handle)

    def sensors(self, device: Device, own: Handle | None, thorough: bool) -> Reading:
        """Return a device's sensors. A MIG slice has its `own` memory and processes, and its card's others."""
        card, own = self._handle, own or self._handle
        sensors = _load(card, own) | (self._state(device, own) if thorough else {})
        if "pcie" not in device.lacks:
            sensors |= _pcie_link(card, thorough)
        # NVML gives no handle for a card that was lost before the first reading.
        if card.lost or own.lost or (card.pointer is None and sysfs.is_off_the_bus(device.pci_address)):
            sensors = {"lost": True}
        events = self._xids.counts()
        return sensors | {"driver_events": events} if thorough or events else sensors

    def _state(self, device: Device, own: Handle) -> Reading:
        card, processes = self._handle, own.get("ComputeRunningProcesses")
        errors = nvidia_health.link_errors(card, self._links)
        if "pcie" not in device.lacks:
            errors |= pcie.errors(device.pci_address, card.get("PcieReplayCounter"))
        return {
            "power_limit_watts": _thousandths(card.get("EnforcedPowerLimit")),
            "max_clock_mhz": card.get("MaxClockInfo", _SM_CLOCK),
            "ecc_corrected": card.get("TotalEccErrors", CORRECTED, SINCE_DRIVER_LOAD),
            "ecc_uncorrected": card.get("TotalEccErrors", UNCORRECTED, SINCE_DRIVER_LOAD),
            "link_errors": errors or None,
            "fabric_fault": None if device.part_of else nvidia_health.fabric_fault(card),
            "processes": None if processes is None else len(processes),
        }


def _information(address: str) -> str:
    return sysfs.text(sysfs.path(_INFORMATION.format(address))) or ""


def _no_driver(why: str, remedy: str) -> Discovery:
    if addresses := card_addresses():
        raise NotReadyError(
            f"There is an NVIDIA GPU at {addresses[0]}, but no driver answers ({why}).", remedy
        )
    return Discovery()


def _gpu(index: int) -> tuple[Device, list[Device]] | None:
    """Return a GPU and its devices, which are itself or its MIG slices, or None if it is another job's."""
    import pynvml

    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = _text(pynvml.nvmlDeviceGetUUID(handle))
    except pynvml.NVMLError as error:
        if error.value == NO_PERMISSION:
            return None
        broken = Device(arch="cuda", index=index, id=f"unknown{index}", name=KIND, fault=f"NVML: {error}")
        return broken, [broken]
    card = Handle(handle)
    pci, capability, memory = card.get("PciInfo"), card.get("CudaComputeCapability"), card.get("MemoryInfo")
    address = sysfs.pci_address(_text(pci.busId)) if pci else None
    lacks = [name for name, first in _FIRST_CAPABILITY.items() if capability and capability < first]
    ecc, mig = card.get("EccMode"), card.get("MigMode")
    if capability not in _ALWAYS_ECC and card.lacks("EccMode"):
        lacks.append("ecc")  # a card whose ECC is only switched off still gives its mode
    # A GPU that is joined to its CPU by NVLink-C2C answers with a placeholder, such as generation 1, x1.
    shares_memory = card.lacks("MemoryInfo") or (memory and not memory.total)
    if shares_memory or getattr(card.get("C2cModeInfoV1"), "isC2cEnabled", False):
        lacks.append("pcie")
    whole = Device(
        arch="cuda",
        index=index,
        id=uuid,
        name=_text(card.get("Name") or KIND),
        # A GPU that shares the host's memory, such as GB10, reports none.
        memory_mib=memory.total // MIB if memory and memory.total else host.memory_mib(),
        pci_address=address,
        pci_id=f"{_VENDOR_ID}:{pci.pciDeviceId >> 16:04x}" if pci else None,
        generation=capability and f"sm_{capability[0]}{capability[1]}",
        lacks=tuple(lacks),
        numa_node=sysfs.numa_node(address),
        serial=known(_text(card.get("Serial") or "")),
        firmware=known(_text(card.get("VbiosVersion") or "")),
        power_limit_watts=_thousandths(card.get("EnforcedPowerLimit")) or None,
        max_clock_mhz=card.get("MaxClockInfo", _SM_CLOCK) or None,
        ecc_mode=ecc and ("on" if ecc[0] else "off"),
        partition_mode=mig and ("MIG on" if mig[0] else "MIG off"),
        pcie_generation=None if "pcie" in lacks else card.get("MaxPcieLinkGeneration"),
        pcie_width=None if "pcie" in lacks else card.get("CurrPcieLinkWidth"),
        peer_links=len(nvidia_health.active_links(card)),
        peers=nvidia_health.peers(card),
        wear=nvidia_health.wear(card),
    )
    if not (mig and mig[0]):
        return whole, [whole]
    slices = list(_slices(card, whole))
    return whole, [replace(each, parts=len(slices)) for each in slices]


def _slices(card: Handle, whole: Device) -> Iterator[Device]:
    for position in range(card.get("MaxMigDeviceCount") or 0):
        part = Handle(card.get("MigDeviceHandleByIndex", position))
        if uuid := part.get("UUID"):
            memory, name = part.get("MemoryInfo"), _text(part.get("Name") or whole.name)
            yield replace(
                whole,
                id=_text(uuid),
                name=name if "MIG" in name else f"{name} MIG",
                memory_mib=memory and memory.total // MIB,
                part_of=whole.id,
            )


def _load(card: Handle, own: Handle) -> Reading:
    memory, utilization = own.get("MemoryInfo"), card.get("UtilizationRates")
    reasons = card.either("CurrentClocksEventReasons", "CurrentClocksThrottleReasons")
    return {
        "memory_used_mib": memory.used // MIB if memory and memory.total else None,
        "utilization_pct": utilization and utilization.gpu,
        "power_watts": _thousandths(card.get("PowerUsage")),
        "energy_joules": _thousandths(card.get("TotalEnergyConsumption")),
        "temperature_celsius": card.either("TemperatureV", "Temperature", 0),
        "clock_mhz": card.get("ClockInfo", _SM_CLOCK),
        "memory_clock_mhz": card.get("ClockInfo", _MEMORY_CLOCK),
        "throttle": None if reasons is None else [n for n, bits in _THROTTLE_BITS.items() if reasons & bits],
    }


def _pcie_link(card: Handle, thorough: bool) -> Reading:
    return {
        "pcie_generation": card.get("CurrPcieLinkGeneration"),
        "pcie_width": card.get("CurrPcieLinkWidth"),
        "pcie_max_generation": card.get("MaxPcieLinkGeneration") if thorough else None,
        "pcie_max_width": card.get("MaxPcieLinkWidth") if thorough else None,
    }


def _thousandths(value: int | None) -> float | None:
    return None if value is None else value / 1000


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
