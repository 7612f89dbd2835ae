"""Discover and monitor Intel GPUs and their tiles through sysfs.

If xpu-smi is installed, it adds their names, memory and load.
"""

from __future__ import annotations

import json
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from orchestrator.errors import NotReadyError
from orchestrator.hardware import pcie, sysfs, visibility
from orchestrator.hardware.crash_dumps import CrashDumps
from orchestrator.hardware.machine import MICROSCALED, Device, Passthrough, Wear
from orchestrator.hardware.vendor import MIB, Discovery, Probe, Reading, csv_rows, known, tool_output

KIND = "Intel GPU"
VARIABLES: tuple[str, ...] = ("ZE_AFFINITY_MASK",)
DRIVERS: tuple[str, ...] = ("i915", "xe")

_VENDOR_ID = "8086"
_INTEGRATED_ADDRESS = "0000:00:02.0"
_TWO_TILE_MODELS = (0x0BD5, 0x0BD6)  # Max 1550
_ALCHEMIST_MODELS = range(0x5690, 0x56C3)  # Arc A and Flex, which have no fp64 units
_BY_PATH = "/dev/dri/by-path"
# With these, Level Zero numbers tiles as `discover` does, whatever the card's default.
_NUMBERING = {"ZE_FLAT_DEVICE_HIERARCHY": "FLAT", "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}
_THROTTLE_REASONS = {
    **dict.fromkeys(("thermal", "prochot", "ratl", "vr_thermalert"), "thermal"),
    **dict.fromkeys(("pl1", "pl2", "pl4"), "power cap"),
}
"""The reason for throttling that each of the driver's flags stands for."""
_DUMP_METRICS = "0,1,2,3,18,29,30"
_ECC_MODES: dict[str, Literal["on", "off"]] = {"enabled": "on", "disabled": "off"}


def card_addresses() -> list[str]:
    return [a for a in sysfs.pci_cards(_VENDOR_ID, (sysfs.DISPLAY_CLASS,)) if a != _INTEGRATED_ADDRESS]


device_file = sysfs.render_node


def discover() -> Discovery:
    addresses = sysfs.pci_cards(_VENDOR_ID, (sysfs.DISPLAY_CLASS,))
    nodes = {address: node for address in addresses if (node := _render_node(address))}
    discrete = card_addresses()
    if discrete and not nodes.keys() & discrete:
        raise NotReadyError(
            f"There is an Intel GPU at {discrete[0]}, but no driver offers it as a render node.",
            "Install or load i915 or xe; inside a container, pass /dev/dri in.",
        )
    details = {
        address: {**card, **_json("discovery", "-d", str(card.get("device_id")), "-j")}
        for address, card in (_described(nodes) if nodes else {}).items()
    }
    tiles = [
        tile for address, node in nodes.items() for tile in _tiles(address, node, details.get(address, {}))
    ]
    return Discovery(
        [replace(tile, index=index, selector=str(index)) for index, tile in enumerate(tiles)],
        next((str(card["driver_version"]) for card in details.values() if card.get("driver_version")), None),
    )


def visible(devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    """Return the devices that ZE_AFFINITY_MASK leaves.

    The mask counts tiles, or cards in the COMPOSITE hierarchy, where `0.1` is a card's second tile.
    """

    def meaning(word: str) -> list[Device]:
        card, dot, tile = word.partition(".")
        if dot:
            return visibility.at(visibility.on_card(devices, card), tile)
        return visibility.on_card(devices, word) if composite else visibility.at(devices, word)

    mask = environ.get("ZE_AFFINITY_MASK")
    by_slurm = mask and len(mask.split(",")) == len(visibility.slurm_ids(environ))  # which counts cards
    composite = by_slurm or environ.get("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE"
    return visibility.listed(mask, meaning) if mask else list(devices)


def passthrough(devices: Sequence[Device]) -> Passthrough:
    files = sysfs.device_files(device.device_file for device in devices)
    several = len(devices) > 1
    inside, first = [], 0  # a container sees every tile of the cards that it is given
    for card in visibility.by_card(sorted(devices, key=lambda device: device.index)):
        inside += [first + int(tile.id.partition("/")[2] or 0) for tile in card]
        first += card[0].parts
    return Passthrough(
        device_files=files,
        group_ids=sysfs.group_ids(files),
        read_only_paths=(_BY_PATH,) if several and Path(_BY_PATH).is_dir() else (),  # oneCCL lists it
        capabilities=("SYS_PTRACE",) if several else (),  # oneCCL's ranks exchange handles by pidfd_getfd
        container_env={**_NUMBERING, "ZE_AFFINITY_MASK": ",".join(map(str, inside))},
        process_env={**_NUMBERING, "ZE_AFFINITY_MASK": ",".join(device.selector or "" for device in devices)},
    )


def probe(devices: Sequence[Device]) -> Probe:
    described = _described({device.pci_address for device in devices})
    numbers = {str(card.get("device_id")): address for address, card in described.items()}
    dumps = {device.pci_address: CrashDumps(device.pci_address) for device in devices}

    def read(thorough: bool) -> dict[str, Reading]:
        dumped = _dump(numbers) if thorough and numbers else {}  # the tool takes a second to answer
        readings = {d.id: _merged(dumped.get(d.pci_address or "", {}), d) for d in devices}
        for device in devices:
            if (events := dumps[device.pci_address].counts()) or thorough:
                readings[device.id]["driver_events"] = events
            if thorough:
                readings[device.id]["link_errors"] = pcie.errors(device.pci_address) or None
        return readings

    return read


def _render_node(address: str) -> str | None:
    name = sysfs.render_node(address)
    return name if name and sysfs.path(name).exists() else None


def _json(*arguments: str) -> dict[str, Any]:
    try:
        answer = json.loads(tool_output("xpu-smi", *arguments) or "{}")
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _described(addresses: Container[str | None]) -> dict[str, dict[str, Any]]:
    """Return what `xpu-smi discovery` says of the cards at these PCI addresses."""
    entries = _json("discovery", "-j").get("device_list") or []
    listed = {sysfs.pci_address(card.get("pci_bdf_address", "")): card for card in entries}
    return {address: card for address, card in listed.items() if address and address in addresses}


def _tiles(address: str, render_node: str, details: Mapping[str, Any]) -> list[Device]:
    model = int(sysfs.text(sysfs.pci_folder(address) / "device") or "0", 16)
    count = int(
        sysfs.to_number(str(details.get("number_of_tiles"))) or (2 if model in _TWO_TILE_MODELS else 1)
    )
    memory = sysfs.to_number(str(details.get("memory_physical_size_byte")))
    card = Device(
        arch="xpu",
        index=0,
        id=address,
        name=details.get("device_name") or f"{KIND} {model:#06x}",
        memory_mib=int(memory) // count // MIB if memory else None,
        lacks=("fp64", *MICROSCALED) if model in _ALCHEMIST_MODELS else MICROSCALED,
        pci_address=address,
        pci_id=f"{_VENDOR_ID}:{model:04x}",
        numa_node=sysfs.numa_node(address),
        integrated=address == _INTEGRATED_ADDRESS,
        device_file=render_node,
        serial=known(str(details.get("serial_number") or "")),
        firmware=known(str(details.get("gfx_firmware_version") or "")),
        power_limit_watts=_power_limit_watts(address),
        ecc_mode=_ECC_MODES.get(str(details.get("memory_ecc_state")).lower()),
        pcie_generation=pcie.best_generation(address),
        pcie_width=pcie.width(address),
        wear=Wear(),
    )
    if count == 1:
        return [card]
    return [replace(card, id=f"{address}/{tile}", part_of=address, parts=count) for tile in range(count)]


def _power_limit_watts(address: str | None) -> float | None:
    return sysfs.number(sysfs.hwmon(address) / "power1_max", per_unit=1e6) or None


def _dump(addresses: Mapping[str, str]) -> dict[str, Reading]:
    """Return the sensor readings from `xpu-smi dump`, by PCI address.

    xpu-smi 1.x prints the metrics in the order asked, under headings that vary. Releases number the error counts
    differently, so those are taken only from under their own headings.
    """
    printed = tool_output(
        "xpu-smi", "dump", "-d", ",".join(addresses), "-m", _DUMP_METRICS, "-i", "1", "-n", "1"
    )
    dumped: dict[str, Reading] = {}
    rows = csv_rows(printed)
    for _time, number, *cells in rows:
        named = {heading.lower(): cell for heading, cell in zip(rows[0][2:], cells, strict=False)}
        if number in addresses:
            load, power, clock, temperature, memory = [*map(sysfs.to_number, cells), *[None] * 5][:5]
            dumped[addresses[number]] = {
                "utilization_pct": load,
                "power_watts": power,
                "clock_mhz": clock,
                "temperature_celsius": temperature,
                "memory_used_mib": memory,
                "ecc_corrected": sysfs.to_number(named.get("gpu memory errors correctable")),
                "ecc_uncorrected": sysfs.to_number(named.get("gpu memory errors uncorrectable")),
            }
    return dumped


def _merged(dumped: Reading, device: Device) -> Reading:
    """Return a device's sensors from the i915 or xe driver, with xpu-smi's readings filling the gaps."""
    card, hwmon = sysfs.pci_folder(device.pci_address), sysfs.hwmon(device.pci_address)
    if not card.exists() or sysfs.is_off_the_bus(device.pci_address):
        return {"lost": True}
    tile = device.id.partition("/")[2] or "0"
    i915 = min(card.glob("drm/card*"), default=card) / f"gt/gt{tile}"
    xe = min(card.glob(f"tile{tile}/gt*/freq0"), default=card)
    flags = {
        name: sysfs.number(i915 / f"throttle_reason_{name}", xe / f"throttle/reason_{name}")
        for name in _THROTTLE_REASONS
    }
    reasons = list(dict.fromkeys(_THROTTLE_REASONS[name] for name, flag in flags.items() if flag))
    clock = sysfs.number(i915 / "rps_act_freq_mhz", xe / "act_freq")
    temperature = sysfs.number(hwmon / "temp1_input", hwmon / "temp2_input", per_unit=1e3)
    sensors: Reading = {
        "energy_joules": sysfs.number(hwmon / "energy1_input", hwmon / "energy2_input", per_unit=1e6),
        "power_limit_watts": _power_limit_watts(device.pci_address),
        "temperature_celsius": temperature or dumped.get("temperature_celsius"),
        "clock_mhz": dumped.get("clock_mhz") if clock is None else clock,
        "max_clock_mhz": sysfs.number(i915 / "rps_RP0_freq_mhz", xe / "rp0_freq"),
        "throttle": reasons if any(flag is not None for flag in flags.values()) else None,
    }
    return dumped | sensors | pcie.link(device.pci_address)
