"""A launch's output.log: no secrets, no colour codes, and a bounded size."""

from __future__ import annotations

import re
from io import FileIO

from orchestrator.harness.redaction import redact

HEAD_BYTES = 8 << 20
TAIL_BYTES = 1 << 20
_LONGEST_LINE_BYTES = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class CappedLog:
    """The start of the output is written as it comes. Of a flood, only the end is kept besides."""

    def __init__(self, file: FileIO, secrets: list[str]) -> None:
        self._file = file
        self._secrets = secrets
        self._room_bytes = HEAD_BYTES
        self._pending = bytearray()
        self._dropped_bytes = 0
        self.error: OSError | None = None

    def write(self, chunk: bytes) -> None:
        self._pending += chunk
        if self._room_bytes > 0:
            # Whole lines only, or a secret could be split between two reads and slip through.
            end = max(self._pending.rfind(b"\n"), self._pending.rfind(b"\r")) + 1
            self._flush(len(self._pending) if len(self._pending) - end > _LONGEST_LINE_BYTES else end)
        elif (excess := len(self._pending) - TAIL_BYTES) > 0:
            self._dropped_bytes += excess
            del self._pending[:excess]

    def close(self) -> None:
        if self._dropped_bytes:
            cut_line = self._pending.find(b"\n") + 1
            notice = f"\n[orch: {self._dropped_bytes + cut_line:,} bytes of output are left out here]\n"
            self._pending[:cut_line] = notice.encode()
        self._flush(len(self._pending))
        self._file.close()

    def _flush(self, count: int) -> None:
        text = _COLOUR.sub("", self._pending[:count].decode(errors="replace"))
        del self._pending[:count]
        self._room_bytes -= count
        try:
            self._file.write(redact(text, self._secrets).encode())
        except OSError as error:
            self.error = error
