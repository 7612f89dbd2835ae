"""Put a launch's files on its node, and work out its mounts, environment variables and limits."""

from __future__ import annotations

import json
import secrets
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.backends.base import GRACE_SECONDS, LaunchSpec
from orchestrator.backends.runtimes.base import Mount, Runtime, StagedLaunch
from orchestrator.catalog.command import expand, placeholder_values
from orchestrator.hardware.discovery import LAUNCH_VARIABLES
from orchestrator.hardware.machine import Machine
from orchestrator.harness.job import Job
from orchestrator.harness.supervisor_protocol import SupervisorSettings
from orchestrator.owner import OWNER_LABEL, new_scratch_path, this_owner
from orchestrator.results.layout import JOB, LOG, STDERR, STDOUT
from orchestrator.schema.base import FORMAT
from orchestrator.schema.environment import Environment

MAX_LOADER_WORKERS = 16
_INSIDE = "/orch"


class _Files(NamedTuple):
    """A launch's job, and its folders as the launch sees them."""

    job: Job
    inputs: dict[str, str]
    results: str
    workdir: str
    scratch: str
    scratch_name: str
    site_scratch: list[str]
    mounts: tuple[Mount, ...]
    own_folders: tuple[str, ...]


def stage(spec: LaunchSpec, runtime: Runtime, machine: Machine) -> StagedLaunch:
    """Put a launch's files on its node, and describe the launch to the runtime."""
    name = f"orch-{spec.job.benchmark}-{secrets.token_hex(5)}"
    shares = tuple(sorted({cpu for device in spec.devices for cpu in device.cpus}))
    cpus = machine.cpus if spec.all_cores or not shares else shares
    files = _place_files(spec, runtime, machine, name, len(cpus))
    values = placeholder_values(files.job, files.results)
    passthrough = runtime.node.passthrough(spec.devices)
    ours = _orch_variables(files, name)
    env, later = _split_for_supervisor(
        _default_variables(files, machine) | spec.environment.env | spec.env | ours, spec.environment
    )
    reserved = {*ours, *passthrough.process_env, *passthrough.container_env}
    settings = SupervisorSettings(
        workdir=str(Path(files.workdir, *expand([spec.workdir] if spec.workdir else [], values))),
        scratch=files.scratch,
        site_scratch=files.site_scratch,
        log=f"{files.results}/{LOG}",
        streams=[f"{files.results}/{stream}" for stream in (STDOUT, STDERR) if spec.is_tool],
        env=later,
        secret_files={},
        cpus=list(cpus),
        startup_seconds=spec.limits.startup_seconds,
        stall_seconds=spec.limits.stall_seconds,
        total_seconds=spec.limits.total_seconds,
        grace_seconds=GRACE_SECONDS,
        public=None if runtime.mounts_folders else [*env, *reserved],
    )
    memory_mib = (machine.memory_mib or 0) * len(spec.devices) // len(machine.devices)
    return StagedLaunch(
        name=name,
        environment=spec.environment,
        settings=settings,
        program=tuple(expand(spec.resolved_command, values)),
        env=env,
        secrets={name: value for name, value in spec.secrets.items() if name not in reserved},
        scratch_name=files.scratch_name,
        mounts=files.mounts,
        own_folders=files.own_folders,
        passthrough=passthrough,
        cpus=cpus,
        # Loader workers and NCCL pass data through /dev/shm. It is a ceiling, and costs nothing until used.
        shm_mib=spec.shm_mib or max(1024, memory_mib // 2),
        # Docker's containers are outside a Slurm job's control group, so its limit is put on them again.
        memory_limit_mib=spec.memory_limit_mib or (memory_mib if machine.scheduler == "slurm" else None),
        fabric=runtime.node.fabric if spec.network else None,
        labels={
            OWNER_LABEL: this_owner(),
            "orch.run": spec.job.run_id,
            "orch.benchmark": spec.job.benchmark,
            "orch.launch": spec.job.launch,
            "orch.job": machine.job_id or "",
        },
    )


def _place_files(spec: LaunchSpec, runtime: Runtime, machine: Machine, name: str, cores: int) -> _Files:
    """Send the node a launch's code, inputs and job, and make the launch's own folders there."""
    node, environment = runtime.node, spec.environment
    mounts = [Mount(node.place(Path(source)), target) for source, target in environment.mounts.items()]

    def mount(source: str, target: str, *, writable: bool = False) -> str:
        if not runtime.mounts_folders:
            return source
        mounts.append(Mount(source, target, writable))
        return target

    inputs = {
        key: mount(node.place(path), f"{_INSIDE}/{key}" if path.is_dir() else f"{_INSIDE}/{key}/{path.name}")
        for key, path in spec.inputs.items()
    }
    new = {key: f"{each.path}/{name}-{key}" for key, each in spec.folders.items() if each.scratch}
    folders = {
        key: mount(new.get(key, each.path), f"{_INSIDE}/folders/{key}", writable=each.scratch)
        for key, each in spec.folders.items()
    }
    job = _write_job(spec, machine, cores, inputs, folders)
    results = mount(node.open_results(spec.folder), f"{_INSIDE}/results", writable=True)
    scratch_there = new_scratch_path(node.workspace)
    own_folders = list(new.values())
    if environment.image_digest and not runtime.gives_tmp:  # someone else's image may have none
        own_folders.append(str(scratch_there))
        mount(str(scratch_there), "/tmp", writable=True)
    for folder in own_folders:
        node.make_folder(folder)
    return _Files(
        job=job,
        inputs=inputs,
        results=results,
        workdir=environment.workdir if runtime.mounts_folders else node.place(Path(environment.workdir)),
        scratch="/tmp/orch" if runtime.mounts_folders else str(scratch_there),
        scratch_name=scratch_there.name,
        site_scratch=[folders[key] for key in new],
        mounts=tuple(mounts),
        own_folders=tuple(own_folders),
    )


def _write_job(
    spec: LaunchSpec, machine: Machine, cores: int, inputs: dict[str, str], folders: dict[str, str]
) -> Job:
    threads = max(1, cores // len(spec.devices))
    job = replace(
        spec.job,
        arch=machine.arch,
        device_ids=tuple(device.id for device in spec.devices),
        threads=threads,
        loader_workers=max(1, min(threads - 1, MAX_LOADER_WORKERS)),
        data_dir=inputs.get("data"),
        folders=folders,
        weights_dir=inputs.get("weights"),
    )
    (spec.folder / JOB).write_text(json.dumps({"format": FORMAT, **asdict(job)}, indent=2) + "\n")
    return job


def _split_for_supervisor(
    env: dict[str, str], environment: Environment
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the variables that the supervisor starts with, and those that it sets for the command alone.

    In someone else's image, a preloaded library may not fit the supervisor's own libc, and Apptainer can't set HOME.
    """
    later: dict[str, str] = {
        name: env[name] for name in ("HOME", "LD_PRELOAD") if name in env and environment.image_digest
    }
    first = {name: value for name, value in env.items() if name not in later}
    return first | ({"LD_PRELOAD": ""} if "LD_PRELOAD" in later else {}), later


def _orch_variables(files: _Files, name: str) -> dict[str, str]:
    """Return the variables that tell a launch where its files are. Nothing overrides them."""
    return {
        "ORCH_JOB": f"{files.results}/{JOB}",
        "ORCH_RESULTS": files.results,
        "ORCH_RUN": files.job.run_id,
        "ORCH_LAUNCH": name,
        **{f"ORCH_INPUT_{key.upper()}": path for key, path in files.inputs.items()},
    }


def _default_variables(files: _Files, machine: Machine) -> dict[str, str]:
    """Return every launch's variables. Caches start empty, so that no time depends on what ran before."""
    job, scratch, vendors = files.job, files.scratch, LAUNCH_VARIABLES.get(machine.arch, {})
    return {
        "HOME": scratch,
        "USER": "orch",  # without it, a uid that has no passwd entry breaks getpass.getuser()
        "XDG_CACHE_HOME": f"{scratch}/.cache",
        "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor",
        "TRITON_CACHE_DIR": f"{scratch}/triton",
        "OMP_NUM_THREADS": str(job.threads),
        "MKL_NUM_THREADS": str(job.threads),
        "OPENBLAS_NUM_THREADS": str(job.threads),
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONFAULTHANDLER": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        **{name: text.replace("$HOME", scratch) for name, text in vendors.items()},
    }
