"""Run orch's agent on another node, to describe its hardware, read its sensors, start launches and relay their files.

It arrives over the standard input of ssh or srun and ends when that closes. It is not installed, and listens on
no port. Messages both ways are lines of JSON; it needs only the standard library and pynvml.
"""

from __future__ import annotations

import base64
import json
import os
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.backends.nodes.running import ChildCommand, kill_strays, spawn
from orchestrator.errors import NotReadyError, OrchError
from orchestrator.files import create_empty, folder_sha256
from orchestrator.hardware import discovery, fabric
from orchestrator.hardware.host import shared_memory_mib
from orchestrator.hardware.locks import DeviceLocks
from orchestrator.hardware.machine import Device
from orchestrator.hardware.monitor import Monitor
from orchestrator.paths import Workspace
from orchestrator.safe_read import open_plain

MESSAGE_PREFIX = "orch-agent: "
"""The text that starts each message, since a login shell may print things too."""
LIVE_FILES = ("samples.jsonl", "output.log", "ready", "enough")
MAX_RELAYED_BYTES = 512 << 20
WIND_DOWN_SECONDS = 20.0
"""How long commands get to end after the controller has gone: a workload's grace, and its supervisor's tidying."""
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_CHUNK_BYTES = 1 << 18
_TICK_SECONDS = 0.2
_EXIT_SECONDS = 0.005
_HEARTBEAT_SECONDS = 1.0
_STDOUT_LOCK = threading.Lock()
_BUSY = threading.Event()


def _send_message(**message: Any) -> None:
    line = f"{MESSAGE_PREFIX}{json.dumps(message)}\n".encode()
    with _STDOUT_LOCK:
        while line:
            line = line[os.write(1, line) :]


def _heartbeat() -> None:
    """Send heartbeats while a slow driver or disk holds up an answer, so that the node is not taken for lost."""
    with suppress(OSError):
        while _BUSY.wait():
            _send_message(readings=[])
            time.sleep(_HEARTBEAT_SECONDS)


class _Results:
    """One launch's folder, and how much of each file has been relayed."""

    def __init__(self, key: str, folder: Path) -> None:
        self.key, self.folder = key, folder
        self._sent_bytes: dict[str, int] = {}

    def relay(self, names: Iterable[str]) -> None:
        for name in names:
            if file := open_plain(self.folder / name):
                with file:
                    self._send(name, file.fileno())

    def _send(self, name: str, descriptor: int) -> None:
        size = os.fstat(descriptor).st_size
        while self._sent_bytes.get(name, -1) < size and sum(self._sent_bytes.values()) < MAX_RELAYED_BYTES:
            offset = self._sent_bytes.get(name, 0)
            data = os.pread(descriptor, _CHUNK_BYTES, offset)
            _send_message(folder=self.key, name=name, offset=offset, data=base64.b64encode(data).decode())
            self._sent_bytes[name] = offset + len(data)
            if not data:
                return


class Agent:
    """The server on a node. Each public method answers the controller's request of that name."""

    def __init__(self) -> None:
        self._devices: dict[str, Device] = {}
        self._monitor = Monitor(())
        self._results: dict[str, _Results] = {}
        self._commands: dict[str, ChildCommand] = {}
        self._to_answer: dict[str, int] = {}
        self._scratch = Path()
        self._locks = DeviceLocks()
        self._last_heartbeat = 0.0

    def hello(self, base: str | None, address: str | None) -> dict[str, Any]:
        chosen = base or os.environ.get("ORCH_BASE")
        home = Workspace.at(Path(chosen) if chosen else None)
        self._scratch = home.cache / "scratch"
        self._scratch.mkdir(parents=True, exist_ok=True)
        reached_at = os.environ.get("SSH_CONNECTION", "").split()[2:3]
        return {
            "user": (os.getuid(), os.getgid()),
            "base": str(home.root),
            "free_bytes": shutil.disk_usage(home.root).free,
            "shm_mib": shared_memory_mib(),
            "fabric": asdict(fabric.find_fabric(address or "".join(reached_at) or os.uname().nodename)),
        }

    def survey(
        self, arch: Any, devices: list[str], cpu_devices: int | None, whole_node: bool
    ) -> dict[str, Any]:
        machine = discovery.survey(arch, devices, cpu_devices, whole_node=whole_node)
        self._devices = {device.id: device for device in machine.devices}
        self._monitor = Monitor(machine.devices)
        return asdict(machine)

    def passthrough(self, ids: list[str]) -> dict[str, Any]:
        if unknown := [each for each in ids if each not in self._devices]:
            raise NotReadyError(f"it has no device {unknown[0]}.")
        return asdict(discovery.passthrough([self._devices[each] for each in ids]))

    def telemetry(self) -> list[dict[str, Any]]:
        return self._monitor.read()

    def lock(self, device_id: str, run_id: str) -> bool:
        return self._locks.take(device_id, run_id)

    def free_port(self) -> int:
        return fabric.free_port()

    def exists(self, path: str) -> bool:
        return Path(path).exists()

    def folder_sha256(self, path: str) -> str:
        return folder_sha256(Path(path))

    def make_folder(self, path: str) -> None:
        Path(path).mkdir(parents=True)

    def check_files(self, folder: str, sizes: dict[str, int | None]) -> str | None:
        """Return how a folder falls short of a listing, or None. Only a plain file has a size."""
        for name, size in sizes.items():
            if not os.path.lexists(path := Path(folder, name)):
                return f"{name} did not arrive"
            if size is not None and (arrived := path.lstat().st_size) != size:
                return f"{name} arrived with {arrived} of its {size} bytes"
        return None

    def put_in_place(self, folder: str, home: str) -> None:
        try:
            Path(folder).rename(home)
        except OSError:
            if not Path(home).is_dir():  # nodes that share a home folder race to fill it
                raise

    def hold_open(self, path: str) -> None:
        """Write nothing to a named pipe for as long as this agent lives, so that its reader learns of the end."""
        while not Path(path).is_fifo():
            time.sleep(_TICK_SECONDS)
        os.open(path, os.O_WRONLY)

    def open_results(self, key: str, files: dict[str, str]) -> str:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self._results[key] = _Results(key, folder)
        for name, text in files.items():
            (folder / name).write_text(text)
        return str(folder)

    def signal(self, key: str, name: str) -> None:
        if results := self._results.get(key):  # a sibling may signal a launch that has just ended
            create_empty(results.folder / name)

    def close_results(self, key: str) -> None:
        if not (results := self._results.pop(key, None)):
            return
        written = (Path(parent, name) for parent, _, names in os.walk(results.folder) for name in names)
        results.relay([*LIVE_FILES, *(path.relative_to(results.folder).as_posix() for path in written)])
        shutil.rmtree(results.folder, ignore_errors=True)

    def run(self, key: str, command: list[str]) -> None:
        """Start a command. The answer, with its exit code and output, comes when it ends."""
        self._commands[key] = ChildCommand(spawn(command))

    def write(self, key: str, text: str) -> None:
        if command := self._commands.get(key):
            command.write(text)

    def close_input(self, key: str) -> None:
        if command := self._commands.get(key):
            command.close_input()

    def kill(self, key: str) -> None:
        if command := self._commands.get(key):
            command.kill()

    def kill_strays(self, launch: str) -> None:
        kill_strays(launch)

    def _tick(self) -> None:
        for key, command in list(self._commands.items()):
            if command.ended():
                del self._commands[key]
                _send_message(id=self._to_answer.pop(key), answer=(command.returncode, command.output))
        for results in self._results.values():
            results.relay(LIVE_FILES)
        if time.monotonic() - self._last_heartbeat >= _HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            _send_message(readings=self._monitor.read(brief=True) if self._results else [])

    def _answer(self, line: bytes) -> None:
        question = json.loads(line)
        _BUSY.set()
        try:
            answer = getattr(self, question["ask"])(**question["about"])
            if question["ask"] == "run":
                self._to_answer[question["about"]["key"]] = question["id"]
            else:
                _send_message(id=question["id"], answer=answer)
        except (OrchError, OSError, ValueError) as error:
            _send_message(id=question["id"], error=str(error))
        _BUSY.clear()

    def _stop_commands_at_hangup(self) -> None:
        """Close the commands' inputs once the controller has gone, even if a hung driver holds up the rest."""
        hangup = select.poll()
        hangup.register(0, select.POLLRDHUP)
        hangup.poll()
        for command in list(self._commands.values()):
            command.close_input()

    def _has_input(self) -> bool:
        """Wait for a request, a command's output or the next tick, and return whether it is a request."""
        outputs = [command.descriptor for command in self._commands.values()]
        watched = [0, *(output for output in outputs if output is not None)]
        return 0 in select.select(watched, [], [], _EXIT_SECONDS if None in outputs else _TICK_SECONDS)[0]

    def _serve(self) -> None:
        threading.Thread(target=self._stop_commands_at_hangup, daemon=True).start()
        pending = b""
        try:
            while True:
                if self._has_input():
                    if not (data := os.read(0, 1 << 16)):
                        return
                    *lines, pending = (pending + data).split(b"\n")
                    for line in lines:
                        self._answer(line)
                self._tick()
        finally:
            self._wind_down()

    def _wind_down(self) -> None:
        """Let the commands stop and tidy up. A Slurm step or a pod ends with the agent, and kills what is left."""
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        _BUSY.set()
        deadline, running = time.monotonic() + WIND_DOWN_SECONDS, list(self._commands.values())
        for command in running:
            command.close_input()
        while (running := [each for each in running if not each.ended()]) and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS / 4)
        for results in self._results.values():
            shutil.rmtree(results.folder, ignore_errors=True)


def main() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(1))
    threading.Thread(target=_heartbeat, daemon=True).start()
    with suppress(BrokenPipeError):
        Agent()._serve()
