"""Describe the CPU, memory, operating system and scheduler, within this process's limits."""

from __future__ import annotations

import math
import os
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.hardware import sysfs
from orchestrator.hardware.vendor import MIB, known

_JOB_VARIABLES = {"slurm": "SLURM_JOB_ID", "pbs": "PBS_JOBID", "lsf": "LSB_JOBID", "flux": "FLUX_JOB_ID"}
_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64"}


def image_platform() -> str:
    return f"linux/{_PLATFORMS.get(platform.machine(), platform.machine())}"


def operating_system() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return platform.platform(terse=True)


def cpu_name() -> str:
    described = sysfs.text(Path("/proc/cpuinfo")) or ""
    if named := re.search(r"(?m)^model name\s*: (.+)", described):
        return " ".join(named[1].split())
    # Arm kernels give only the numbers of the maker and the design.
    numbers = re.findall(r"(?m)^CPU (?:implementer|part)\s*: (\S+)", described)[:2]
    return " ".join([platform.machine(), *numbers])


def cores() -> list[tuple[int, ...]]:
    """Return the cores that orch may use, each as a tuple of its hardware threads.

    Under a CPU quota, only as many as the quota allows: more threads would be throttled.
    """
    affinity = getattr(os, "sched_getaffinity", None)  # macOS has none
    allowed = set(affinity(0) if affinity else range(os.cpu_count() or 1))
    found = sorted({_core_of(cpu, allowed) for cpu in allowed})
    quota = min(_cpu_quotas(), default=math.inf)
    return [core[:1] for core in found[: math.ceil(quota)]] if quota <= len(found) else found


def memory_mib() -> int | None:
    """Return the installed memory, or the container's or job's limit if that is lower."""
    sizes = [
        limit
        for folder in _cgroups("memory")
        if (limit := sysfs.number(folder / "memory.max", folder / "memory.limit_in_bytes"))
    ]
    return min(filter(None, [*(int(size) // MIB for size in sizes), installed_memory_mib()]), default=None)


def installed_memory_mib() -> int | None:
    if "SC_PHYS_PAGES" not in os.sysconf_names:
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB


def dmi(name: str) -> str | None:
    """Return what the firmware says of the machine under a name such as `bios_version`."""
    return known(sysfs.text(sysfs.path(f"/sys/class/dmi/id/{name}")))


def job(environ: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Return the name of the scheduler that started this process, and the job's id."""
    for scheduler, variable in _JOB_VARIABLES.items():
        if environ.get(variable):
            return scheduler, environ[variable]
    return ("kubernetes" if "KUBERNETES_SERVICE_HOST" in environ else None), None


def _core_of(cpu: int, allowed: set[int]) -> tuple[int, ...]:
    listed = sysfs.text(sysfs.path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
    return tuple(sorted({cpu, *sysfs.ranges(listed)} & allowed))


def _cpu_quotas() -> Iterator[float]:
    for folder in _cgroups("cpu"):
        words = (sysfs.text(folder / "cpu.max") or "").split()
        words = words or [sysfs.text(folder / f"cpu.cfs_{name}_us") or "" for name in ("quota", "period")]
        if len(words) == 2 and all(word.isdigit() for word in words):
            yield int(words[0]) / int(words[1])


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup (v1 or v2) and its ancestors, whose limits all apply."""
    for line in (sysfs.text(sysfs.path("/proc/self/cgroup")) or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = sysfs.path(f"/sys/fs/cgroup/{controller if controllers else ''}")
            own = Path(group.lstrip("/"))
            yield from (mount / each for each in (own, *own.parents))


def shared_memory_mib() -> int | None:
    """Return the size of /dev/shm, or None if there is none."""
    try:
        disk = os.statvfs("/dev/shm")
    except OSError:
        return None
    return disk.f_blocks * disk.f_frsize >> 20
