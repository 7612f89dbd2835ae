"""Show progress on standard error without ever stopping the work, and format text for a terminal."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Sequence

PLAIN_STATUS_SECONDS = 10.0
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return text from a log or a stranger's file, without what a terminal would obey."""
    return _CONTROL.sub("", text)


def duration(seconds: float) -> str:
    """Format a time in the two largest units that it needs, such as `3 min 05 s`."""
    if seconds < 59.95:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def count(number: int, one: str, many: str = "") -> str:
    """Return a number with its noun in the singular or the plural, such as `2 nodes`."""
    return f"{number} {one if number == 1 else many or one + 's'}"


def some(names: Sequence[str], limit: int = 6) -> str:
    """Join up to `limit` names with commas, and say how many more there are."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


class Progress:
    """Print lines that stay, and under them one line of status that is rewritten in place on a terminal."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._last_written = time.monotonic()

    def say(self, line: str) -> None:
        self._write(printable(line) + "\n")

    def status(self, line: str) -> None:
        """Replace the line of status. Without a terminal, print it as a plain line, and only now and then."""
        if self._live:
            self._write(printable(line).replace("\n", " ")[: shutil.get_terminal_size().columns - 1])
        elif time.monotonic() - self._last_written >= PLAIN_STATUS_SECONDS:
            self.say(line)

    def clear(self) -> None:
        if self._live:
            self._write("")

    def _write(self, text: str) -> None:
        self._last_written = time.monotonic()
        try:
            sys.stderr.write("\r\x1b[K" + text if self._live else text)
            sys.stderr.flush()
        except OSError:  # a closed pipe or terminal: the run goes on unwatched
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Format rows of text as left-aligned columns."""
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
