"""Discover and monitor AMD GPUs and their partitions through the kernel's KFD topology, without ROCm."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.errors import NotReadyError
from orchestrator.hardware import pcie, sysfs, visibility
from orchestrator.hardware.amd_metrics import Metrics
from orchestrator.hardware.crash_dumps import CrashDumps
from orchestrator.hardware.machine import MICROSCALED, Device, Passthrough, Wear
from orchestrator.hardware.vendor import MIB, XGMI_ERRORS, XGMI_REPLAYS, Discovery, Probe, Reading, known

KIND = "AMD GPU"
VARIABLES: tuple[str, ...] = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
DRIVERS: tuple[str, ...] = ("amdgpu",)

_VENDOR_ID = "1002"
_KFD = "/dev/kfd"
_PARTITIONS = {"DPX": 2, "TPX": 3, "QPX": 4}
_TWO_DIE_MODULES = (0x7408, 0x740C)  # MI250X and MI250: one die reports the power of both
_LARGEST_CARVE_OUT_MIB = 4096  # what firmware sets aside for the graphics in a CPU
_XGMI_BLOCK, _MEMORY_BLOCK = "xgmi_wafl", "umc"
_XGMI_LINK_TYPE = 11
_XGMI_HOP_WEIGHT = 15


def card_addresses() -> list[str]:
    """Return the GPUs on the bus, less a desktop's graphics, which amdgpu or radeon may drive without KFD."""
    return [
        address
        for address in sysfs.pci_cards(_VENDOR_ID)
        if not (_is_small_display(address) and (sysfs.pci_folder(address) / "driver").exists())
    ]


device_file = sysfs.render_node


def discover() -> Discovery:
    folders = sysfs.path("/sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    # A node that the device cgroup denies can't be read, and ROCm leaves it out of its numbering too.
    nodes = {
        folder: sysfs.table(folder / "properties") for folder in sorted(folders, key=lambda f: int(f.name))
    }
    gpus = {folder: node for folder, node in nodes.items() if node.get("simd_count")}
    usable = [(folder, node) for folder, node in gpus.items() if sysfs.path(_render_node(node)).exists()]
    if not usable or not sysfs.path(_KFD).exists():
        return _no_driver()
    on_card = Counter(_card_address(node) for node in gpus.values())
    unique_ids = Counter(node.get("unique_id") for _, node in usable)
    devices = []
    for index, (folder, node) in enumerate(usable):
        device = _device(index, folder, node, on_card[_card_address(node)])
        # Partitions share one UUID, and ROCm takes none that is 0 or matches twice.
        has_uuid = node.get("unique_id") and unique_ids[node["unique_id"]] == 1 and not device.part_of
        devices.append(replace(device, selector=f"GPU-{node['unique_id']:016x}" if has_uuid else str(index)))
    driver = sysfs.text(sysfs.path("/sys/module/amdgpu/version"))
    return Discovery(devices, driver, denied=sum(not node for node in nodes.values()))


def visible(devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    """Return the GPUs that ROCm's visibility variables leave.

    ROCR_VISIBLE_DEVICES filters first, and HIP's variables number what is left.
    """
    rocr, *hip = (environ.get(name) for name in VARIABLES)
    left = list(devices) if rocr is None else visibility.listed(rocr, partial(_meaning, devices))
    second = next((value for value in hip if value is not None), None)
    if second is None or second == rocr:  # Slurm gives them all one value, and means it once
        return left
    return visibility.listed(second, partial(_meaning, left))


def passthrough(devices: Sequence[Device]) -> Passthrough:
    """Return the device files and variables that give a launch these GPUs.

    Apptainer gets no --rocm: /dev is there without it, and the host's libraries would shadow the image's.
    """
    files = sysfs.device_files([_KFD, *(device.device_file for device in devices)])
    return Passthrough(
        device_files=files,
        group_ids=sysfs.group_ids(files),
        process_env={
            "ROCR_VISIBLE_DEVICES": ",".join(device.selector or "" for device in devices),
            "HIP_VISIBLE_DEVICES": ",".join(map(str, range(len(devices)))),
        },
    )


def probe(devices: Sequence[Device]) -> Probe:
    addresses = {device.pci_address for device in devices}
    sources = {address: (Metrics(sysfs.pci_folder(address)), CrashDumps(address)) for address in addresses}

    def read(thorough: bool) -> dict[str, Reading]:
        by_card = {address: _sensors(address, *sources[address], thorough) for address in addresses}
        return {device.id: by_card[device.pci_address] for device in devices}

    return read


def _no_driver() -> Discovery:
    if addresses := card_addresses():
        raise NotReadyError(
            f"There is an AMD GPU at {addresses[0]}, but no driver offers it as {_KFD} and a render node.",
            "Install or load amdgpu; inside a container, pass those in.",
        )
    return Discovery()


def _device(index: int, folder: Path, node: dict[str, int], nodes_on_card: int) -> Device:
    address, model = _card_address(node), node.get("device_id", 0)
    card = sysfs.pci_folder(address)
    mode = sysfs.text(card / "current_compute_partition") or ""
    parts = max(nodes_on_card, _PARTITIONS.get(mode, 1))
    partitioned = parts > 1 or mode == "CPX"
    shares_card = partitioned or model in _TWO_DIE_MODULES
    generation = _generation(node.get("gfx_target_version"))
    name = sysfs.text(card / "product_name") or f"{KIND} {model:#06x}"
    bank = sysfs.table(folder / "mem_banks/0/properties")
    memory = bank.get("size_in_bytes") or (
        None if partitioned else sysfs.number(card / "mem_info_vram_total")
    )
    return Device(
        arch="rocm",
        index=index,
        id=f"{address[:-1]}{node.get('location_id', 0) & 7}",  # the function is the partition's number
        name=" ".join(filter(None, [name, mode, "partition"])) if partitioned else name,
        memory_mib=int(memory) // MIB if memory else None,
        pci_address=address,
        pci_id=f"{_VENDOR_ID}:{model:04x}",
        generation=generation,
        lacks=_lacks(generation),
        numa_node=sysfs.numa_node(address),
        part_of=address if shares_card else None,
        parts=max(parts, 2) if shares_card else 1,
        integrated=_is_small_display(address),
        device_file=_render_node(node),
        serial=known(sysfs.text(card / "serial_number")),
        firmware=known(sysfs.text(card / "vbios_version")),
        power_limit_watts=_power_limit_watts(address),
        ecc_mode="on" if _MEMORY_BLOCK in _ras_counts(card) else "off" if (card / "ras").is_dir() else None,
        partition_mode=" ".join(filter(None, [mode, sysfs.text(card / "current_memory_partition")])) or None,
        pcie_generation=pcie.best_generation(address),
        pcie_width=pcie.width(address),
        peer_links=_xgmi_links(card, None if partitioned else folder),
        peers=() if partitioned else _peers(folder),
        wear=_wear(card),
    )


def _xgmi_links(card: Path, node: Path | None) -> int | None:
    """Return the xGMI links that are up, or else the peers that KFD lists. It lists a partition's siblings too."""
    if (count := Metrics(card).xgmi_links()) is not None:
        return count
    links = [sysfs.table(file) for file in node.glob("io_links/*/properties")] if node else []
    # A link to a GPU that the device cgroup denies can't be read.
    return sum(link.get("type") == _XGMI_LINK_TYPE for link in links) if links and all(links) else None


def _peers(node: Path) -> tuple[tuple[str, int], ...]:
    """Return the GPUs that xGMI links lead straight to, with the number of links.

    KFD lists the whole hive. Its least bandwidth is one link's, and its greatest is 0 for a GPU further away.
    Before MI200 it gives neither.
    """
    found = []
    for link in map(sysfs.table, sorted(node.glob("io_links/*/properties"))):
        peer = sysfs.table(node.parent / f"{link.get('node_to')}/properties")
        one, is_near = link.get("min_bandwidth"), link.get("weight", 0) <= _XGMI_HOP_WEIGHT
        count = link.get("max_bandwidth", 0) // one if one else int(is_near)
        if link.get("type") == _XGMI_LINK_TYPE and peer.get("simd_count") and count:
            found.append((_card_address(peer), count))
    return tuple(found)


def _ras_counts(card: Path) -> dict[str, dict[str, int]]:
    """Return the error counts of each block of the chip: `ce` corrected, `ue` uncorrected and `de` deferred.

    Depending on the chip and the kernel, a block's file is `BLOCK_err_count` or `aca_BLOCK`.
    """
    files = [*card.glob("ras/*_err_count"), *card.glob("ras/aca_*")]
    counts = (
        (file.name.removeprefix("aca_").removesuffix("_err_count"), sysfs.table(file)) for file in files
    )
    return {block: table for block, table in counts if "ue" in table}


def _errors(card: Path) -> Reading:
    """Return the ECC counts of the memory and the caches, and the xGMI links' errors.

    A deferred error is an uncorrected one in data that nothing has used yet.
    """
    blocks = _ras_counts(card)
    xgmi = blocks.pop(_XGMI_BLOCK, None)
    sensors: Reading = {
        "link_errors": {XGMI_ERRORS: xgmi["ue"], XGMI_REPLAYS: xgmi.get("ce", 0)} if xgmi else {}
    }
    if _MEMORY_BLOCK in blocks:
        sensors["ecc_corrected"] = sum(block.get("ce", 0) for block in blocks.values())
        sensors["ecc_uncorrected"] = sum(block["ue"] + block.get("de", 0) for block in blocks.values())
    return sensors


def _wear(card: Path) -> Wear:
    """Return the state of a card's memory. A bad page is marked R if retired, P if pending, and F if that failed."""
    listed, errors = sysfs.text(card / "ras/gpu_vram_bad_pages"), _errors(card).get("ecc_uncorrected")
    marks = re.findall(r": ([RPF])\b", listed or "")
    return Wear(
        uncorrected_errors=None if errors is None else int(errors),
        pages_retired=None if listed is None else marks.count("R"),
        repair_pending="P" in marks,
        repair_failed="F" in marks,
    )


def _power_limit_watts(address: str | None) -> float | None:
    return sysfs.number(sysfs.hwmon(address) / "power1_cap", per_unit=1e6) or None


def _render_node(node: dict[str, int]) -> str:
    return f"/dev/dri/renderD{node.get('drm_render_minor')}"


def _card_address(node: dict[str, int]) -> str:
    location = node.get("location_id", 0)
    return f"{node.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"


def _generation(version: int | None) -> str | None:
    return f"gfx{version // 10000}{version // 100 % 100}{version % 100:x}" if version else None


def _lacks(generation: str | None) -> tuple[str, ...]:
    if not generation:
        return ()
    if generation.startswith(("gfx90", "gfx10", "gfx11")):
        return ("tf32", "fp8", *MICROSCALED)
    if generation.startswith("gfx120"):
        return ("tf32", *MICROSCALED)
    return MICROSCALED if generation.startswith("gfx94") else ()


def _is_small_display(address: str) -> bool:
    card = sysfs.pci_folder(address)
    memory_mib = sysfs.number(card / "mem_info_vram_total", per_unit=MIB) or 0
    is_display = (sysfs.text(card / "class") or "").startswith(sysfs.DISPLAY_CLASS)
    return is_display and memory_mib <= _LARGEST_CARVE_OUT_MIB


def _meaning(devices: Sequence[Device], word: str) -> list[Device]:
    if not word.upper().startswith("GPU-"):
        return visibility.at(devices, word)
    matches = [device for device in devices if (device.selector or "").lower().startswith(word.lower())]
    return matches if len(matches) == 1 else []


def _sensors(address: str | None, metrics: Metrics, dumps: CrashDumps, thorough: bool) -> Reading:
    card, hwmon = sysfs.pci_folder(address), sysfs.hwmon(address)
    if not card.exists() or (thorough and sysfs.is_off_the_bus(address)):
        return {"lost": True}
    sensors: Reading = {
        "memory_used_mib": sysfs.number(card / "mem_info_vram_used", per_unit=MIB),
        "utilization_pct": sysfs.number(card / "gpu_busy_percent"),
        "power_watts": sysfs.number(hwmon / "power1_average", hwmon / "power1_input", per_unit=1e6) or None,
        # The junction is what throttles, and an MI300 has no edge sensor.
        "temperature_celsius": sysfs.number(hwmon / "temp2_input", hwmon / "temp1_input", per_unit=1e3),
        "clock_mhz": sysfs.number(hwmon / "freq1_input", per_unit=1e6),
        "memory_clock_mhz": sysfs.number(hwmon / "freq2_input", per_unit=1e6),
    }
    if (events := dumps.counts()) or thorough:
        sensors["driver_events"] = events
    if thorough:
        sensors |= _errors(card)
        replays = metrics.pcie_replays()
        on_pcie = pcie.errors(
            address, sysfs.number(card / "pcie_replay_count") if replays is None else replays
        )
        sensors["link_errors"] = (sensors["link_errors"] or {}) | on_pcie or None
        sensors["power_limit_watts"] = _power_limit_watts(address)
    return sensors | pcie.link(address) | metrics.read()
