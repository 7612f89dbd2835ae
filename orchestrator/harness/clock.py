"""Define the meter's clock for plain Python. torch and JAX have subclasses that follow a device's queue."""

from __future__ import annotations

import re
import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from orchestrator.harness.facts import Facts

MIB = 2**20

Reading = Callable[[], tuple[float, list[float]]]
"""A function that waits for a mark, and returns its time in seconds from any origin and each column's sum."""


class Clock:
    """A clock for synchronous work, which is done by the time its call returns."""

    lag = 0
    """How many marks stay unread, so that the device has work queued while the host waits for one."""

    def mark(self, columns: Sequence[Sequence[Any]], outputs: Any) -> Reading:
        """Mark the end of the work issued so far, without waiting for it. The first column is the units."""
        reading = time.perf_counter(), [sum(map(float, column)) for column in columns]
        return lambda: reading

    def facts(self) -> Facts:
        """Return the devices, library versions and peak memory of this process."""
        return {"peak_memory_mib": _peak_resident_mib(), "versions": {"python": sys.version.split()[0]}}

    def close(self) -> None:
        """Release what the clock holds."""


def _peak_resident_mib() -> float:
    # getrusage's peak survives exec, so it may be that of the process which started this one.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes())):
        return int(peak[1]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (MIB if sys.platform == "darwin" else 1024)
