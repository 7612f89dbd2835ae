"""Find the JSON in a tool's output, and the values at a path into it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from orchestrator import safe_read
from orchestrator.results.tool_output.base import OutputError
from orchestrator.schema.tool import path_steps

MAX_FALSE_STARTS = 200
_START = re.compile(
    r'^[ \t]{0,80}(\{\s{0,80}"|\[\s{0,80}(?:[{\["]|[-\d.eE+]{1,40}\s{0,80}(?:,|\][ \t\r]*$)))', re.M
)


def documents(text: str) -> list[Any]:
    """Return each object or list that starts a line. Tools print notes and progress around them."""
    found, position, false_starts = [], 0, 0
    decoder = json.JSONDecoder()
    while start := _START.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start(1))
            found.append(document)
        except (ValueError, RecursionError) as error:
            # What lies inside a broken document is no document. Each error costs a pass over the text.
            position, false_starts = max(getattr(error, "pos", len(text)), start.end()), false_starts + 1
            if false_starts > MAX_FALSE_STARTS:
                raise OutputError("Its output has too many lines that only begin like JSON.") from None
    return found


def values_at(path: str, found: Sequence[Any]) -> list[Any]:
    """Return what the documents have at a path. A list there gives its items."""
    try:
        steps = path_steps(path)
    except ValueError as error:
        raise OutputError(safe_read.text(error)) from None
    for step in steps:
        if not (found := [child for value in found for child in _children(value, step)]):
            break
    return [item for value in found for item in (value if isinstance(value, list) else [value])]


def _children(value: object, step: str | int | None) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values()) if step is None else [value[str(step)]] if str(step) in value else []
    if not isinstance(value, list):
        return []
    if step is None:
        return value
    is_index = isinstance(step, int) or re.fullmatch(r"[0-9]{1,9}", step)
    return [value[int(step)]] if is_index and -len(value) <= int(step) < len(value) else []
