"""Read devices' attributes from sysfs. A file that is absent, forbidden or unreadable gives None."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

DISPLAY_CLASS = "0x03"
ACCELERATOR_CLASS = "0x12"
_RESERVING_DRIVERS = ("vfio-pci", "pci-stub")
_ROOT_COMPLEX = re.compile(r"pci[0-9a-f]+:[0-9a-f]{2}")
_PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(?:\.([0-7]))?")


def path(absolute: str) -> Path:
    """Return a path under /sys, /dev or /etc, or under the copy of them that ORCH_SYSROOT names."""
    return Path(os.environ.get("ORCH_SYSROOT") or "/", absolute.lstrip("/"))


def text(file: Path) -> str | None:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return None


def to_number(word: str | None) -> float | None:
    """Return the number that a value starts with, as in `226 W`."""
    found = re.match(r"\s*(-?\d+(?:\.\d+)?)", word or "")
    return float(found[1]) if found else None


def number(*files: Path, per_unit: float = 1) -> float | None:
    """Return the number in the first of these files that holds one, divided by `per_unit`."""
    values = (to_number(text(file)) for file in files)
    return next((value / per_unit for value in values if value is not None), None)


def table(file: Path) -> dict[str, int]:
    """Parse a file whose lines each hold a key and a whole number."""
    return {key: int(value) for key, value in re.findall(r"(?m)^(\w+):?\s+(\d+)", text(file) or "")}


def ranges(listed: str | None) -> list[int]:
    """Return the numbers in a list such as `0-3,8`."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", listed or "")
    return [each for first, last in spans for each in range(int(first), int(last or first) + 1)]


def pci_address(spelling: str) -> str | None:
    """Return a PCI address as sysfs writes it, or None if the text is no address.

    NVML writes capitals and a longer domain, and lspci leaves the domain out.
    """
    found = _PCI_ADDRESS.fullmatch(spelling.strip().lower())
    return f"{int(found[1] or '0', 16):04x}:{found[2]}.{found[3] or 0}" if found else None


def pci_folder(address: str | None) -> Path:
    return path(f"/sys/bus/pci/devices/{address}")


def pci_cards(vendor_id: str, classes: tuple[str, ...] = (DISPLAY_CLASS, ACCELERATOR_CLASS)) -> list[str]:
    """Return the PCI addresses of a vendor's cards, with or without a driver.

    Those that are set aside for virtual machines are left out.
    """
    return [
        folder.name
        for folder in sorted(path("/sys/bus/pci/devices").glob("*"))
        if text(folder / "vendor") == f"0x{vendor_id}"
        and (text(folder / "class") or "").startswith(classes)
        and driver(folder.name) not in _RESERVING_DRIVERS
        and not (folder / "physfn").exists()
    ]


def driver(address: str | None) -> str | None:
    """Return the name of the driver that a PCI device is bound to."""
    link = pci_folder(address) / "driver"
    return link.resolve().name if link.is_symlink() else None


def is_off_the_bus(address: str | None) -> bool:
    """Return whether a card that the kernel still lists has stopped answering. Every read then gives all ones."""
    with suppress(OSError), (pci_folder(address) / "config").open("rb") as config:
        return config.read(12) == b"\xff" * 12  # a virtual function's ids alone are all ones too
    return False


def render_node(address: str) -> str | None:
    """Return the render node that the driver has made for a card, whether or not it is in this /dev."""
    return next((f"/dev/dri/{folder.name}" for folder in pci_folder(address).glob("drm/renderD*")), None)


def numa_node(address: str | None) -> int | None:
    node = number(pci_folder(address) / "numa_node")
    return None if node is None or node < 0 else int(node)


def numa_distances(node: int | None) -> tuple[int, ...]:
    listed = text(path(f"/sys/devices/system/node/node{node}/distance"))
    return tuple(map(int, re.findall(r"\d+", listed or "")))


def pci_path(address: str | None) -> str | None:
    """Return the root complex and the bridges above a card, from the CPU down."""
    above = pci_folder(address).resolve().parent.parts
    return "/".join(name for name in above if pci_address(name) or _ROOT_COMPLEX.fullmatch(name)) or None


def hwmon(address: str | None) -> Path:
    """Return the folder of a card's sensors, which may not exist."""
    folder = pci_folder(address) / "hwmon"
    return min(folder.glob("hwmon*"), default=folder)


def device_files(names: Iterable[str | None]) -> dict[str, str]:
    """Return the device files that exist, as a map from the path on this node to the path in a container."""
    return {str(path(name)): name for name in names if name and path(name).exists()}


def group_ids(files: Iterable[str]) -> tuple[int, ...]:
    """Return the ids of the groups that own these files. Names won't do: an image has no `render` group."""
    return tuple(sorted({Path(file).stat().st_gid for file in files} - {0}))
