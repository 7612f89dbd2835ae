"""Read an NVIDIA GPU's memory wear, NVLinks, fabric state and Xid events through NVML."""

from __future__ import annotations

import ctypes
import os
from collections import Counter
from contextlib import suppress

from orchestrator.hardware import sysfs
from orchestrator.hardware.machine import SWITCH, Wear
from orchestrator.hardware.nvml import NOT_SUPPORTED, Handle
from orchestrator.hardware.vendor import NVLINK_ERRORS

FABRIC_MANAGER_REMEDY = "Have an administrator start Fabric Manager: the nvidia-fabricmanager service."
CORRECTED, UNCORRECTED, SINCE_DRIVER_LOAD, LIFETIME = 0, 1, 0, 1
# The ids of NVML's fields.
_RETIRED_PAGES, _RETIREMENT_PENDING, _LINK_COUNT = (29, 30), (31,), (91,)
_FAULTS_OF_EACH_LINK = (161, 162, 206, 208, 211, 215, 221)
"""Replays and recoveries up to Hopper, and then Blackwell's counters of bad packets, recoveries and symbols.

CRC errors are left out. NVIDIA's DCGM fails a link for one replay, but only for 100 CRC errors a second.
"""
_FAULTS_OF_ALL_LINKS = (52, 59)
_MAX_LINKS = 36
_TO_A_GPU, _TO_A_SWITCH = 0, 2  # nvmlIntNvLinkDeviceType_t
_FABRIC_STATES = {1: "has not started", 2: "has not finished"}
_XID_EVENT = 0x8
_APPLICATION_XIDS = {13, 31, 43, 45, 68, 109}
"""A program's own fault or its being killed causes these. NVIDIA's device plugin ignores them too."""
_MAX_EVENTS_PER_READING = 1000


def wear(card: Handle) -> Wear:
    """Return what the card remembers of faults in its memory. Ampere began to remap rows, and not retire pages."""
    counts = [card.get("TotalEccErrors", UNCORRECTED, period) for period in (LIFETIME, SINCE_DRIVER_LOAD)]
    corrected, uncorrected, pending, failed = card.get("RemappedRows") or (None,) * 4
    retired, retiring = card.fields(_RETIRED_PAGES), card.fields(_RETIREMENT_PENDING)
    return Wear(
        uncorrected_errors=max((count for count in counts if count is not None), default=None),
        rows_remapped_early=corrected,
        rows_remapped=uncorrected,
        pages_retired=sum(retired) if retired else None,
        repair_pending=bool(pending or any(retiring) or any(card.get("RepairStatus") or ())),
        repair_failed=bool(failed),
    )


def active_links(card: Handle) -> list[int]:
    """Return the numbers of the NVLinks that are up."""
    count = next(iter(card.fields(_LINK_COUNT)), _MAX_LINKS)
    return [link for link in range(min(count, _MAX_LINKS)) if card.get("NvLinkState", link)]


def peers(card: Handle) -> tuple[tuple[str, int], ...]:
    """Return where the NVLinks that are up lead, and how many lead there."""
    ends: Counter[str | None] = Counter()
    for link in active_links(card):
        if (kind := card.get("NvLinkRemoteDeviceType", link)) == _TO_A_SWITCH:
            ends[SWITCH] += 1
        elif kind == _TO_A_GPU and (pci := card.get("NvLinkRemotePciInfo", link)):
            ends[sysfs.pci_address(os.fsdecode(pci.busId))] += 1
    return tuple((end, count) for end, count in ends.items() if end)


def link_errors(card: Handle, links: list[int]) -> dict[str, int]:
    """Return the total of these NVLinks' error counters, if they have any."""
    counts = links and (card.fields(_FAULTS_OF_EACH_LINK, links) or card.fields(_FAULTS_OF_ALL_LINKS))
    return {NVLINK_ERRORS: sum(counts)} if counts else {}


def fabric_fault(card: Handle) -> str | None:
    """Return what keeps a GPU out of its NVSwitch fabric, without which CUDA fails with error 802."""
    import pynvml

    info = pynvml.c_nvmlGpuFabricInfo_t()
    with suppress(pynvml.NVMLError):  # a GPU that needs no fabric, or one before Hopper
        if card.pointer is not None:
            pynvml.nvmlDeviceGetGpuFabricInfo(card.pointer, ctypes.byref(info))
    if info.state in _FABRIC_STATES:
        return f"its registration {_FABRIC_STATES[info.state]}"
    failed = info.state and info.status not in (0, NOT_SUPPORTED)
    return f"its registration failed with NVML's error {info.status}" if failed else None


class Xids:
    """Count the Xid events that the driver raises for one card, from now on."""

    def __init__(self, card: Handle) -> None:
        import pynvml

        self._events = None
        self._counts: Counter[str] = Counter()
        with suppress(pynvml.NVMLError):
            if card.pointer is not None:
                events = pynvml.nvmlEventSetCreate()
                pynvml.nvmlDeviceRegisterEvents(card.pointer, _XID_EVENT, events)
                self._events = events

    def counts(self) -> dict[str, int] | None:
        """Return how often each Xid has come, or None if the driver won't tell."""
        import pynvml

        if self._events is None:
            return None
        with suppress(pynvml.NVMLError):  # a timeout, once the queue is empty
            for _ in range(_MAX_EVENTS_PER_READING):
                event = pynvml.nvmlEventSetWait(self._events, 0)
                if event.eventType == _XID_EVENT and event.eventData not in _APPLICATION_XIDS:
                    self._counts[f"Xid {event.eventData}"] += 1
        return dict(self._counts)
