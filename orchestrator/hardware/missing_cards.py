"""Account for every accelerator on the PCI bus, so that a card which its driver has dropped is not overlooked."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.hardware import sysfs
from orchestrator.hardware.machine import UnusedCard
from orchestrator.hardware.vendor import Discovery, Vendor

_VGA_CLASS = "0x0300"


@dataclass(frozen=True)
class MissingCards:
    """The cards on the PCI bus that are not among the discovered devices."""

    unused: tuple[UnusedCard, ...] = ()
    """The cards that the driver does not offer, except those that are hidden."""
    hidden: int = 0
    """The number of cards that a device cgroup or a container keeps from this process."""


def find_missing(
    vendor: Vendor, found: Discovery, others: Iterable[Vendor], *, whole_node: bool
) -> MissingCards:
    """Compare the devices that a vendor's driver offers with the cards on the bus.

    A process that was given the `whole_node` should see every card, so none counts as hidden.
    """
    offered = {device.pci_address for device in found.devices}
    explained = offered | {card.pci_address for card in found.unused}
    present = vendor.card_addresses()
    absent = [address for address in present if address not in explained]
    unexplained = [address for address in absent if whole_node or not _is_hidden(vendor, address)]
    # A driver gives no address for a device that it denies, and in a sandbox may give another than the bus has.
    working = (device for device in found.devices if not (device.fault or device.integrated))
    unplaced = {device.part_of or device.id for device in working if device.pci_address not in present}
    denied = 0 if whole_node else found.denied
    hidden = max(denied, len(absent) - len(unexplained))
    if len(absent) <= denied + len(unplaced):
        unexplained = [address for address in unexplained if sysfs.is_off_the_bus(address)]
    models = {sysfs.text(sysfs.pci_folder(address) / "device") for address in offered}
    unused = [*found.unused, *(_missing(vendor, address, models) for address in unexplained)]
    unused += [
        UnusedCard(pci_address=address, kind=other.KIND, reason="a run uses one vendor's devices")
        for other in others
        for address in other.card_addresses()
    ]
    return MissingCards(tuple(unused), hidden)


def _is_hidden(vendor: Vendor, address: str) -> bool:
    """Return whether a card has its driver, and its device file is closed to this process or not passed in.

    The kernel applies a device cgroup to access(2) as it does to open(2).
    """
    if sysfs.driver(address) not in vendor.DRIVERS or sysfs.is_off_the_bus(address):
        return False
    file = vendor.device_file(address)
    return file is not None and not os.access(sysfs.path(file), os.R_OK | os.W_OK)


def _missing(vendor: Vendor, address: str, models: set[str | None]) -> UnusedCard:
    folder, driver = sysfs.pci_folder(address), sysfs.driver(address)
    if sysfs.is_off_the_bus(address):
        reason = "it has fallen off the bus"
    elif _is_hidden(vendor, address):
        reason = "it is not among the cards that the node offers"
    elif driver in vendor.DRIVERS:
        reason = "its driver does not offer it"
    else:
        reason = f"it is bound to {driver}" if driver else "no driver is bound to it"
    # A server may have an old card for its screen, which the accelerators' driver has no use for.
    is_display = (sysfs.text(folder / "class") or "").startswith(_VGA_CLASS)
    is_for_the_screen = is_display and sysfs.text(folder / "device") not in models
    return UnusedCard(pci_address=address, kind=vendor.KIND, reason=reason, lost=not is_for_the_screen)
