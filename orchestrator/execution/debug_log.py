"""Write a run's debug.log, which has every command that orch starts, without secrets."""

from __future__ import annotations

import os
import shlex
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import NotReadyError
from orchestrator.harness.redaction import redact, spellings
from orchestrator.programs import INDIRECT_COMMAND
from orchestrator.results.layout import DEBUG_LOG
from orchestrator.terminal import printable


class DebugLog:
    """Keeps its lines in memory until the run has a folder."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = spellings(secrets)
        self._unsaved: list[str] = []
        self._path: Path | None = None

    def save_in(self, folder: Path) -> None:
        """Append all lines, past and future, to the folder's debug.log."""
        self._path = folder / DEBUG_LOG
        self._save()

    def add(self, command: list[str]) -> None:
        line = shlex.join(printable(redact(word, self._secrets)) for word in command).replace("\n", "\\n")
        self._unsaved.append(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {line}\n")
        self._save()

    def _save(self) -> None:
        if self._path:
            with suppress(OSError, IndexError), self._path.open("a", errors="backslashreplace") as file:
                while True:  # other threads add and save lines too
                    file.write(self._unsaved.pop(0))


_open_log: DebugLog | None = None
_one_log = threading.Lock()


@contextmanager
def debug_log(secrets: Mapping[str, str]) -> Iterator[DebugLog]:
    """Record each command that this process starts during the block.

    Raises NotReadyError if a log is open already, since it would get this run's commands without knowing its secrets.
    """
    global _open_log
    if not _one_log.acquire(blocking=False):
        raise NotReadyError("This process is already making a run.", "Give each run a process of its own.")
    try:
        _open_log = DebugLog(secrets)
        yield _open_log
    finally:
        _open_log = None
        _one_log.release()


def _on_audit_event(event: str, details: tuple[Any, ...]) -> None:
    if event in ("subprocess.Popen", INDIRECT_COMMAND) and (log := _open_log):
        by = [f"{details[0]}:"] if event == INDIRECT_COMMAND else []
        log.add([*by, *map(os.fsdecode, details[1])])


# Python's own hook hears of every command, whichever module or library starts it.
sys.addaudithook(_on_audit_event)
