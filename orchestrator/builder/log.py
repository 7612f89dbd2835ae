"""Write a build's log and progress line, and run programs with their output in that log."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TypeVar

from orchestrator.builder.network import redacted
from orchestrator.errors import BuildError
from orchestrator.terminal import Progress, duration, printable

T = TypeVar("T")
TAIL_LINES = 12
TICK_SECONDS = 0.5
GRACE_SECONDS = 20


class BuildLog:
    """A build's log file and its progress line.

    The file is created on the first line, so that a build with nothing to do keeps the last real one's log.
    """

    def __init__(self, path: Path, subject: str, progress: Progress) -> None:
        self.path = path
        self.progress = progress
        self._subject = subject
        self._tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._written = False
        self._doing = ""
        self._started = time.monotonic()

    def write(self, text: str) -> None:
        """Append text to the log, without passwords and control characters."""
        if not self._written:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = [line.rstrip() for line in printable(redacted(text)).splitlines() if line.strip()]
        with self.path.open("a" if self._written else "w", errors="backslashreplace") as file:
            file.writelines(f"{line}\n" for line in lines)
        self._written = True
        self._tail.extend(lines)

    def show(self, detail: str) -> None:
        """Update the terminal's progress line."""
        elapsed = duration(time.monotonic() - self._started)
        self.progress.status(f"  {self._subject}: {self._doing}, {elapsed}  {detail.strip()[:60]}")

    def mentions(self, *phrases: str) -> bool:
        """Return whether the log holds any of the phrases."""
        return self._written and any(phrase in self.path.read_text() for phrase in phrases)

    def announce(self, line: str) -> None:
        """Write a line to both the log and the terminal."""
        self.write(line)
        self.progress.say(redacted(line))

    @contextlib.contextmanager
    def step(self, doing: str) -> Iterator[None]:
        """Log and show the start of a build step, and log how long it took."""
        self.write(f"== {doing}")
        self._tail.clear()
        self._doing, self._started = doing, time.monotonic()
        self.progress.say(f"  {self._subject}: {doing}")
        try:
            yield
        finally:
            self.progress.clear()
        self.write(f"== done in {duration(time.monotonic() - self._started)}")

    def failure(self, cause: str, remedy: str = "") -> BuildError:
        """Return an error that quotes the end of the log, where the tool said what was wrong."""
        tail = "".join(f"\n    {line[:300]}" for line in self._tail)
        self.write(cause)
        return BuildError(redacted(cause) + tail, f"{remedy} The log is {self.path}".strip())

    def wait_for(self, work: Callable[[], T], cancel: Callable[[], None]) -> T:
        """Return the result of `work`, showing progress meanwhile.

        On a signal, call `cancel` and let the work end, so that it can tidy up.
        """
        future = in_thread(work)
        try:
            while not wait([future], TICK_SECONDS).done:
                self.show(self._tail[-1] if self._tail else "")
        except BaseException:
            cancel()
            if not wait([future], 2).done:
                self.progress.say("Waiting for the build to stop and tidy up. A second signal stops at once.")
            while not wait([future], TICK_SECONDS).done:
                cancel()
            raise
        return future.result()

    def run(self, command: Sequence[str | Path], env: Mapping[str, str], cwd: Path | None = None) -> bool:
        """Run a program to its end, and return whether it succeeded."""
        self.write("$ " + " ".join(map(str, command)))
        self._tail.clear()
        process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )

        def follow() -> bool:
            with process:
                for line in process.stdout or ():
                    self.write(line)
            return process.returncode == 0

        return self.wait_for(follow, _stopper(process.pid))


def _stopper(group: int) -> Callable[[], None]:
    """Return a function that sends a process group SIGTERM, and SIGKILL if called after the grace period."""
    asked_at: list[float] = []

    def stop() -> None:
        with contextlib.suppress(ProcessLookupError):
            if not asked_at:
                asked_at.append(time.monotonic())
                os.killpg(group, signal.SIGTERM)
            elif time.monotonic() - asked_at[0] > GRACE_SECONDS:
                os.killpg(group, signal.SIGKILL)

    return stop


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Start `work` in a daemon thread which, unlike an executor's, doesn't hold up a forced exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 (raised again by future.result)
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
