"""Start launches as plain processes, for the `venv` and `host` runtimes. Nothing isolates them from the node."""

from __future__ import annotations

import os
import site
from collections.abc import Sequence
from pathlib import Path

from orchestrator.backends.runtimes.base import Runtime, StagedLaunch
from orchestrator.errors import NotReadyError
from orchestrator.files import folder_sha256
from orchestrator.hardware.discovery import VENDORS
from orchestrator.harness.redaction import is_secret
from orchestrator.paths import PACKAGE
from orchestrator.schema.environment import Environment
from orchestrator.terminal import Progress

_VISIBILITY_VARIABLES = sorted({name for vendor in VENDORS.values() for name in vendor.VARIABLES})
_TORCHRUN_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class BareRuntime(Runtime):
    mounts_folders = False

    def transfer(self, environments: Sequence[Environment], progress: Progress) -> None:
        """Send the code. Python and the harness must be in the same places there, since they can't be moved."""
        from orchestrator.backends.nodes.remote import RemoteNode

        node, remedy = self.node, "Without a shared file system, use --runtime docker, podman or apptainer."
        assert isinstance(node, RemoteNode)
        for python in {environment.python for environment in environments}:
            if not node.exists(python):
                raise NotReadyError(f"{node.name} has no {python}.", remedy)
        if node.folder_sha256(harness := PACKAGE / "harness") != folder_sha256(harness):
            raise NotReadyError(f"{node.name} lacks {harness}, or has other files there.", remedy)
        for environment in environments:
            node.place(Path(environment.workdir))

    def start_command(self, launch: StagedLaunch) -> list[str]:
        """Return the command, with the caller's variables (a cluster's modules) less those that would mislead."""
        secret = [name for name, value in os.environ.items() if is_secret(name, value)]
        unset = [f"--unset={name}" for name in (*_VISIBILITY_VARIABLES, *_TORCHRUN_VARIABLES, *secret)]
        # HOME moves to scratch, and would take the packages of `pip install --user` out of sight.
        variables = {"PYTHONUSERBASE": site.getuserbase(), **launch.env, **launch.passthrough.process_env}
        assigned = [f"{name}={value}" for name, value in variables.items()]
        # `env` would take an interpreter whose path holds a `=` for a variable. `nice -n0` merely ends them.
        end = ["nice", "-n0"] if "=" in launch.command[0] else []
        return ["env", *unset, *assigned, *end, *launch.command]
