"""Say who made a container or a scratch folder, and whether that orch is still alive."""

from __future__ import annotations

import os
import secrets
import socket
from functools import cache
from pathlib import Path

from orchestrator.paths import Workspace

OWNER_LABEL = "orch.owner"


@cache
def this_owner() -> str:
    """Return a name for this process that, unlike a pid, holds across hosts, reboots and namespaces."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    namespace = Path("/proc/self/ns/pid").stat().st_ino
    return (
        f"{socket.gethostname()}/{boot}/{namespace}/{os.getuid()}/{os.getpid()}/{_start_ticks(os.getpid())}"
    )


def is_dead(owner: str) -> bool:
    """Return whether an owner has certainly ended. Wherever that can't be known, it is taken to be alive."""
    ours, theirs = this_owner().split("/"), owner.split("/")
    if len(theirs) != len(ours) or theirs[0] != ours[0] or not theirs[4].isdigit():
        return False
    if theirs[1] != ours[1]:
        return True
    # Another user's processes may be hidden from this one.
    visible = theirs[2] == ours[2] and ours[3] in (theirs[3], "0")
    return visible and _start_ticks(int(theirs[4])) != theirs[5]


def new_scratch_path(workspace: Workspace) -> Path:
    """Return a path named for its owner, so that `orch clean` can tell an abandoned folder from one in use."""
    return workspace.cache / "scratch" / f"{this_owner().replace('/', '+')}@{secrets.token_hex(4)}"


def abandoned_scratch(workspace: Workspace) -> list[Path]:
    """Return the scratch folders whose owners have ended."""
    folders = sorted((workspace.cache / "scratch").glob("*@*"))
    return [folder for folder in folders if is_dead(folder.name.partition("@")[0].replace("+", "/"))]


def _start_ticks(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]
