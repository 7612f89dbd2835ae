"""Read the state and the error counters of a card's PCIe link from sysfs."""

from __future__ import annotations

from pathlib import Path

from orchestrator.hardware import sysfs
from orchestrator.hardware.vendor import PCIE_ERRORS, PCIE_REPLAYS, Reading

_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # by GT/s
_SWITCH_VENDORS = {"0x1002": {"0x1002", "0x1022"}, "0x8086": {"0x8086"}}
"""The vendor ids of the switch that a card may have on board, by the card's own. AMD has two ids."""


def link(address: str | None) -> Reading:
    """Return the generation and width of the link between a card and its slot."""
    folder = _edge(address)
    width, widest = sysfs.number(folder / "current_link_width"), sysfs.number(folder / "max_link_width")
    return {
        "pcie_generation": _generation(folder / "current_link_speed"),
        "pcie_max_generation": _generation(folder / "max_link_speed"),
        "pcie_width": width if width and width <= 32 else None,  # 63 or 255 stands for unknown
        "pcie_max_width": widest if widest and widest <= 32 else None,
    }


def width(address: str | None) -> int | None:
    """Return the number of lanes between a card and its slot."""
    return int(link(address)["pcie_width"] or 0) or None


def best_generation(address: str | None) -> int | None:
    """Return the highest generation that both a card and its slot allow. An idle link runs below it."""
    folder = _edge(address)
    ends = (_generation(folder / "max_link_speed"), _generation(folder.parent / "max_link_speed"))
    return ends[0] and min(filter(None, ends))


def errors(address: str | None, replays: float | None = None) -> dict[str, int]:
    """Return a link's error counters, from the kernel's AER statistics and the driver's count of `replays`."""
    folder, counts = _edge(address), {}
    totals = {
        name: count
        for kind in ("correctable", "nonfatal", "fatal")
        for name, count in sysfs.table(folder / f"aer_dev_{kind}").items()
    }
    if "TOTAL_ERR_FATAL" in totals:
        counts[PCIE_ERRORS] = totals["TOTAL_ERR_FATAL"] + totals.get("TOTAL_ERR_NONFATAL", 0)
    # The card replays what the host could not read, and AER counts what the card could not.
    if corrected := [count for count in (replays, totals.get("TOTAL_ERR_COR")) if count is not None]:
        counts[PCIE_REPLAYS] = int(sum(corrected))
    return counts


def _edge(address: str | None) -> Path:
    """Return the folder of the device at a card's edge: the GPU, or the upstream port of a switch on board.

    The link behind such a switch says nothing of the slot. A root port can have the GPU's vendor too, as on
    any Intel host, so only a pair of ports with a further one above them is taken for a switch.
    """
    gpu = sysfs.pci_folder(address).resolve()
    downstream, upstream = gpu.parent, gpu.parent.parent
    vendors = _SWITCH_VENDORS.get(sysfs.text(gpu / "vendor") or "", set())
    is_switch = {sysfs.text(port / "vendor") for port in (downstream, upstream)} <= vendors
    return upstream if is_switch and sysfs.pci_address(upstream.parent.name) else gpu


def _generation(file: Path) -> int | None:
    return _GENERATIONS.get(sysfs.number(file) or 0)
