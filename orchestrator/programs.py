"""Run a short program on this machine, and keep what it prints.

This module is sent to other nodes: it may use only the standard library of Python 3.10.
"""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from typing import IO

INDIRECT_COMMAND = "orch.command"
"""The audit event for a command that is no child process, with who carries it out: a node or an engine's API."""


def captured(
    command: Sequence[str], timeout: float | None = None, stdin: IO[bytes] | int = subprocess.DEVNULL
) -> subprocess.CompletedProcess[str]:
    """Run a program for at most `timeout` seconds, and return its exit code, output and errors as text."""
    return subprocess.run(
        command, stdin=stdin, capture_output=True, text=True, errors="replace", timeout=timeout, check=False
    )
