"""Name a new run, and describe the software and the nodes that it runs on."""

from __future__ import annotations

import json
import platform
import secrets
import subprocess
import time
from contextlib import suppress

from orchestrator import __version__
from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.peaks import load_peaks
from orchestrator.hardware.discovery import LAUNCH_VARIABLES
from orchestrator.paths import PACKAGE, Workspace
from orchestrator.programs import captured
from orchestrator.schema.plan import NodeRecord, Provenance


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def describe(
    cluster: Cluster, weights: dict[str, str], folders: dict[str, dict[str, str]], workspace: Workspace
) -> Provenance:
    """Return a new run's env.json."""
    return Provenance(
        orch_version=__version__,
        orch_commit=orch_commit(),
        python=platform.python_version(),
        nodes=tuple(
            NodeRecord(
                name=name,
                machine=launcher.machine,
                engine=launcher.capabilities.engine,
                folders=folders.get(name, {}),
            )
            for name, launcher in cluster.launchers.items()
        ),
        absent_nodes=dict(cluster.absent),
        weights=weights,
        launch_variables=LAUNCH_VARIABLES.get(cluster.target.arch, {}),
        peaks=load_peaks(
            (device for each in cluster.machines.values() for device in each.devices), workspace
        ),
    )


def orch_commit() -> str | None:
    """Return the commit of orch itself, never that of a repository around the working directory."""
    if (PACKAGE.parent / ".git").exists() and (PACKAGE.parent / "pyproject.toml").exists():
        describe = ["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        with suppress(OSError, subprocess.TimeoutExpired):
            if commit := captured(["git", "-C", str(PACKAGE.parent), *describe], timeout=10).stdout.strip():
                return commit
    for origin in PACKAGE.parent.glob("orch_bench-*.dist-info/direct_url.json"):
        return json.loads(origin.read_text()).get("vcs_info", {}).get("commit_id")
    return None
