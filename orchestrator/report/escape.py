"""Strangers' text, made to stay text. HTML is escaped by its templates, and CSV by `results.sheet`."""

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
    """Less what a terminal would obey, and what UTF-8 or XML cannot hold."""
    return _NOT_TEXT.sub("\ufffd", printable(text))


def line(text: str) -> str:
    """On one line, so that it can't pose as a further line of the report."""
    return " ".join(plain(text).split())


def markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", line(text)).translate(_ENTITIES)
