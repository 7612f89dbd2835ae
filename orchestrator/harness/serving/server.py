"""Start a server as a child process on cores of its own, and wait until it answers."""

from __future__ import annotations

import asyncio
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from orchestrator.harness.serving.completions import HOST, Endpoint, RequestError

STOP_SECONDS = 20.0
POLL_SECONDS = 0.1
NOTICE_SECONDS = 1.0
"""How long a server gets to notice that its engine has died."""
LOG_LINES = 20_000
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception): .*")
_NO_REPORTING = {"DO_NOT_TRACK": "1", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def divide_cores() -> tuple[set[int], set[int]]:
    """Return the server's CPUs and the client's. The client gets one core with all its threads, if there are two."""
    cpus = os.sched_getaffinity(0)
    client = {cpu for cpu in cpus if _core_of(cpu) == _core_of(max(cpus))}
    if client == cpus:
        client = {max(cpus)}
    return cpus - client or cpus, client


def _core_of(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


class Server:
    """A context manager for a server's processes. Its output goes to the launch's log."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.cpus, self.client_cpus = divide_cores()
        self.log: list[str] = []
        """The first lines of its output."""
        self._is_ready = False
        self._cause = ""
        with socket.create_server((HOST, 0)) as free:
            self._port = free.getsockname()[1]
        self._command = [word.replace("{port}", str(self._port)) for word in command]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        self._env = {**env, **os.environ, **_NO_REPORTING, "PATH": path}

    def __enter__(self) -> Self:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # the usual 1,024 is fewer than the users
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))
        os.sched_setaffinity(0, self.cpus)
        try:
            self._process = subprocess.Popen(
                self._command,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise SystemExit(
                f"{self._command[0]} can't be started: {error.strerror}. Install it, or use --runtime docker."
            ) from None
        os.sched_setaffinity(0, self.client_cpus)
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.send_signal(signal.SIGTERM)
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()  # the supervisor ends whatever that leaves behind
        self._relay.join(1)
        os.sched_setaffinity(0, self.cpus | self.client_cpus)

    async def ready(self) -> Endpoint:
        """Return the server's endpoint once it is healthy. The launch's time limit for starting up applies."""
        bare = Endpoint(self._port)
        while True:
            self.require_running()
            with suppress(RequestError):
                await bare.get("/health")
                model = json.loads(await bare.get("/v1/models"))["data"][0]["id"]
                self._is_ready, self._cause = True, ""
                return Endpoint(self._port, model)
            await asyncio.sleep(POLL_SECONDS)

    def require_running(self) -> None:
        """Fail the launch if the inference server has exited."""
        if (code := self._process.poll()) is not None:
            self._relay.join(1)
            raise self._failure(f"exited with {code}")

    async def require_healthy(self) -> None:
        """Exit if the server has died or is dying. Its requests fail some seconds before its last process ends."""
        await asyncio.sleep(NOTICE_SECONDS)
        try:
            await asyncio.wait_for(Endpoint(self._port).get("/health"), STOP_SECONDS)
        except (RequestError, TimeoutError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
            self.require_running()
            raise self._failure("no longer answers /health with 200") from None

    def _failure(self, what: str) -> SystemExit:
        return SystemExit(f"The server {what}{f': {self._cause[:300]}' if self._cause else '.'}")

    def _note_cause(self, line: str) -> None:
        """Keep the last error, or under load the first exception, since every request then reports another."""
        if self._is_ready and _EXCEPTION.match(self._cause):
            return
        if self._is_ready and (exception := _EXCEPTION.search(line)):
            self._cause = exception[0].strip()
        elif (
            "error" in line.lower() and "cause above" not in line
        ):  # vLLM's last only points to the one before
            self._cause = line.strip()

    def _relay_output(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            if len(self.log) < LOG_LINES:
                self.log.append(line)
            self._note_cause(line)
            sys.stdout.write(line)
