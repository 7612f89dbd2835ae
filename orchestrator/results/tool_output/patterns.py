"""Search a tool's output for regular expressions under a time limit, since one may be made to never end."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator import safe_read
from orchestrator.results.tool_output.base import OutputError

CPU_SECONDS = 2.0
"""The time for all of a launch's patterns."""
MAX_MATCHES = 100_000
_SEARCH = Path(__file__).with_name("search.py")


class Match(NamedTuple):
    """One match of a pattern."""

    case: str | None
    value: str
    longer: str | None
    """The number in the output, if the value is only a part of it."""


def find_all(patterns: Sequence[str], texts: Sequence[str]) -> dict[str, list[Match]]:
    """Return each pattern's matches in the first of the texts that has any, or raise OutputError."""
    if not patterns:
        return {}
    request = {"patterns": patterns, "texts": texts, "seconds": CPU_SECONDS, "limit": MAX_MATCHES + 1}
    command = [sys.executable, "-I", "-S", str(_SEARCH)]
    search = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, check=False)
    lines = search.stdout.split(b"\n")[:-1]
    if len(lines) < len(patterns):
        pattern = safe_read.text(patterns[len(lines)], 80)
        if search.returncode == -signal.SIGPROF:
            raise OutputError(
                f"The pattern {pattern} was stopped after {CPU_SECONDS:g} s. Rewrite it without nested repeats."
            )
        cause = search.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
        raise OutputError(f"The search for {pattern} failed: {safe_read.text(cause, 120)}.")
    found = {
        pattern: [Match(*each) for each in json.loads(line)]
        for pattern, line in zip(patterns, lines, strict=True)
    }
    for pattern, matches in found.items():
        if len(matches) > MAX_MATCHES:
            raise OutputError(f"The pattern {safe_read.text(pattern, 80)} has over {MAX_MATCHES:,} matches.")
    return found
