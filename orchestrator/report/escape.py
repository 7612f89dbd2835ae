"""Escape untrusted text, so that it stays text. Templates escape HTML, and `results.csv_export` CSV."""

from __future__ import annotations

import re

from orchestrator.terminal import printable

_NOT_TEXT = re.compile("[\ud800-\udfff\ufffe\uffff]")
# An underscore within a word is no markup, and names have many. The last two patterns would become links.
_MARKUP = re.compile(
    r"[\\`*\[\]|~$@]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?=.)|:(?=//)|(?<=www)\.", re.IGNORECASE
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def plain(text: str) -> str:
    """Return text without the characters that a terminal would obey, or that UTF-8 or XML can't hold."""
    return _NOT_TEXT.sub("\ufffd", printable(text))


def line(text: str) -> str:
    """Return text on one line, so that it can't pose as a further line of the report."""
    return " ".join(plain(text).split())


def markdown(text: str) -> str:
    """Return text on one line, with Markdown's markup, links and HTML escaped."""
    return _MARKUP.sub(r"\\\g<0>", line(text)).translate(_ENTITIES)
