"""The Container Device Interface, by which Podman and newer Docker engines are given devices."""

from __future__ import annotations

import re
from collections.abc import Sequence

from orchestrator.hardware import sysfs

FOLDERS = ("/etc/cdi", "/var/run/cdi")


def names(kind: str, devices: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """For each device, the first of its names that a specification lists; nothing unless all are listed."""
    known = _listed(kind)
    found = [next((name for name in spellings if name in known), None) for spellings in devices]
    return tuple(f"{kind}={name}" for name in found) if all(found) else ()


def _listed(kind: str) -> set[str]:
    """Specifications are YAML or JSON, written by a tool. A node may have no YAML parser, and this needs none."""
    known: set[str] = set()
    for folder in FOLDERS:
        for file in sysfs.path(folder).glob("*"):
            text = (sysfs.text(file) or "") if file.suffix in (".yaml", ".json") else ""
            if kind in _values("kind", text):
                known.update(_values("name", text))
    return known


def _values(key: str, text: str) -> list[str]:
    return re.findall(rf"""\b{key}"?:\s*["']?([\w./:-]+)""", text)
