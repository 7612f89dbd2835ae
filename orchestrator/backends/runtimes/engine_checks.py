"""Check that Docker, Podman or Apptainer is installed here, answers this user, and can pass in the GPUs."""

from __future__ import annotations

import os
import re
import shutil
import stat
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orchestrator.backends.runtimes.engine_info import INFO_ARGUMENTS, EngineInfo, json_line
from orchestrator.hardware import sysfs
from orchestrator.hardware.discovery import passthrough
from orchestrator.hardware.machine import Machine
from orchestrator.programs import captured
from orchestrator.schema.environment import traits
from orchestrator.schema.health import Check, Finding, ok, problem

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class LocalEngine:
    finding: Finding
    info: EngineInfo | None = None
    """What the engine says about itself. It is None for Apptainer, and for an engine that doesn't answer."""

    @property
    def storage(self) -> str | None:
        """Return the folder that holds its images."""
        if self.info and self.info.stores_in_containerd:
            return _containerd_root()
        return self.info.storage_root if self.info else None


def obstacle(runtime: str, machine: Machine | None = None) -> str | None:
    """Return why the runtime can't start containers or give them this machine's devices, with the remedy."""
    findings = examine(runtime, machine)
    return next((str(finding) for finding in findings if finding.status == "problem"), None)


def examine(runtime: str, machine: Machine | None) -> list[Finding]:
    """Check that the runtime's engine answers, and with a `machine`, that it can pass in its devices."""
    if not traits(runtime).containerized or traits(runtime).in_pods:
        return []
    found = local_engine(runtime)
    if found.info is None or machine is None:
        return [found.finding]
    on_devices = [_gpu_runtime(found.info, machine), _rootless_access(found.info, machine)]
    return [found.finding, *filter(None, on_devices)]


def local_engine(runtime: str) -> LocalEngine:
    """Return whether this machine's engine answers, and what it says about itself."""
    if (program := shutil.which(runtime)) is None:
        return _unusable(f"{runtime.title()} is not installed.", "Install it")
    return _query_engine(runtime, program, os.environ.get("DOCKER_HOST"))


@cache
def _query_engine(runtime: str, program: str, _address: str | None) -> LocalEngine:
    """Ask the engine about itself, once, since Podman is slow to answer."""
    name = runtime.title()
    arguments = ("--version",) if runtime == "apptainer" else INFO_ARGUMENTS
    try:
        answer = captured([program, *arguments], TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return _unusable(f"{name} gave no answer in {TIMEOUT_SECONDS} s.", "Have it restarted")
    except OSError as error:
        return _unusable(f"{program} can't be run: {error.strerror}.", "Reinstall it")
    info = json_line(answer.stdout) or {}
    # Some releases of Docker's client exit 0 when the daemon is down, and say so only here.
    if answer.returncode or info.get("ServerErrors") or not (info or runtime == "apptainer"):
        return _refusal(name, " ".join(info.get("ServerErrors") or [answer.stderr or answer.stdout]))
    parsed = EngineInfo.parse(info) if info else None
    version = parsed.version if parsed else f"{name} {answer.stdout.rpartition(' ')[2].strip()}"
    return LocalEngine(ok("engine", f"{version} answers."), parsed)


def _problem(check: Check, detail: str, remedy: str) -> Finding:
    return problem(check, detail, f"{remedy}, or choose another --runtime.")


def _unusable(detail: str, remedy: str) -> LocalEngine:
    return LocalEngine(_problem("engine", detail, remedy))


def _containerd_root() -> str:
    import tomllib

    try:
        settings = tomllib.loads(sysfs.text(sysfs.path("/etc/containerd/config.toml")) or "")
    except tomllib.TOMLDecodeError:
        settings = {}
    return str(settings.get("root") or "/var/lib/containerd")


def _refusal(name: str, message: str) -> LocalEngine:
    """Return the cause and the remedy for what an engine said when it failed."""
    if name == "Docker" and "permission denied" in message.lower():
        remedy = "Have an administrator add you to the docker group and log in again"
        return _unusable("This user has no permission to open Docker's socket.", remedy)
    if name == "Docker" and re.search("(cannot|failed to|during) connect", message.lower()):
        where = f" at DOCKER_HOST={address}" if (address := os.environ.get("DOCKER_HOST")) else ""
        remedy = "Start it, as with `sudo systemctl start docker`"
        return _unusable(f"Docker's daemon is not running{where}.", remedy)
    last_line = message.strip().rpartition("\n")[2][:300].rstrip(".")
    return _unusable(f"{name} does not work: {last_line}.", "Repair it")


def _rootless_access(info: EngineInfo, machine: Machine) -> Finding | None:
    """Check a rootless engine's access to the devices. Only Podman with crun keeps the user's other groups."""
    if not info.rootless or (info.is_podman and "crun" in info.oci_runtimes):
        return None
    name = "Podman without crun" if info.is_podman else "Docker"
    for file in passthrough(machine.devices).device_files:
        status = Path(file).stat()
        is_open = status.st_mode & stat.S_IWOTH or "system.posix_acl_access" in os.listxattr(file)
        if not (is_open or status.st_uid == os.getuid() or status.st_gid == os.getgid()):
            detail = f"Rootless {name} can't open {file}: its containers are not in the file's group."
            return _problem("access", detail, "Have an administrator give you access to the file itself")
    return None


def _gpu_runtime(info: EngineInfo, machine: Machine) -> Finding | None:
    """Check that the engine can hand over the GPUs. AMD's and Intel's are plain device files, and need nothing."""
    wanted = passthrough(machine.devices)
    if wanted.oci_runtime and not info.is_podman and wanted.oci_runtime not in info.oci_runtimes:
        remedy = "Install the vendor's container runtime and register it in daemon.json"
        return _problem("gpu runtime", f"Docker has no runtime called {wanted.oci_runtime}.", remedy)
    if not wanted.nvidia_ids:
        return None
    if wanted.cdi_names and info.has_cdi:
        return ok("gpu runtime", "The GPUs are given by CDI.")
    if info.is_podman:
        remedy = "Run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` as root"
        return _problem(
            "gpu runtime", "Podman has no GPU runtime: no CDI specification lists these GPUs.", remedy
        )
    if "nvidia" in info.oci_runtimes or shutil.which("nvidia-container-runtime-hook"):
        return ok("gpu runtime", "The GPUs are given by the NVIDIA Container Toolkit.")
    remedy = "Install the NVIDIA Container Toolkit and restart Docker"
    return _problem("gpu runtime", "Docker has no GPU runtime for NVIDIA's GPUs.", remedy)
