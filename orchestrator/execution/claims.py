"""Keeps two runs from sharing a device unnoticed.

A claim is a socket in Linux's abstract namespace. It is seen by every user and every `--base`, leaves no file,
and ends with the process, however that dies.
"""

from __future__ import annotations

import errno
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.execution.site import Site
from orchestrator.files import value_sha256
from orchestrator.results.plan import Plan

_RUN = "orch/run/"


@contextmanager
def claim_devices(site: Site, run_id: str) -> Iterator[None]:
    """Wait for accelerators that another run has. CPUs are shared, and both runs' results say so."""
    devices = [
        (s.node.name, device) for s in site.stations for device in s.machine.devices if device.arch != "cpu"
    ]
    with ExitStack() as held:
        # Claiming in one order everywhere keeps two runs from waiting for each other.
        for node, device in sorted(devices, key=lambda pair: (pair[0], pair[1].id)):
            name = f"orch/device/{value_sha256([node, device.id])[:32]}"
            if not (claim := _bind(name)):
                site.progress.say(
                    f"Another orch run is using device {device.index} of {node}. Waiting for it to end; "
                    "to use other devices instead, press Ctrl-C and give --devices."
                )
            while not claim:
                time.sleep(0.5)
                claim = _bind(name)
            held.enter_context(claim)
        if not devices and (presence := _bind(_RUN + run_id)):
            held.enter_context(presence)
        yield


def other_cpu_runs(plan: Plan) -> set[str]:
    if plan.target.arch != "cpu":
        return set()
    with suppress(OSError):
        sockets = Path("/proc/net/unix").read_text(errors="replace")
        return set(re.findall(rf"@{_RUN}([\w-]+)$", sockets, re.MULTILINE)) - {plan.run_id}
    return set()


def _bind(name: str) -> socket.socket | None:
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0{name}")
    except OSError as error:
        claim.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return claim
