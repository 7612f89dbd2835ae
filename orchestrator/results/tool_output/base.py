"""Define what every reader of a tool's output returns, and the error that it raises."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from orchestrator import safe_read
from orchestrator.schema.facts import Check

_NUMBER = re.compile(r"[-+]?(\d{1,3}(,\d{3})+(\.\d*)?|\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class OutputError(Exception):
    """A tool's output lacks what was to be read from it. The message is a whole sentence that says what."""


@dataclass
class ToolOutput:
    """The values and checks in a tool's output."""

    values: dict[str | None, dict[str, list[float]]] = field(default_factory=dict)
    """The values by case, and then by name. A tool without cases has the case None."""
    checks: list[Check] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    fault: str | None = None
    """Why the output could not be read, as a whole sentence."""

    def add(self, case: str | None, name: str, value: float) -> None:
        """Record one more value of a metric."""
        self.values.setdefault(case, {}).setdefault(name, []).append(value)


def number(found: object, name: str) -> float:
    """Parse a number from JSON or from text, which may have commas between its thousands, or raise OutputError."""
    value = found
    if isinstance(found, str) and len(found) < 100 and _NUMBER.fullmatch(text := found.strip().rstrip(".")):
        value = float(text.replace(",", ""))
    if (figure := safe_read.finite(value)) is None:
        shown = f"a {type(found).__name__}" if isinstance(found, dict | list) else repr(found)
        raise OutputError(
            f"Its output has {safe_read.text(shown, 60)} for {name}, which is not a finite number."
        )
    return figure
