"""Start launches in Apptainer, which by default shares the caller's home, variables and network with them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.backends.commands import check_output
from orchestrator.backends.nodes.node import Node
from orchestrator.backends.runtimes.base import Mount, Runtime, StagedLaunch
from orchestrator.backends.runtimes.docker import REMEDY, mount_option
from orchestrator.schema.environment import Environment
from orchestrator.terminal import Progress

# These get past --cleanenv, and would add variables and folders that the run doesn't record.
_LEAKING_VARIABLE = re.compile(
    r"(APPTAINER|SINGULARITY)(ENV_.*|_BIND|_BINDPATH|_MOUNT|_OVERLAY|_OVERLAYIMAGE)"
)


class ApptainerRuntime(Runtime):
    gives_tmp = True

    def __init__(self, node: Node, name: str) -> None:
        super().__init__(node, name)
        self.version = f"Apptainer {check_output(node, ['apptainer', '--version'], REMEDY).split()[-1]}"
        self._cache, self._scratch = node.workspace.cache / "apptainer", node.workspace.cache / "scratch"

    def transfer(self, environments: Sequence[Environment], progress: Progress) -> None:
        for path in (Path(path) for each in environments for path in (each.reference, *each.mounts)):
            progress.status(f"Sending {path.name} to {self.node.name}")
            self.node.place(path)

    def start_command(self, launch: StagedLaunch) -> list[str]:
        # --contain would cap /dev/shm at the site's session size, 64 MiB by default, and hide the devices.
        options = ["--cleanenv", "--no-eval", "--pid", "--ipc", "--no-mount=home,cwd,tmp,hostfs,bind-paths"]
        options += ["--scratch=/tmp", f"--workdir={self._scratch / launch.scratch_name}"]
        # With any other name, torchrun hangs looking itself up in a container that has no network.
        options += [] if launch.fabric else ["--net", "--network=none", "--hostname=localhost"]
        options += ["--no-privs"] if self.node.user[0] == 0 else []
        shared = ("/etc/hosts", *launch.passthrough.read_only_paths)
        options += [
            f"--mount={mount_option(mount)}" for mount in (*launch.mounts, *(Mount(p, p) for p in shared))
        ]
        options += [*launch.passthrough.apptainer_flags, f"--pwd={launch.environment.workdir}"]
        # Apptainer's --env splits values at commas and refuses HOME, so the variables are set inside.
        variables = [
            f"{name}={value}" for name, value in (launch.env | launch.passthrough.process_env).items()
        ]
        outside = [f"--unset={name}" for name in os.environ if _LEAKING_VARIABLE.fullmatch(name)]
        inside = ["env", *variables]
        # An image that orch didn't build may have no `env`, so its supervisor sets HOME.
        if launch.environment.image_digest:
            outside, inside = [*outside, *(f"APPTAINERENV_{variable}" for variable in variables)], []
        apptainer = ["env", *outside, f"APPTAINER_CACHEDIR={self._cache}", "apptainer", "--quiet", "exec"]
        image = launch.environment.reference  # a SIF file, or an address such as docker://
        image = self.node.place(Path(image)) if Path(image).is_absolute() else image
        return [*apptainer, *options, image, *inside, *launch.command]

    def remove_command(self, launch: StagedLaunch) -> list[str]:
        return ["rm", "-rf", "--", str(self._scratch / launch.scratch_name)]
