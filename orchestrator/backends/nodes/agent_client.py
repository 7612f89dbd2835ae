"""Start orch's agent on another node, send it requests, and save the files that it relays."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import os
import select
import signal
import subprocess
import sys
import threading
import zipfile
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator.backends.nodes.agent import MESSAGE_PREFIX, WIND_DOWN_SECONDS
from orchestrator.backends.nodes.route import Route
from orchestrator.errors import NotReadyError
from orchestrator.paths import PACKAGE
from orchestrator.results.layout import JOB, RESULT, TELEMETRY

CONNECT_SECONDS = 120.0
ANSWER_SECONDS = 180.0
_CONTROLLER_FILES = (JOB, TELEMETRY, RESULT)
_AGENT_FILES = (
    "__init__.py",
    "errors.py",
    "files.py",
    "paths.py",
    "programs.py",
    "safe_read.py",
    "backends/__init__.py",
    "backends/nodes/__init__.py",
    "backends/nodes/agent.py",
    "backends/nodes/running.py",
)


class AgentClient:
    """The controller's end of the connection to one node's agent."""

    def __init__(
        self,
        route: Route,
        spawn: Callable[[Sequence[str]], subprocess.Popen[bytes]],
        on_loss: Callable[[], None],
    ) -> None:
        self.fault: str | None = None
        self.readings: deque[dict[str, Any]] = deque(maxlen=1000)
        self.folders: dict[str, Path] = {}
        self._name, self._silence_seconds, self._on_loss = route.name, route.silence_seconds, on_loss
        self._ids = count()
        self._awaited: dict[int, Future[Any]] = {}
        self._commands: set[Future[Any]] = set()
        self._lock = threading.Lock()
        self._noise: deque[str] = deque(maxlen=3)
        """The last lines that were no message, such as ssh's errors. They say why the node was lost."""
        source = Path(__file__).with_name("agent_bootstrap.py").read_text()
        newer = [sys.executable, *(f"python3.{minor}" for minor in range(14, 9, -1))]
        arguments = [str(len(_archive())), source, *newer]
        self._process = spawn([route.python, "-I", "-c", f"{source}\nmain()", *arguments])
        threading.Thread(target=self._listen, daemon=True).start()
        self._write(_archive())

    def send(self, question: str, **about: Any) -> Future[Any]:
        """Send the agent a request, and return the future of its answer."""
        answer: Future[Any] = Future()
        with self._lock:
            if self.fault:
                answer.set_exception(NotReadyError(self.fault))
                return answer
            self._awaited[number := next(self._ids)] = answer
            if question == "run":
                self._commands.add(answer)
                answer.add_done_callback(self._commands.discard)
        self._write(json.dumps({"id": number, "ask": question, "about": about}).encode() + b"\n")
        return answer

    def ask(self, question: str, **about: Any) -> Any:
        """Return the agent's answer. Raise NotReadyError if the node refuses, or is lost meanwhile."""
        answer = self.send(question, **about)
        if not wait([answer], ANSWER_SECONDS).done:
            self._noise.append(f"it gave no answer in {ANSWER_SECONDS:g} s, as when a driver or a disk hangs")
            os.killpg(self._process.pid, signal.SIGKILL)
        return answer.result()

    def _write(self, data: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # the listener will find out why
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def close(self) -> None:
        """Disconnect. Killing an srun kills its step, so an agent that still has commands gets time to stop them."""
        assert self._process.stdin
        timeout_seconds = 1 + (WIND_DOWN_SECONDS if self._commands else 0)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(timeout_seconds)
        self._process.kill()

    def _listen(self) -> None:
        why = "its agent sent what orch can't read"
        try:
            why = self._read_to_the_end()
        except OSError as error:
            why = f"what it sent could not be saved: {error.strerror}"
        finally:
            with self._lock:
                self.fault = f"{self._name} can't be reached: {why.rstrip('.')}."
            self._on_loss()
            for answer in self._awaited.values():
                answer.set_exception(NotReadyError(self.fault))

    def _read_to_the_end(self) -> str:
        assert self._process.stdout
        poller, pending, timeout_seconds = select.poll(), b"", CONNECT_SECONDS
        poller.register(self._process.stdout, select.POLLIN)
        while poller.poll(timeout_seconds * 1000):
            if not (data := os.read(self._process.stdout.fileno(), 1 << 20)):
                last_output = " ".join([*self._noise, pending.decode(errors="replace")])
                return last_output.strip()[-400:] or "the connection closed"
            *lines, pending = (pending + data).split(b"\n")
            for line in lines:
                noise, marked, message = line.decode(errors="replace").partition(MESSAGE_PREFIX)
                if marked:
                    timeout_seconds = self._silence_seconds
                    self._noise.clear()
                    self._receive(json.loads(message))
                elif noise.strip():
                    self._noise.append(noise.strip())
        return f"it has been silent for {timeout_seconds:g} s"

    def _receive(self, message: dict[str, Any]) -> None:
        if "readings" in message:
            self.readings.extend(message["readings"])
        elif "folder" in message:
            _save(self.folders[message["folder"]], message["name"], message["offset"], message["data"])
        elif "error" in message:
            self._awaited.pop(message["id"]).set_exception(NotReadyError(f"{self._name}: {message['error']}"))
        else:
            self._awaited.pop(message["id"]).set_result(message["answer"])


def _save(folder: Path, name: str, offset: int, data: str) -> None:
    """Save a piece of a launch's file. The node may be a stranger's, so only plain files inside the folder."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or name in _CONTROLLER_FILES:
        return
    (folder / relative).parent.mkdir(parents=True, exist_ok=True)
    with (folder / relative).open("r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(base64.b64decode(data))


def agent_files() -> list[Path]:
    """Return the source files of orch that are sent to each node."""
    return [*(PACKAGE / name for name in _AGENT_FILES), *(PACKAGE / "hardware").glob("*.py")]


@cache
def _archive() -> bytes:
    pynvml = find_spec("pynvml")
    assert pynvml and pynvml.origin
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in agent_files():
            archive.write(file, file.relative_to(PACKAGE.parent))
        archive.write(pynvml.origin, "pynvml.py")
    return packed.getvalue()
