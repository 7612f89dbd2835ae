"""Define how metrics are parsed from the output of a tool, which is a program that writes no samples."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.schema.base import Record

ReaderName = Literal["fio", "nccl-tests", "rccl-tests"]
MAX_PATTERN_CHARACTERS = 1000
_Text = Annotated[str, Field(max_length=MAX_PATTERN_CHARACTERS)]
"""A pattern or a path. The limits on these bound the work that a stranger's plan can ask of an audit."""
_STEP = re.compile(r"""\.?([^.\[\]"'\s]+)|\[(?:(-?\d{1,9})|(\*)|"([^"]*)"|'([^']*)')\]""")


class ValueSource(Record):
    """Where in the output one metric's values are. With neither a pattern nor a path, the reader has them."""

    pattern: _Text | None = None
    json_path: _Text | None = None
    scale: float = 1
    """The factor from the tool's unit to the metric's."""


class Tool(Record):
    """The rules for parsing a tool's output. They are data, so an audit runs no stranger's code."""

    reader: str | None = None
    sources: dict[str, ValueSource] = Field(default_factory=dict, max_length=64)
    """The source of each metric, by its name."""
    case_path: _Text | None = None
    """The JSON path of the cases' names."""
    checks: dict[str, _Text] = Field(default_factory=dict, max_length=32)
    """The patterns that the output of a correct run matches, by the name of the check."""


@lru_cache
def path_steps(path: str) -> tuple[str | int | None, ...]:
    """Split a path such as `jobs[*].read["99.0"]` into keys, indexes and None for `*`, or raise ValueError."""
    steps: list[str | int | None] = []
    position = 1 if re.match(r"\$[.\[]", path) else 0
    while position < len(path) or not steps:
        if not (step := _STEP.match(path, position)):
            raise ValueError(
                f'{path!r} is not a path into JSON. Write one like results[0].rate, runs[*].rate or p["99.0"].'
            )
        key, index, star, *quoted = step.groups()
        steps.append(
            None if star or key == "*" else int(index) if index else key or quoted[0] or quoted[1] or ""
        )
        position = step.end()
    return tuple(steps)
