"""Present another machine as a node, reaching it through a command such as ssh or srun."""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tarfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from pydantic import TypeAdapter

from orchestrator.backends import commands
from orchestrator.backends.nodes.agent_client import AgentClient
from orchestrator.backends.nodes.agent_command import AgentCommand
from orchestrator.backends.nodes.node import Sensors
from orchestrator.backends.nodes.route import Route
from orchestrator.backends.nodes.running import RunningCommand, spawn
from orchestrator.errors import NotReadyError
from orchestrator.files import CHUNK_BYTES, source_files, value_sha256
from orchestrator.hardware.fabric import Fabric
from orchestrator.hardware.machine import Arch, Device, Machine, Passthrough
from orchestrator.paths import Workspace
from orchestrator.programs import INDIRECT_COMMAND

STALL_SECONDS = 900.0
"""How long a transfer may stall. An engine takes minutes to unpack an image, and reads nothing meanwhile."""
_SPACE_REMEDY = "Check the space under its base, or choose another with --remote-base."


class RemoteNode:
    """Another machine, which does all that `Node` asks through an agent there."""

    is_remote = True

    def __init__(self, route: Route, base: str | None, ours: Workspace) -> None:
        """Connect to the node. Raise NotReadyError, with its name, if that fails."""
        self.name = route.name
        self._route = route
        self._processes: list[subprocess.Popen[bytes]] = []
        self._placed: dict[Path, str] = {}
        self._agent = AgentClient(route, self._start, on_loss=self._end_commands)
        base = base or (str(ours.root) if route.shares_files else None)
        try:
            hello = self._agent.ask("hello", base=base, address=route.address)
        except NotReadyError as error:
            self.close()
            raise NotReadyError(error.cause, f"{route.remedy}. Mend it, or leave the node out.") from None
        self.user: tuple[int, int] = (hello["user"][0], hello["user"][1])
        self._free_bytes: int = hello["free_bytes"]
        self.shm_mib: int | None = hello["shm_mib"]
        self.fabric = TypeAdapter(Fabric).validate_python(hello["fabric"])
        self.workspace = Workspace(Path(hello["base"]))

    @property
    def fault(self) -> str | None:
        return self._agent.fault

    def close(self) -> None:
        self._agent.close()

    def free_bytes(self) -> int:
        return self._free_bytes

    def survey(
        self, arch: Arch | None, devices: Sequence[str], cpu_devices: int | None, *, whole_node: bool = False
    ) -> Machine:
        found = self._agent.ask(
            "survey", arch=arch, devices=list(devices), cpu_devices=cpu_devices, whole_node=whole_node
        )
        return TypeAdapter(Machine).validate_python(found)

    def passthrough(self, devices: Sequence[Device]) -> Passthrough:
        found = self._agent.ask("passthrough", ids=[device.id for device in devices])
        return TypeAdapter(Passthrough).validate_python(found)

    def sensors(self, devices: Sequence[Device]) -> Sensors:
        return _RelayedSensors(self._agent)

    def lock(self, device: Device, run_id: str) -> bool:
        return self._agent.ask("lock", device_id=device.id, run_id=run_id)

    def free_port(self) -> int:
        return self._agent.ask("free_port")

    def exists(self, path: str) -> bool:
        return self._agent.ask("exists", path=path)

    def folder_sha256(self, path: Path) -> str:
        return self._agent.send("folder_sha256", path=str(path)).result()  # it may outlast `ask`

    def spawn(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        if self.fault:
            raise NotReadyError(self.fault)
        return self._start(command)

    def start(self, command: Sequence[str]) -> RunningCommand:
        if self.fault:
            raise NotReadyError(self.fault)
        sys.audit(INDIRECT_COMMAND, self.name, command)
        return AgentCommand(self._agent, command)

    def kill_strays(self, launch: str) -> None:
        self._agent.send("kill_strays", launch=launch)

    def feed(self, command: Sequence[str], write: Callable[[IO[bytes]], object], what: str) -> None:
        """Run a command there, and stream what `write` writes into it."""
        with self.spawn(command) as process, _killed_if_stalled(process):
            assert process.stdin
            try:
                with contextlib.suppress(BrokenPipeError):  # its output says why
                    write(process.stdin)
                output = process.communicate()[0].decode(errors="replace").strip()
            finally:
                process.kill()
        if process.returncode:
            raise NotReadyError(
                f"{what} could not be sent to {self.name}: {self.fault or output[-400:] or 'it stalled'}",
                _SPACE_REMEDY,
            )

    def unpack(self, paths: Iterable[Path], folder: str, what: str) -> None:
        """Copy files and folders into a folder there. Raise NotReadyError unless the agent finds them whole.

        An exit code is no proof: `kubectl exec` can give 0 after its stream has dropped.
        """
        sizes: dict[str, int | None] = {}
        is_packed = False

        def note(member: tarfile.TarInfo) -> tarfile.TarInfo:
            sizes[member.name] = member.size if member.isreg() else None
            return member

        def pack(pipe: IO[bytes]) -> None:
            nonlocal is_packed
            with tarfile.open(fileobj=pipe, mode="w|") as archive:
                for path in paths:
                    archive.add(path, path.name, filter=note)
                is_packed = True

        self.feed(["tar", "-x", "--no-same-owner", "-C", folder], pack, what)
        shortfall = self._agent.send("check_files", folder=folder, sizes=sizes).result()
        if shortfall or not is_packed:
            raise NotReadyError(
                f"{what} could not be sent to {self.name}: {shortfall or 'the stream ended early'}.",
                "Check the connection to it, and the space under its base.",
            )

    def place(self, path: Path) -> str:
        if path not in self._placed:
            is_there = self._route.shares_files and self.exists(str(path))
            self._placed[path] = str(path) if is_there else self._send(path)
        return self._placed[path]

    def make_folder(self, path: str) -> None:
        self._agent.ask("make_folder", path=path)

    def open_results(self, folder: Path) -> str:
        self._agent.folders[str(folder)] = folder
        files = {file.name: file.read_text() for file in folder.glob("*.json")}
        return self._agent.ask("open_results", key=str(folder), files=files)

    def signal(self, folder: Path, name: str) -> None:
        self._agent.send("signal", key=str(folder), name=name)

    def close_results(self, folder: Path) -> None:
        with contextlib.suppress(NotReadyError):  # a lost node can send no more files
            self._agent.ask("close_results", key=str(folder))

    def _start(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        process = spawn(self._route.wrap(command))
        self._processes = [*(each for each in self._processes if each.returncode is None), process]
        return process

    def _end_commands(self) -> None:
        for process in self._processes:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _send(self, path: Path) -> str:
        """Copy a file or a folder to the node, unless it is there, and return its path there.

        It is named for its listing and renamed into place, so that what is there is whole and current.
        """
        files = source_files(path) if path.is_dir() else [path]
        listing = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        home = PurePosixPath(self.workspace.cache, "received", value_sha256(listing)[:16])
        if not self.exists(str(home)):
            partial = f"{home}.{secrets.token_hex(4)}.partial"
            commands.check_output(self, ["mkdir", "-p", "--", partial], _SPACE_REMEDY)
            try:
                self.unpack([path], partial, path.name)
                self._agent.ask("put_in_place", folder=partial, home=str(home))
            finally:
                commands.check_output(self, ["rm", "-rf", "--", partial], _SPACE_REMEDY)
        return str(home / path.name)


class _RelayedSensors:
    def __init__(self, agent: AgentClient) -> None:
        self._agent = agent

    def read(self, *, brief: bool = False) -> list[dict[str, Any]]:
        """Return readings. While launches run the agent sends them unasked, so no node holds up the others."""
        readings = self._agent.readings
        if brief:
            return [readings.popleft() for _ in range(len(readings))]
        try:
            return self._agent.ask("telemetry")
        except NotReadyError:
            return []
        finally:
            readings.clear()


@contextlib.contextmanager
def _killed_if_stalled(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Kill a route's command once it has moved next to no data for a long time, as when the far disk hangs."""
    ended = threading.Event()

    def watch() -> None:
        import psutil

        before = 0
        with contextlib.suppress(psutil.Error, OSError):
            while not ended.wait(STALL_SECONDS):
                if (now := psutil.Process(process.pid).io_counters().read_chars) - before < CHUNK_BYTES:
                    return os.killpg(process.pid, signal.SIGKILL)
                before = now
        return None

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
