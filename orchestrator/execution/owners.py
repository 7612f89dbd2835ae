"""Who made a container or a scratch folder, and which of them were left by an orch that died."""

from __future__ import annotations

import os
import secrets
import socket
from functools import cache
from pathlib import Path

from orchestrator.nodes.commands import ask
from orchestrator.nodes.node import Node
from orchestrator.places import Base
from orchestrator.runtimes.container import REMEDY, ContainerRuntime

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


def remove_orphans(node: Node, runtime: ContainerRuntime, *, dry_run: bool = False) -> list[str]:
    """Those of a dead orch, and this one's own, so call it only between trials. Gives their names."""
    label = f'index .Labels "{OWNER_LABEL}"' if runtime.program == "podman" else f'.Label "{OWNER_LABEL}"'
    listing = [runtime.program, "ps", "--all", f"--filter=label={OWNER_LABEL}", "--format"]
    rows = [
        line.split() for line in ask(node, [*listing, "{{.Names}} {{" + label + "}}"], REMEDY).splitlines()
    ]
    orphans = [row[0] for row in rows if len(row) == 2 and (row[1] == this_owner() or is_dead(row[1]))]
    if orphans and not dry_run:
        with node.spawn(runtime.removal(orphans)) as removal:  # it fails if another orch got there first
            removal.communicate()
    return orphans


def new_scratch_path(base: Base) -> Path:
    """Named for its owner, so that `orch clean` can tell an abandoned folder from one in use."""
    return base.cache / "scratch" / f"{this_owner().replace('/', '+')}@{secrets.token_hex(4)}"


def abandoned_scratch(base: Base) -> list[Path]:
    folders = sorted((base.cache / "scratch").glob("*@*"))
    return [folder for folder in folders if is_dead(folder.name.partition("@")[0].replace("+", "/"))]


def _start_ticks(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]
