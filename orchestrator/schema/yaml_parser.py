"""Parse YAML into values with line numbers, within size limits. Nothing in a file is ever executed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from orchestrator.schema.yaml_scalars import Verbatim, scalar

MAX_DEPTH = 40
MAX_VALUES = 200_000
Location = tuple[str | int, ...]

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = ("str", "int", "float", "bool", "null", "map", "seq")
_COMMA_NUMBER = re.compile(r"[-+]?[0-9][0-9.]*(,[0-9]+)+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_COMMA_FIX = "Write a number with a decimal point and no commas, or put text in quotes."


class Mistake(NamedTuple):
    """A problem on one line of a user's file."""

    line: int
    text: str


@dataclass
class ParsedYaml:
    """A parsed file: its value, the line of each key, and its mistakes."""

    value: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)
    readable: bool = True

    def line_of(self, location: Location) -> int:
        """Return the line of the deepest part of `location` that the file has."""
        found: Location = ()
        for part in location:
            if (deeper := (*found, _folded(part))) in self.lines:
                found = deeper
        return self.lines.get(found, 1)


class _Unreadable(Exception):
    pass


def parse(text: str, *, foreign: bool = False) -> ParsedYaml:
    """Parse YAML text into values with line numbers, collecting its mistakes.

    A `foreign` file is another program's, and is read as PyYAML would: the last of a repeated key counts, a
    number with a comma is text, and that program's tags are passed over.
    """
    builder = _Builder(yaml.parse(text, Loader=LOADER), foreign)
    try:
        return builder.build()
    except _Unreadable as refusal:
        mistakes = [Mistake(builder.line, str(refusal))]
    except yaml.YAMLError as error:
        mistakes = _syntax_mistakes(text, error)
    return ParsedYaml(mistakes=builder.document.mistakes + mistakes, readable=False)


def _syntax_mistakes(text: str, error: yaml.YAMLError) -> list[Mistake]:
    tabs = [number for number, line in enumerate(text.split("\n"), 1) if re.match(r" *\t\s*\S", line)]
    if tabs:
        return [Mistake(number, "this line is indented with a tab. Use spaces.") for number in tabs]
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        fix = "Check the indentation and brackets, and put text that has a colon or begins with * in quotes."
        return [Mistake(error.problem_mark.line + 1, f"this is not valid YAML ({error.problem}). {fix}")]
    line = text.count("\n", 0, getattr(error, "position", 0)) + 1
    return [Mistake(line, "this holds a control character. Remove it, or check that the file is text.")]


def _folded(part: str | int) -> str | int:
    return part.lower() if isinstance(part, str) else part


class _Builder:
    def __init__(self, events: Iterator[Any], foreign: bool) -> None:
        self.document = ParsedYaml()
        self.line = 1
        self._events = events
        self._foreign = foreign
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def build(self) -> ParsedYaml:
        for event in self._events:
            value = self._value(self._next(), ()) if isinstance(event, yaml.DocumentStartEvent) else None
            if value is not None:
                if self.document.value is not None:
                    raise _Unreadable("this is in a second document. Remove the `---` above it.")
                self.document.value = value
        return self.document

    def _next(self) -> Any:
        event = next(self._events)
        self.line = event.start_mark.line + 1
        return event

    def _note(self, text: str) -> None:
        self.document.mistakes.append(Mistake(self.line, text))

    def _count(self, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _Unreadable(f"this is nested more than {MAX_DEPTH} deep. Flatten it.")
        if self._values > MAX_VALUES:
            raise _Unreadable(f"the file expands to more than {MAX_VALUES:,} values. Use fewer aliases.")

    def _value(self, event: Any, at: Location) -> Any:
        self.document.lines.setdefault(at, self.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Unreadable(
                    f"*{event.anchor} names no finished anchor. If it is a glob, put it in quotes."
                )
            value, values, height = self._anchors[event.anchor]
            self._count(values, len(at) + height)
            return value
        if event.tag and event.tag.removeprefix(_STANDARD_TAG) not in _PLAIN_TAGS and not self._foreign:
            self._note(f"the tag {event.tag} means nothing here. Remove it, or put the text in quotes.")
        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        self._count(1 + len(getattr(event, "value", "")) // 100, len(at))
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(at)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                value.append(self._value(item, (*at, len(value))))
        else:
            value = self._scalar(event)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - values_before, self._deepest - len(at))
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _scalar(self, event: Any) -> Any:
        if event.tag == _STANDARD_TAG + "str":
            return Verbatim(event.value)
        if event.style:
            return event.value
        if _COMMA_NUMBER.fullmatch(event.value) and not self._foreign:
            self._note(f"{event.value} is ambiguous. {_COMMA_FIX}")
            return None
        return scalar(event.value)

    def _mapping(self, at: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _Unreadable("a key must be a word. If this is text, put it in quotes.")
            key, line = event.value, self.line
            if key in lines and not self._foreign:
                self._note(f"{key!r} is given twice; the first is on line {lines[key]}. Keep one.")
            self.document.lines[*at, key.lower()] = line
            value = self._value(self._next(), (*at, key.lower()))
            if key == "<<":
                merged = self._merged(value) | merged
            elif own and value is None and _is_fraction(key) and not self._foreign:
                # {lr: 0,001} is `lr: 0` and a key `001`.
                self._note(f"the comma before {key} is ambiguous. {_COMMA_FIX}")
            else:
                own[key], lines[key] = value, line
        return merged | own

    def _merged(self, value: Any) -> dict[str, Any]:
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(source, dict) for source in sources):
            raise _Unreadable("`<<` merges only mappings. Give it an alias of one.")
        return {key: item for source in reversed(sources) for key, item in source.items()}


def _is_fraction(key: str) -> bool:
    return re.fullmatch(r"[0-9]+([eE][-+]?[0-9]+)?", key) is not None
