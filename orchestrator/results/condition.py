"""Describe the condition of a run's hardware: cards that are lost or worn, and parts unlike their siblings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from orchestrator.hardware import inventory
from orchestrator.hardware.inventory import Mismatch
from orchestrator.hardware.machine import Device, Machine
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.plan import NodeRecord, Provenance
from orchestrator.schema.result import LaunchResult

MAX_FLAGS_OF_A_KIND = 64


def machines_under_load(env: Provenance, results: Iterable[LaunchResult]) -> dict[str, Machine]:
    """Return each node's machine, with each card's PCIe link as the best that it reached while it was measured."""
    best: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for result in results:
        for device in result.telemetry.devices if result.measurement else ():
            seen = best[result.node, device.id]
            for name in ("pcie_generation", "pcie_width"):
                if value := getattr(device, name):
                    seen[name] = max(value, seen.get(name, 0))

    def under_load(node: NodeRecord) -> Machine:
        devices = (replace(device, **best[node.name, device.id]) for device in node.machine.devices)
        return replace(node.machine, devices=tuple(devices))

    return {node.name: under_load(node) for node in env.nodes}


def flags(machines: Mapping[str, Machine]) -> list[Flag]:
    """Return a flag for each card that is unused or worn, and for each card or node unlike its siblings."""
    by_kind = defaultdict(list)
    for _, flag in flags_by_node(machines):
        by_kind[flag.kind].append(flag)
    return [flag for each in by_kind.values() for flag in each[:MAX_FLAGS_OF_A_KIND]]


def name_of(node: str, device: Device | None, *, several_nodes: bool) -> str:
    """Return the name of a node or of one of its devices, as a contract's verdict gives it."""
    return node if device is None else f"{node} {device.label}" if several_nodes else device.label


def flags_by_node(machines: Mapping[str, Machine]) -> Iterator[tuple[str, Flag]]:
    """Yield every flag on the machines, each with the name of its node."""

    def card(node: str, device: Device | None) -> str:
        address = f" ({device.pci_address})" if device and device.pci_address else ""
        return name_of(node, device, several_nodes=len(machines) > 1) + address

    for node, machine in machines.items():
        for unused in machine.unused_cards:
            kind = FlagKind.DEVICE_LOST if unused.lost else FlagKind.UNUSED_CARD
            yield node, kind(f"{node}: {unused}" if len(machines) > 1 else str(unused))
        for device in inventory.cards(machine.devices):
            if device.wear and device.wear.faults:
                yield node, FlagKind.WORN_MEMORY(f"{card(node, device)} has {', '.join(device.wear.faults)}")
    unlike: dict[tuple[str, str, bool], list[Mismatch]] = defaultdict(list)
    for odd in inventory.mismatches(machines):
        if odd.value is not None:
            unlike[odd.node, card(odd.node, odd.device), odd.is_slow_link].append(odd)
    for (node, name, is_slow), odds in unlike.items():
        evidence = f"{name} differs from its siblings: {'; '.join(map(str, odds))}"
        advice = "Check its slot, riser and cables, and the link's settings in the firmware."
        yield node, FlagKind.SLOW_LINK(evidence, advice) if is_slow else FlagKind.UNLIKE(evidence)
