"""Connect the Docker SDK to Docker, or to a Podman service that lives as long as this process."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Literal

import docker
from docker.errors import DockerException

from orchestrator.errors import NotReadyError

EngineName = Literal["docker", "podman"]
ENGINES: tuple[EngineName, ...] = ("docker", "podman")
REMEDY = "`orch doctor` says what is missing."
# Committing or removing a stack is silent for minutes.
REQUEST_SECONDS = 1800
START_SECONDS = 60
_PR_SET_PDEATHSIG = 1
_services: list[subprocess.Popen[bytes]] = []


@cache
def connect(engine: EngineName) -> docker.APIClient:
    """Return an engine's API client. Docker is found by DOCKER_HOST, or else by the current context."""
    try:
        if engine == "docker":
            api = docker.from_env(use_ssh_client=True, timeout=START_SECONDS).api
        else:
            api = docker.APIClient(f"unix://{_podman_socket()}", timeout=START_SECONDS)
    except (DockerException, OSError) as error:
        raise NotReadyError(f"{engine.capitalize()} doesn't answer: {error}.", REMEDY) from error
    api.timeout = REQUEST_SECONDS
    # No proxy applies to a socket or to ssh, and looking for one takes two fifths of each request.
    api.trust_env = not api.base_url.startswith("http+docker://")
    # No build pulls. The SDK would still run every credential helper for each, and fail with any of them.
    api._set_auth_headers = lambda headers: None  # type: ignore[attr-defined]
    return api


def kill_podman_steps() -> None:
    """Kill the running step of a Podman build, which has no container but descends from our own service."""
    import psutil

    for service in _services:
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(service.pid).children(recursive=True):
                if process.cmdline()[:2] == ["/bin/sh", "-c"]:
                    process.kill()


def _podman_socket() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="orch-", dir="/tmp"))  # a socket's path holds only 108 bytes
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    socket, output = folder / "podman.sock", folder / "output"
    with output.open("w") as file:
        service = subprocess.Popen(
            ["podman", "system", "service", "--time=0", f"unix://{socket}"],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,  # it outlives Ctrl-C, to tidy up an interrupted build
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        )
    _services.append(service)
    atexit.register(_stop, service)
    deadline = time.monotonic() + START_SECONDS
    while not socket.exists():
        if service.poll() is not None or time.monotonic() > deadline:
            raise NotReadyError(f"Podman's service didn't start: {output.read_text().strip()}.", REMEDY)
        time.sleep(0.01)
    return socket


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _stop(service: subprocess.Popen[bytes]) -> None:
    service.terminate()
    try:
        service.wait(5)
    except subprocess.TimeoutExpired:
        service.kill()
