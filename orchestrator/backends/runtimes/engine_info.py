"""Parse what `docker info` and `podman info` say into one form for both engines."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

INFO_ARGUMENTS = ("info", "--format", "{{json .}}")
_SYSTEM_CONTAINERD = "/run/containerd/containerd.sock"


@dataclass(frozen=True, kw_only=True)
class EngineInfo:
    is_podman: bool = False
    """Whether the engine is Podman, which is often installed under the name `docker`."""
    version: str = ""
    rootless: bool = False
    has_cdi: bool = False
    has_cpusets: bool = False
    has_memory_limits: bool = False
    has_selinux: bool = False
    oci_runtimes: tuple[str, ...] = ()
    storage_driver: str | None = None
    storage_root: str | None = None
    stores_in_containerd: bool = False
    """The system's containerd holds the images, as by default since Docker 29, outside Docker's data-root."""

    @classmethod
    def parse(cls, info: dict[str, Any]) -> EngineInfo:
        if host := info.get("host"):
            controllers, store = host.get("cgroupControllers") or (), info.get("store", {})
            return cls(
                is_podman=True,
                version=f"Podman {info.get('version', {}).get('Version')}",
                rootless=host["security"]["rootless"],
                has_cdi=True,
                has_cpusets="cpuset" in controllers,
                has_memory_limits="memory" in controllers,
                has_selinux=host["security"].get("selinuxEnabled", False),
                oci_runtimes=(host.get("ociRuntime", {}).get("name"),),
                storage_driver=store.get("graphDriverName"),
                storage_root=store.get("graphRoot"),
            )
        security = info.get("SecurityOptions") or ()
        snapshots = ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ())
        containerd = (info.get("Containerd") or {}).get("Address")
        return cls(
            version=f"Docker {info.get('ServerVersion')}",
            rootless="name=rootless" in security,
            has_cdi=bool(info.get("CDISpecDirs")),
            has_cpusets=info.get("CPUSet", False),
            has_memory_limits=info.get("MemoryLimit", False),
            has_selinux="name=selinux" in security,
            oci_runtimes=tuple(info.get("Runtimes") or ()),
            storage_driver=info.get("Driver"),
            storage_root=info.get("DockerRootDir"),
            stores_in_containerd=snapshots and containerd == _SYSTEM_CONTAINERD,
        )


def json_line(output: str) -> dict[str, Any] | None:
    """Return the JSON object in an engine's output, which may have warnings around it."""
    for start in re.finditer(r"^\{", output, re.MULTILINE):
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(output, start.start())[0]
    return None
