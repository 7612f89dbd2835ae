"""Decide which devices a run may use: by Slurm's allocation, the vendor's variables, then `--devices`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from orchestrator.errors import InputError, NotReadyError
from orchestrator.hardware import sysfs
from orchestrator.hardware.machine import Device
from orchestrator.hardware.vendor import Vendor

_ALLOCATIONS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")


def listed(value: str, meaning: Callable[[str], Sequence[Device]]) -> list[Device]:
    """Return the devices that a visibility variable lists.

    As in the vendors' runtimes, a word that names no device ends the list.
    """
    found: list[Device] = []
    for word in value.split(","):
        if not (meant := meaning(word.strip())):
            break
        found += [device for device in meant if device not in found]
    return found


def at(devices: Sequence[Device], word: str) -> list[Device]:
    """Return the device at the position that `word` gives, or an empty list."""
    return list(devices[int(word) : int(word) + 1]) if word.isdecimal() else []


def by_card(devices: Iterable[Device]) -> list[list[Device]]:
    """Group devices by the card that they are part of."""
    groups: dict[str, list[Device]] = {}
    for device in devices:
        groups.setdefault(device.part_of or device.id, []).append(device)
    return list(groups.values())


def on_card(devices: Sequence[Device], word: str) -> list[Device]:
    """Return the parts of the card at the position that `word` gives, or an empty list."""
    groups = by_card(devices)
    return groups[int(word)] if word.isdecimal() and int(word) < len(groups) else []


def slurm_ids(environ: Mapping[str, str]) -> list[int]:
    """Return the ids of the GPUs that Slurm allocated to this step, or else to this job."""
    return next((sysfs.ranges(environ[name]) for name in _ALLOCATIONS if environ.get(name)), [])


def permitted(
    vendor: Vendor, devices: Sequence[Device], environ: Mapping[str, str], hidden: int
) -> list[Device]:
    """Return the devices that the allocation and the variables leave, of those that a cgroup has not `hidden`."""
    given, environ = environ, _renumbered(vendor, devices, environ, hidden)
    visible = vendor.visible(devices, environ)
    allocated = _allocated(devices, environ)
    by_uuid = any(re.match("GPU-|MIG-", environ.get(name, "")) for name in vendor.VARIABLES)
    if not by_uuid and not set(visible) <= set(allocated):
        # The variables are unset, or count from the job's first device.
        visible = vendor.visible(allocated, environ)
    if not visible:
        settings = [f"{name}={given[name]!r}" for name in (*vendor.VARIABLES, *_ALLOCATIONS) if name in given]
        raise NotReadyError(
            f"With {' and '.join(settings)}, no {vendor.KIND} of the {len(devices)} here is left.",
            "Correct or unset that, or measure the CPU with --arch cpu.",
        )
    return sorted(visible, key=lambda device: device.index)


def asks_for_at_most(count: int, vendor: Vendor, environ: Mapping[str, str]) -> bool:
    """Return whether an allocation or a variable asks for so many devices or fewer."""
    counts = [environ[name].count(",") + 1 for name in vendor.VARIABLES if environ.get(name, "all") != "all"]
    return any(0 < asked <= count for asked in (len(slurm_ids(environ)), *counts))


def chosen(words: Sequence[str], allowed: Sequence[Device], everything: Sequence[Device]) -> list[Device]:
    """Return the devices that `--devices` names by number, range, id, UUID prefix or PCI address."""
    picked: set[Device] = set()
    choices = (
        f"The choices are {', '.join(str(device.index) for device in allowed)}; `orch doctor` shows them."
    )
    for word in words:
        meant = allowed if word.lower() == "all" else _named(word, everything)
        if not meant:
            raise InputError(f"--devices: {word!r} names no device here.", choices)
        if hidden := [device for device in meant if device not in allowed]:
            raise InputError(
                f"--devices: {hidden[0].label} is another job's, or hidden by a variable.",
                choices,
            )
        picked.update(meant)
    return [device for device in allowed if device in picked or not words]


def _renumbered(
    vendor: Vendor, devices: Sequence[Device], environ: Mapping[str, str], hidden: int
) -> Mapping[str, str]:
    """Return the variables, with numbers that count all the node's cards turned into those of the cards here.

    Under a device cgroup a runtime numbers the job's cards from 0, but some sites give the node's numbers.
    """
    arch, renumbered = devices[0].arch, dict(environ)
    # Gaudi's numbers are the node's in any case, and only Slurm's mask is known to count Intel's cards.
    if arch == "hpu" or (arch == "xpu" and not slurm_ids(environ)):
        return environ
    count = len(devices if arch == "rocm" else by_card(devices))
    for name in vendor.VARIABLES:
        words = [word.strip() for word in environ.get(name, "").split(",")]
        numbers = [int(word) for word in words] if all(word.isdecimal() for word in words) else []
        own = slurm_ids(environ) or sorted(number for number in set(numbers) if number < count + hidden)
        if len(own) == count and set(numbers) <= set(own) and max(numbers, default=0) >= count:
            renumbered[name] = ",".join(str(own.index(number)) for number in numbers)
    return renumbered


def _allocated(devices: Sequence[Device], environ: Mapping[str, str]) -> Sequence[Device]:
    """Return the devices that Slurm allocated to this job.

    Slurm's ids count all the node's devices. If a cgroup hides the others, all that are left are the job's.
    """
    ids = slurm_ids(environ)
    if not ids or len(devices) <= len(ids):
        return devices
    if devices[0].arch != "xpu":
        return [device for position in ids for device in at(devices, str(position))]
    if len(by_card(devices)) <= len(ids):  # Slurm counts Intel's cards, not their tiles
        return devices
    return [device for position in ids for device in on_card(devices, str(position))]


def _named(word: str, devices: Sequence[Device]) -> list[Device]:
    if span := re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", word):
        indices = range(int(span[1]), int(span[2] or span[1]) + 1)
        found = [device for device in devices if device.index in indices]
        return found if len(found) == len(indices) else []
    address = sysfs.pci_address(word)
    exact = [device for device in devices if device.id.lower() in (word.lower(), address)]
    on_one_card = [device for device in devices if address and device.pci_address == address]
    starting = [device for device in devices if device.id.lower().startswith(word.lower())]
    return exact or on_one_card or (starting if len(starting) == 1 else [])
