"""Discover and monitor Intel's Gaudi accelerators, through hl-smi or else sysfs."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence

from orchestrator.errors import NotReadyError
from orchestrator.hardware import hlml, pcie, sysfs, visibility
from orchestrator.hardware.machine import MICROSCALED, Device, Passthrough
from orchestrator.hardware.vendor import Discovery, Probe, Reading, csv_rows, known, tool_output

KIND = "Gaudi accelerator"
VARIABLES: tuple[str, ...] = ("HABANA_VISIBLE_DEVICES", "HABANA_VISIBLE_MODULES")
DRIVERS: tuple[str, ...] = ("habanalabs",)

_VENDOR_ID = "1da3"
_IDENTITY = ("index", "module_id", "bus_id", "name", "driver_version", "memory.total")
_READINGS = ("bus_id", "memory.used", "power.draw", "power.max", "temperature.aip", "utilization.aip")
_SECONDS_BETWEEN_READINGS = 5.0  # each one starts a process


def card_addresses() -> list[str]:
    return sysfs.pci_cards(_VENDOR_ID)


def device_file(address: str) -> str | None:
    return next((f"/dev/accel/{f.name}" for f in sysfs.pci_folder(address).glob("accel/accel[0-9]*")), None)


def discover() -> Discovery:
    rows = [row for row in _query(_IDENTITY) or _from_sysfs() if row["index"].isdecimal()]
    if not rows and (addresses := card_addresses()):
        raise NotReadyError(
            f"There is a Gaudi accelerator at {addresses[0]}, but no driver answers.",
            "Install or load habanalabs, until hl-smi works.",
        )
    # Asked for by itself, so that a release of hl-smi without this field loses no other.
    serials = {row["bus_id"]: row["serial"] for row in _query(("bus_id", "serial"))} if rows else {}
    devices = [_device(row, serials.get(row["bus_id"])) for row in rows]
    devices.sort(key=lambda device: device.index)  # hl-smi's rows come in any order
    return Discovery(devices, rows[0]["driver_version"] or None if rows else None)


def visible(devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    """Return the devices that Habana's visibility variables leave.

    One variable lists indices and the other module ids, which are numbered differently.
    """
    indices, modules = (environ.get(name, "all") for name in VARIABLES)
    left = list(devices)
    if indices != "all":
        left = visibility.listed(indices, lambda word: [d for d in devices if str(d.index) == word])
    if modules != "all":
        return visibility.listed(modules, lambda word: [d for d in left if d.selector == word])
    return left


def passthrough(devices: Sequence[Device]) -> Passthrough:
    modules = [device.selector for device in devices if device.selector]
    by_module = {"HABANA_VISIBLE_MODULES": ",".join(modules)} if len(modules) == len(devices) else {}
    env = {"OMPI_MCA_btl_vader_single_copy_mechanism": "none", **by_module}
    return Passthrough(
        oci_runtime="habana",
        capabilities=("SYS_NICE",),
        container_env={**env, "HABANA_VISIBLE_DEVICES": ",".join(str(device.index) for device in devices)},
        process_env=env,
    )


def probe(devices: Sequence[Device]) -> Probe:
    last_read = -math.inf
    library = {device.id: hlml.Card(device.pci_address) for device in devices}

    def read(thorough: bool) -> dict[str, Reading]:
        nonlocal last_read
        if not thorough and time.monotonic() - last_read < _SECONDS_BETWEEN_READINGS:
            return {}
        last_read = time.monotonic()
        rows = {sysfs.pci_address(row["bus_id"]): row for row in _query(_READINGS)}
        return {
            device.id: {"lost": True}
            if rows and device.pci_address not in rows
            else _sensors(rows.get(device.pci_address, {}))
            | _health(device.pci_address, library[device.id], thorough)
            for device in devices
        }

    return read


def _query(fields: Sequence[str]) -> list[dict[str, str]]:
    printed = tool_output("hl-smi", "-Q", ",".join(fields), "-f", "csv,noheader")
    return [dict(zip(fields, row, strict=True)) for row in csv_rows(printed) if len(row) == len(fields)]


def _from_sysfs() -> list[dict[str, str]]:
    """Describe each Gaudi from sysfs, in the fields that hl-smi would give.

    Other makers' accelerators are in this folder too, but have no `pci_addr`.
    """
    files = {
        "module_id": "module_id",
        "bus_id": "pci_addr",
        "name": "device_type",
        "driver_version": "driver_ver",
    }
    return [
        {"index": folder.name.removeprefix("accel")}
        | {field: sysfs.text(folder / "device" / name) or "" for field, name in files.items()}
        for folder in sysfs.path("/sys/class/accel").glob("accel[0-9]*")
        if (folder / "device/pci_addr").exists()
    ]


def _device(row: Mapping[str, str], serial: str | None) -> Device:
    address, memory_mib = sysfs.pci_address(row["bus_id"]), sysfs.to_number(row.get("memory.total"))
    card = hlml.Card(address)
    has_ecc = card.ecc_is_on()
    return Device(
        arch="hpu",
        index=int(row["index"]),
        id=address or f"accel{row['index']}",
        name=row["name"] or KIND,
        memory_mib=int(memory_mib) if memory_mib else None,
        lacks=("fp64", *MICROSCALED),
        pci_address=address,
        numa_node=sysfs.numa_node(address),
        selector=row["module_id"] if row["module_id"].isdecimal() else None,
        device_file=f"/dev/accel/accel{row['index']}",
        serial=known(serial),
        firmware=known(sysfs.text(sysfs.pci_folder(address) / "cpucp_ver")),
        power_limit_watts=sysfs.number(sysfs.pci_folder(address) / "max_power", per_unit=1e3) or None,
        ecc_mode=None if has_ecc is None else "on" if has_ecc else "off",
        pcie_generation=pcie.best_generation(address),
        pcie_width=pcie.width(address),
        wear=card.wear(),
    )


def _health(address: str | None, card: hlml.Card, thorough: bool) -> Reading:
    sensors = pcie.link(address) | {"throttle": card.throttle()}
    if thorough:
        # The driver resets a card's engines after every program, and the whole card only after a fault.
        resets = sysfs.number(sysfs.pci_folder(address) / "hard_reset_cnt")
        sensors |= {
            "ecc_corrected": card.ecc_errors(hlml.CORRECTED),
            "ecc_uncorrected": card.ecc_errors(hlml.UNCORRECTED),
            "link_errors": pcie.errors(address, card.pcie_replays()) or None,
            "driver_events": None if resets is None else {"hard reset": int(resets)},
        }
    return sensors


def _sensors(row: Mapping[str, str]) -> Reading:
    return {
        "memory_used_mib": sysfs.to_number(row.get("memory.used")),
        "power_watts": sysfs.to_number(row.get("power.draw")),
        "power_limit_watts": sysfs.to_number(row.get("power.max")),
        "temperature_celsius": sysfs.to_number(row.get("temperature.aip")),
        "utilization_pct": sysfs.to_number(row.get("utilization.aip")),
    }
