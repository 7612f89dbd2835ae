"""Name the route between two devices of a node. Sound links of one route are equally fast."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations
from statistics import median_low
from typing import Literal, NamedTuple

from orchestrator.hardware.machine import SWITCH, Device

Pair = tuple[int, int]
"""The positions of the device that sends and of the one that receives."""


class Route(NamedTuple):
    """The way from one device to another. An `indirect` one passes other devices, at a rate that depends on which."""

    kind: Literal["card", "direct", "switch", "indirect", "pcie"]
    words: str | None
    """What it passes over, or None if the devices may have peer links that orch can't read."""
    shape: tuple[object, ...] = ()
    """What else two routes must have in common to be alike."""


def routes(devices: Sequence[Device]) -> dict[Pair, Route]:
    """Return the route of each pair of devices."""
    counts = _direct_links(devices)
    joined = [_reachable(device, devices) for device in devices]
    found = {}
    for (source, target), count in counts.items():
        a, b = devices[source], devices[target]
        if a.part_of and a.part_of == b.part_of:
            route = Route("card", "their own card")
        elif count:
            route = Route("direct", f"{count} peer link{'s' * (count > 1)}")
        elif SWITCH in dict(a.peers) and SWITCH in dict(b.peers):
            route = Route("switch", "NVSwitch")
        elif b.pci_address in joined[source]:
            route = Route("indirect", "other devices")
        elif a.arch in ("cuda", "rocm"):
            route = _over_pcie(a, b)
        else:
            route = _over_pcie(a, b)._replace(words=None)
        found[source, target] = route._replace(shape=(*route.shape, a.name, b.name))
    return found


def _direct_links(devices: Sequence[Device]) -> dict[Pair, int]:
    """Return how many peer links each pair should have.

    An NVLink that is down does not say where it leads. If two devices both lack links that their siblings have,
    those are taken to lie between them, or else a broken bridge would pass for a sound PCIe route.
    """
    pairs = permutations(enumerate(devices), 2)
    counts = {(i, j): dict(a.peers).get(b.pci_address or "", 0) for (i, a), (j, b) in pairs}
    ups = [sum(count for _, count in device.peers) for device in devices]
    lacking = [
        median_low(up for up, other in zip(ups, devices, strict=True) if other.name == device.name) - own
        for own, device in zip(ups, devices, strict=True)
    ]
    known = set(counts.values())
    for source, target in counts:
        down = min(lacking[source], lacking[target])
        if devices[source].arch == "cuda" and down > 0 and counts[source, target] + down in known:
            counts[source, target] += down
    return counts


def _reachable(start: Device, devices: Sequence[Device]) -> set[str | None]:
    """Return the PCI addresses that peer links lead to from a device, by way of any others."""
    reached = {start.pci_address} if start.peers else set()
    for _ in devices:
        for device in devices:
            if not reached.isdisjoint(ends := {device.pci_address, *dict(device.peers)}):
                reached |= ends
    return reached


def _over_pcie(a: Device, b: Device) -> Route:
    ours, theirs = ((device.pci_path or "").split("/") for device in (a, b))
    shared = sum(ours[: end + 1] == theirs[: end + 1] for end in range(len(ours))) if a.pci_path else 0
    hops = len(ours) - shared, len(theirs) - shared
    if shared > 1:  # the first part is a root complex, which is in the CPU
        return Route("pcie", "a PCIe switch", hops)
    if a.numa_node == b.numa_node:
        return Route("pcie", "PCIe", (*hops, shared))
    distance = dict(enumerate(a.numa_distances)).get(-1 if b.numa_node is None else b.numa_node)
    return Route("pcie", "PCIe between NUMA nodes", (*hops, distance or (a.numa_node, b.numa_node)))
