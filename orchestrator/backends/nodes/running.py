"""Follow a subprocess without blocking. The agent uses this too, so it needs only the standard library."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

_KEPT_OUTPUT_BYTES = 1 << 16


class RunningCommand(Protocol):
    """A command on some node. Its `returncode` and the last of its `output` are known once it has ended."""

    @property
    def returncode(self) -> int | None: ...

    @property
    def output(self) -> str: ...

    @property
    def descriptor(self) -> int | None:
        """Return a file descriptor that becomes readable at output or exit, or None if the exit is imminent."""

    def ended(self) -> bool: ...

    def write(self, text: str) -> None: ...

    def close_input(self) -> None: ...

    def kill(self) -> None: ...


def spawn(command: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start a command with pipes for its input and its merged output, out of reach of Ctrl-C."""
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True
    )


class ChildCommand:
    """A child of this process. See `RunningCommand`."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process, self._input, self._pipe = process, process.stdin, process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._output = b""
        self._is_silent = False

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    @property
    def output(self) -> str:
        return self._output.decode(errors="replace")

    @property
    def descriptor(self) -> int | None:
        return None if self._is_silent else self._pipe.fileno()  # the pipe closes just before the exit

    def ended(self) -> bool:
        ended = self._process.poll() is not None
        while not self._is_silent and (chunk := self._pipe.read(_KEPT_OUTPUT_BYTES)) is not None:
            self._output, self._is_silent = (self._output + chunk)[-_KEPT_OUTPUT_BYTES:], not chunk
        if ended:
            self._is_silent = True
            self._input.close()
            self._pipe.close()
        return ended

    def write(self, text: str) -> None:
        if self._input.closed:
            return
        with suppress(BrokenPipeError):  # its output will say why it didn't start
            os.write(self._input.fileno(), text.encode())

    def close_input(self) -> None:
        self._input.close()

    def kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)


def kill_strays(launch: str) -> None:
    """Kill the processes of a launch whose supervisor was killed. Without a container nothing else would."""
    for variables in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"ORCH_LAUNCH={launch}".encode() in variables.read_bytes().split(b"\0"):
                os.kill(int(variables.parent.name), signal.SIGKILL)
