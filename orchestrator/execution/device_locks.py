"""Keep two runs off one accelerator, and let runs that share a CPU notice each other."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from orchestrator.backends.base import Launcher
from orchestrator.backends.cluster import Cluster
from orchestrator.errors import NotReadyError
from orchestrator.hardware.locks import bind
from orchestrator.terminal import Progress

_RUN = "orch/run/"


@contextmanager
def lock_devices(cluster: Cluster, run_id: str, progress: Progress) -> Iterator[None]:
    """Wait for the cluster's accelerators and lock them, or on a CPU announce the run."""
    if cluster.target.arch == "cpu":
        with (_on_this_cpu(cluster) and bind(_RUN + run_id)) or nullcontext():
            yield
        return
    # Locking in one order everywhere keeps two runs from waiting for each other.
    for name, launcher in sorted(cluster.working.items(), key=lambda item: item[1].machine.hostname):
        try:
            _lock_all(launcher, run_id, progress)
        except NotReadyError as error:
            cluster.give_up(name, str(error), progress)
    yield


def other_cpu_runs(cluster: Cluster, run_id: str) -> set[str]:
    """Return the ids of the other runs that are using this machine's CPU."""
    if not _on_this_cpu(cluster):
        return set()
    with suppress(OSError):
        sockets = Path("/proc/net/unix").read_text(errors="replace")
        return set(re.findall(rf"@{_RUN}([\w-]+)$", sockets, re.MULTILINE)) - {run_id}
    return set()


def _on_this_cpu(cluster: Cluster) -> bool:
    return cluster.target.arch == "cpu" and socket.gethostname() in (
        m.hostname for m in cluster.machines.values()
    )


def _lock_all(launcher: Launcher, run_id: str, progress: Progress) -> None:
    for device in sorted(launcher.machine.devices, key=lambda device: device.id):
        if not launcher.lock(device, run_id):
            progress.say(
                f"Another orch run is using device {device.index} of {launcher.name}. Waiting for it to "
                "end; to use other devices instead, press Ctrl-C and give --devices."
            )
            while not launcher.lock(device, run_id):
                time.sleep(0.5)
