"""Who made a container or a scratch folder, and whether that orch is still alive."""

from __future__ import annotations

import os
import socket
from functools import cache
from pathlib import Path

OWNER_LABEL = "orch.owner"


@cache
def this_owner() -> str:
    """A pid alone is reused, and means nothing on another host, after a reboot or in another namespace."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    namespace = Path("/proc/self/ns/pid").stat().st_ino
    return (
        f"{socket.gethostname()}/{boot}/{namespace}/{os.getuid()}/{os.getpid()}/{_start_ticks(os.getpid())}"
    )


def is_dead(owner: str) -> bool:
    """False wherever it can't be known: orch removes only what is certainly abandoned."""
    ours, theirs = this_owner().split("/"), owner.split("/")
    if len(theirs) != len(ours) or theirs[0] != ours[0] or not theirs[4].isdigit():
        return False
    if theirs[1] != ours[1]:
        return True
    # Another user's processes may be hidden from this one.
    visible = theirs[2] == ours[2] and ours[3] in (theirs[3], "0")
    return visible and _start_ticks(int(theirs[4])) != theirs[5]


def _start_ticks(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]
