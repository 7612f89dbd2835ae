"""Present the CPU as one device, or split it into several."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from orchestrator.hardware import affinity, host, sysfs
from orchestrator.hardware.machine import MICROSCALED, Device, Passthrough
from orchestrator.hardware.vendor import Discovery, Probe, Reading

KIND = "CPU"
VARIABLES: tuple[str, ...] = ()
DRIVERS: tuple[str, ...] = ()


def card_addresses() -> list[str]:
    return []


def device_file(address: str) -> str | None:
    return None


def discover(count: int = 1) -> Discovery:
    """Return the CPU as `count` devices, each with an equal share of the cores and the memory."""
    whole_mib = host.memory_mib()
    memory_mib, lacks = whole_mib and whole_mib // count, ("accelerator", "tf32", *MICROSCALED)
    share = partial(Device, arch="cpu", name=host.cpu_name(), memory_mib=memory_mib, lacks=lacks)
    shares = enumerate(affinity.split(host.cores(), count))
    return Discovery([share(index=index, id=f"cpu{index}", cpus=cpus) for index, cpus in shares])


def visible(devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    return list(devices)


def passthrough(devices: Sequence[Device]) -> Passthrough:
    return Passthrough(
        container_env={"NVIDIA_VISIBLE_DEVICES": "void"},  # CUDA base images ask for every GPU otherwise
        process_env={"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""},
    )


def probe(devices: Sequence[Device]) -> Probe:
    load = Load()

    def read(thorough: bool) -> dict[str, Reading]:
        load.advance()
        return {device.id: {"utilization_pct": load.percent(device.cpus)} for device in devices}

    return read


def memory_used_mib() -> float | None:
    kib = sysfs.table(Path("/proc/meminfo"))
    return (kib["MemTotal"] - kib["MemAvailable"]) // 1024 if "MemAvailable" in kib else None


class Load:
    """The CPUs' utilization between the last two calls of `advance`."""

    def __init__(self) -> None:
        self._earlier = self._later = _ticks()

    def advance(self) -> None:
        self._earlier, self._later = self._later, _ticks()

    def percent(self, cpus: Sequence[int] | None = None) -> float | None:
        known = self._earlier.keys() & self._later.keys()
        counted = known if cpus is None else known & set(cpus)
        idle, total = (sum(self._later[c][i] - self._earlier[c][i] for c in counted) for i in (0, 1))
        return round(100 * (1 - idle / total), 1) if total > 0 else None


def _ticks() -> dict[int, tuple[int, int]]:
    """Return each CPU's idle ticks and total ticks, from /proc/stat."""
    ticks = {}
    for cpu, columns in re.findall(r"(?m)^cpu(\d+) (.+)", sysfs.text(Path("/proc/stat")) or ""):
        spent = [int(column) for column in columns.split()[:8]]  # later columns repeat time in guests
        ticks[int(cpu)] = (sum(spent[3:5]), sum(spent))
    return ticks
