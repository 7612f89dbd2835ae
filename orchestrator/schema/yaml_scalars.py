"""Convert an unquoted word in a file or on the command line to a number, a boolean or text."""

from __future__ import annotations

import math
import re
from typing import Any

_INTEGER = re.compile(r"[-+]?[0-9]{1,40}(_[0-9]{3}){0,12}")
_REAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TRUTH = {"true": True, "false": False}
_YES_NO = {"yes": True, "on": True, "no": False, "off": False}


class WrittenInt(int):
    """An integer that remembers its spelling, so that `007` is still that where text is wanted."""

    text: str


class WrittenFloat(float):
    """A float that remembers its spelling, so that `1.10` is still that where text is wanted."""

    text: str


class Bare(str):
    """Text without quotes: `no` is false as an argument, and a word as a tag."""


class Verbatim(str):
    """Text tagged `!!str`, which is never taken for a number."""


def scalar(text: str) -> Any:
    """Return a word's value in YAML 1.2: `1e-4` is a number, `010` is ten, and dates and `1:30` are text."""
    if text.lower() in ("", "~", "null"):
        return None
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    number: WrittenInt | WrittenFloat
    if _INTEGER.fullmatch(text):
        number = WrittenInt(text)
    elif _REAL.fullmatch(text) and math.isfinite(float(text)):
        number = WrittenFloat(text)
    else:
        return Bare(text)
    number.text = text
    return number


def argument(value: Any) -> Any:
    """Return a value with no declared type as plain JSON. Numbers in quotes become numbers."""
    match value:
        case dict():
            return {str(key): argument(item) for key, item in value.items()}
        case list() | tuple():
            return [argument(item) for item in value]
        case WrittenInt():
            return int(value)
        case WrittenFloat():
            return float(value)
        case Verbatim():
            return str(value)
        case Bare():
            return _YES_NO.get(value.lower(), str(value))
        case str() if isinstance(meant := scalar(value.strip()), int | float):
            return argument(meant)
    return value
