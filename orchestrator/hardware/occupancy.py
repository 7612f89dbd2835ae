"""Detect that another program is using a device."""

from __future__ import annotations

from collections.abc import Mapping

from orchestrator.hardware.machine import Device

BUSY_FIELDS = ("processes", "memory_used_mib", "utilization_pct")
# An idle card holds some memory for its driver: 672 MiB on a Gaudi3, and more under a desktop.
IDLE_MEMORY_MIB = 2048
IDLE_MEMORY_SHARE = 0.05
IDLE_UTILIZATION_PCT = 20


def other_use(device: Device, reading: Mapping[str, float | None]) -> str | None:
    """Return the evidence that something else uses a device, or None.

    The reading must have been taken while orch ran nothing on the device.
    """
    if device.arch == "cpu":  # its reading covers the time since the last one, and so orch's own builds
        return None
    processes, memory_used_mib, utilization_pct = (reading.get(name) for name in BUSY_FIELDS)
    evidence = []
    if processes:
        evidence.append(f"{processes:.0f} other process{'es' if processes > 1 else ''}")
    idle_mib = max(IDLE_MEMORY_MIB, IDLE_MEMORY_SHARE * (device.memory_mib or 0))
    if memory_used_mib and memory_used_mib > idle_mib:
        evidence.append(f"{memory_used_mib:,.0f} MiB in use")
    # Utilization trails by up to a second, so it can still show the launch before. No processes settles that.
    if utilization_pct and utilization_pct > IDLE_UTILIZATION_PCT and (evidence or processes is None):
        evidence.append(f"{utilization_pct:.0f}% utilization")
    return ", ".join(evidence) or None
