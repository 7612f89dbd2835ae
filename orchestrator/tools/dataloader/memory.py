"""Sample the memory of a process tree from another process, so that the loader keeps its interpreter.

This file is also the sampler's program, and imports nothing of orch so that it starts at once.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import select
import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import Self

import psutil

INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class Usage:
    """The memory in use now, and its peak and mean since the last reading, in MiB."""

    now: float
    peak: float
    mean: float


class Sampler:
    """A child process that samples the memory of a process tree, for as long as the `with` block lasts."""

    def __init__(self, root_pid: int) -> None:
        self._root_pid = root_pid

    def __enter__(self) -> Self:
        command = [sys.executable, "-P", __file__, str(self._root_pid)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()  # Forked workers hold its input open, so it would not see the end.

    def read(self) -> Usage:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(b"?")
        return Usage(*map(float, self._process.stdout.readline().split()))

    def baseline(self) -> float:
        """Release free memory, which the next loader would get for nothing, and return the MiB still in use."""
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        return self.read().now


def _tree_mib(root: psutil.Process) -> float:
    """Return a process tree's memory. On Linux it is the PSS, which counts a page that workers share once."""
    size = 0
    for process in (root, *root.children(recursive=True)):
        if process.pid != os.getpid():
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                size += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return size / 2**20


def _serve(root: psutil.Process) -> None:
    peak, total, count = 0.0, 0.0, 0
    while True:
        asked = select.select([0], [], [], INTERVAL_SECONDS)[0]
        if asked and not os.read(0, 1):
            return
        now = _tree_mib(root)
        peak, total, count = max(peak, now), total + now, count + 1
        if asked:
            print(now, peak, total / count, flush=True)
            peak, total, count = 0.0, 0.0, 0


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(psutil.NoSuchProcess):
        _serve(psutil.Process(int(sys.argv[1])))
