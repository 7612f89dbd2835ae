"""Write a launch's output.log, without secrets or colour codes, and within a bounded size."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from io import FileIO

from orchestrator.harness.redaction import HIDDEN, redact

HEAD_BYTES = 8 << 20
TAIL_BYTES = 1 << 20
CUT_NOTICE = "bytes of output are left out here]"
_LONGEST_LINE = 1 << 16
_LONGEST_URL = 1 << 13
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class CappedLog:
    """A log whose first HEAD_BYTES are written as they come. Of the rest, the last TAIL_BYTES are kept.

    Secrets are removed before anything is cut, since half of one could no longer be recognized.
    """

    def __init__(self, file: FileIO, secrets: list[str], numbers: Sequence[re.Pattern[str]] = ()) -> None:
        """Begin a log in `file`. Each of `numbers` matches a hidden number, with what precedes it as its group."""
        self._file = file
        self._secrets, self._numbers = secrets, numbers
        self._held_back = max([_LONGEST_URL, *map(len, secrets)])
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished_line = ""
        self._room_bytes = HEAD_BYTES
        self._tail = bytearray()
        self._dropped_bytes = 0
        self.error: OSError | None = None

    def write(self, chunk: bytes) -> None:
        """Take a piece of the output. An unfinished line waits, as it may end in the first half of a secret."""
        text = self._unfinished_line + self._decoder.decode(chunk)
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        self._keep(self._cleaned(text[:end]))
        self._unfinished_line = text[end:]
        if len(self._unfinished_line) > _LONGEST_LINE + self._held_back:
            line = self._cleaned(self._unfinished_line)
            self._keep(line[: -self._held_back])
            self._unfinished_line = line[-self._held_back :]

    def close(self) -> None:
        """Write the end of the output, after a notice of how much is left out, and close the file."""
        self._keep(self._cleaned(self._unfinished_line + self._decoder.decode(b"", final=True)))
        if self._dropped_bytes:
            self._append(f"\n[orch: {self._dropped_bytes:,} {CUT_NOTICE}\n".encode())
        self._append(self._tail.decode(errors="ignore").encode())  # the cut may have split a character
        self._file.close()

    def _cleaned(self, text: str) -> str:
        text = redact(_COLOUR.sub("", text), self._secrets)
        for number in self._numbers:
            text = number.sub(rf"\1{HIDDEN}", text)
        return text

    def _keep(self, text: str) -> None:
        data = text.encode()
        if self._room_bytes > 0:
            self._room_bytes -= len(data)
            self._append(data)
            return
        self._tail += data
        if (excess := len(self._tail) - TAIL_BYTES) > 0:
            self._dropped_bytes += excess
            del self._tail[:excess]

    def _append(self, data: bytes) -> None:
        try:
            while data:  # a disk that fills up takes a part first, and fails only then
                data = data[self._file.write(data) :]
        except OSError as error:
            self.error = error
