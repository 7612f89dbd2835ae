"""Start launches in Docker or Podman, through the command line that they share."""

from __future__ import annotations

import csv
import io
import json
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial

from orchestrator.backends.commands import check_output
from orchestrator.backends.nodes.node import Node
from orchestrator.backends.runtimes import engine_checks
from orchestrator.backends.runtimes.base import Mount, Runtime, StagedLaunch
from orchestrator.backends.runtimes.engine_info import INFO_ARGUMENTS, EngineInfo, json_line
from orchestrator.errors import NotReadyError
from orchestrator.hardware.machine import Passthrough
from orchestrator.owner import OWNER_LABEL, is_dead, this_owner
from orchestrator.schema.environment import Environment
from orchestrator.terminal import Progress, count

REMEDY = "`orch doctor` says what the engine needs."


class DockerRuntime(Runtime):
    own_cgroup = True

    def __init__(self, node: Node, name: str) -> None:
        super().__init__(node, name)
        self._info = _engine_info(node, name)
        self._program = "podman" if self._info.is_podman else "docker"
        self.version, self.limits_memory = self._info.version, self._info.has_memory_limits

    def transfer(self, environments: Sequence[Environment], progress: Progress) -> None:
        from orchestrator.backends.nodes.remote import RemoteNode

        node, missing = self.node, []
        assert isinstance(node, RemoteNode)
        for environment in environments:
            layers = self._layers(environment.reference)
            if layers is None:
                missing.append(environment.reference)
            elif layers != list(environment.layers):
                raise NotReadyError(
                    f"{node.name} differs in image: its {environment.reference} is another build than the one here.",
                    f"Run `{self._program} rmi` on it there, and orch will send this one.",
                )
        if not missing:
            return
        progress.say(f"Sending {count(len(missing), 'image')} to {node.name}")
        # In one archive, the layers that they share go once.
        several = ["--multi-image-archive"] if self.name == "podman" else []
        with subprocess.Popen([self.name, "save", *several, *missing], stdout=subprocess.PIPE) as saving:
            assert saving.stdout
            copy = partial(shutil.copyfileobj, saving.stdout)
            node.feed([self._program, "load", "--quiet"], copy, "The images")

    def start_command(self, launch: StagedLaunch) -> list[str]:
        options = ["--name", launch.name, "--interactive", "--pull=never", "--log-driver=none"]
        options += ["--no-healthcheck"] if launch.environment.image_digest else []  # it would run meanwhile
        # Podman's init is a package that many sites lack. There the supervisor, which reaps too, is the first process.
        options += ["--init"] if not self._info.is_podman else []
        options += ["--http-proxy=false"] if self._info.is_podman else []  # or it copies the user's in
        # With any other name, torchrun hangs looking itself up in a container that has no network.
        options += ["--network=host"] if launch.fabric else ["--network=none", "--hostname=localhost"]
        options += [f"--shm-size={launch.shm_mib}m", "--security-opt=no-new-privileges"]
        if launch.fabric and launch.fabric.rdma_files:
            options += [f"--device={source}:{target}" for source, target in launch.fabric.rdma_files]
            options.append(f"--ulimit=memlock={launch.fabric.memlock_bytes}")
        if self.node.is_remote:  # orch may be unable to come back: a cancelled job can start no further step
            options.append("--rm")
        if self._info.has_selinux:  # the alternative is to relabel the user's folders
            options.append("--security-opt=label=disable")
        if launch.cpus and self._info.has_cpusets:
            options.append(f"--cpuset-cpus={','.join(map(str, launch.cpus))}")
        if launch.memory_limit_mib and self._info.has_memory_limits:
            options += [f"--memory={launch.memory_limit_mib}m", f"--memory-swap={launch.memory_limit_mib}m"]
        mounts = (*launch.mounts, *(Mount(path, path) for path in launch.passthrough.read_only_paths))
        options += [f"--mount={mount_option(mount)}" for mount in mounts]
        options += [f"--label={name}={value}" for name, value in launch.labels.items()]
        variables = launch.env | launch.passthrough.container_env
        options += [f"--env={name}={value}" for name, value in variables.items()]
        options += [*self._identity(launch.passthrough), *self._devices(launch.passthrough)]
        interpreter, *arguments = launch.command
        options += ["--entrypoint", interpreter]
        return [self._program, "run", *options, launch.environment.reference, *arguments]

    def state_command(self, launch: StagedLaunch) -> list[str]:
        return [self._program, "container", "inspect", "--format", "{{json .State}}", launch.name]

    def remove_command(self, launch: StagedLaunch) -> list[str]:
        return self._removal([launch.name])

    def remove_orphans(self, *, dry_run: bool = False) -> list[str]:
        label = f'index .Labels "{OWNER_LABEL}"' if self._info.is_podman else f'.Label "{OWNER_LABEL}"'
        listing = [self._program, "ps", "--all", f"--filter=label={OWNER_LABEL}", "--format"]
        output = check_output(self.node, [*listing, "{{.Names}} {{" + label + "}}"], REMEDY)
        rows = map(str.split, output.splitlines())
        orphans = [row[0] for row in rows if len(row) == 2 and (row[1] == this_owner() or is_dead(row[1]))]
        if orphans and not dry_run:
            with self.node.spawn(self._removal(orphans)) as removal:  # it fails if another orch was first
                removal.communicate()
        return orphans

    def _layers(self, reference: str) -> list[str] | None:
        """Return an image's layers on the node. Its id differs between Docker's two stores, but these don't."""
        question = [self._program, "image", "inspect", "--format", "{{json .RootFS.Layers}}", reference]
        with self.node.spawn(question) as asking:
            output = asking.communicate()[0].decode(errors="replace")
        return None if asking.returncode else json.JSONDecoder().raw_decode(output, output.index('["'))[0]

    def _removal(self, names: list[str]) -> list[str]:
        at_once = ["--time=0"] if self._info.is_podman else []
        return [self._program, "rm", "--force", "--volumes", *at_once, *names]

    def _identity(self, passthrough: Passthrough) -> list[str]:
        """Return the options by which a container's files come out as the caller's."""
        if self._info.rootless:  # the container's root is the caller
            keeps_groups = self._info.is_podman and passthrough.group_ids
            return ["--user=0:0", *(["--group-add=keep-groups"] if keeps_groups else [])]
        groups = [f"--group-add={group}" for group in passthrough.group_ids]
        return [f"--user={self.node.user[0]}:{self.node.user[1]}", "--userns=host", *groups]

    def _devices(self, passthrough: Passthrough) -> list[str]:
        options = [f"--device={source}:{target}" for source, target in passthrough.device_files.items()]
        options += [f"--cap-add={capability}" for capability in passthrough.capabilities]
        if passthrough.oci_runtime:
            options.append(f"--runtime={passthrough.oci_runtime}")
        if passthrough.cdi_names and self._info.has_cdi:
            options += [f"--device={name}" for name in passthrough.cdi_names]
        elif passthrough.nvidia_ids and self._info.is_podman:
            raise NotReadyError(
                "Podman has no CDI specification for these GPUs, and would start without them.",
                "Have an administrator run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.",
            )
        elif passthrough.nvidia_ids:
            options.append(f"--gpus={_fields('driver=nvidia', 'device=' + ','.join(passthrough.nvidia_ids))}")
        return options


def _engine_info(node: Node, program: str) -> EngineInfo:
    """Return what a node's engine says about itself. This machine's has usually been asked already."""
    if not node.is_remote and (known := engine_checks.local_engine(program).info):
        return known
    info = json_line(output := check_output(node, [program, *INFO_ARGUMENTS], REMEDY))
    if info is None or info.get("ServerErrors"):
        raise NotReadyError(f"{program} on {node.name} is not answering: {output.strip()[:300]}", REMEDY)
    return EngineInfo.parse(info)


def mount_option(mount: Mount) -> str:
    """Return the value of `--mount` for a bind mount, as Docker, Podman and Apptainer read it."""
    access = [] if mount.writable else ["readonly"]
    return _fields("type=bind", f"source={mount.source}", f"target={mount.target}", *access)


def _fields(*fields: str) -> str:
    """Join fields as a CSV record, as the engines read them, so that a path may hold commas and quotes."""
    record = io.StringIO()
    csv.writer(record).writerow(fields)
    return record.getvalue().removesuffix("\r\n")
