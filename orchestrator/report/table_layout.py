"""Lay out a table once, to show it as text, Markdown or HTML."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from orchestrator.report import escape

T = TypeVar("T")
UNKNOWN = "-"


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None
    """The cell's number, if it has one. Such a cell aligns right, and sorts by this value."""
    tone: str = ""
    """The CSS class in a page: `good`, `bad`, `warn`, `quiet`, `code`, or `aside` for small print."""
    anchor: str = ""
    """The id of the element that the cell links to in a page."""


@dataclass(frozen=True)
class Table:
    """A table's headers and cells, which can be shown as text or Markdown, or given to a template."""

    headers: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]

    @property
    def numeric(self) -> list[bool]:
        return [any(row[i].value is not None for row in self.rows) for i in range(len(self.headers))]

    def text(self) -> str:
        return "\n".join("  ".join(row).rstrip() for row in self._padded(escape.line))

    def markdown(self) -> str:
        head, *body = self._padded(escape.markdown)
        ends = [":" if numeric else "-" for numeric in self.numeric]
        rule = ["-" * max(2, len(title) - 1) + end for title, end in zip(head, ends, strict=True)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))

    def _padded(self, clean: Callable[[str], str]) -> list[list[str]]:
        texts = [self.headers, *([cell.text for cell in row] for row in self.rows)]
        rows = [[clean(text) for text in row] for row in texts]
        widths, numeric = [max(map(_width, column)) for column in zip(*rows, strict=True)], self.numeric
        return [[_pad(*cell) for cell in zip(row, widths, numeric, strict=True)] for row in rows]


@dataclass(frozen=True)
class Columns(Generic[T]):
    """A table's columns, each as a title and a function that makes an item's cell, or None if unknown."""

    cells: Mapping[str, Callable[[T], Cell | str | None]]
    always: Collection[str] = ()
    """The columns that stay even when all their cells are unknown."""

    def table(self, items: Iterable[T]) -> Table:
        rows = [{title: make(item) for title, make in self.cells.items()} for item in items]
        kept = [title for title in self.cells if title in self.always or any(row[title] for row in rows)]
        return Table(tuple(kept), tuple(tuple(_cell(row[title]) for title in kept) for row in rows))


def figure(value: float) -> str:
    """Format a number with enough digits to tell results apart, and no more than could mean anything."""
    size = abs(value)
    if size >= 1e15 or 0 < size < 1e-4:
        return f"{value:.3e}"
    return f"{value:.0f}" if size >= 1e5 else f"{value:.2f}" if size >= 10 or not size else f"{value:#.4g}"


def number(value: float | None, show: str | Callable[[float], str] = figure) -> Cell | None:
    """Return a cell for a number, or None without one. `show` is a function, or a template such as `{:.1%}`."""
    if value is None:
        return None
    return Cell(show.format(value) if isinstance(show, str) else show(value), value)


def pairs_text(pairs: Sequence[tuple[str, str]]) -> str:
    """Format names and values as aligned text, with one pair on each line."""
    width = max((_width(escape.line(name)) for name, _ in pairs), default=0) + 1
    return "\n".join(
        f"{_pad(escape.line(name) + ':', width, False)} {escape.line(text)}" for name, text in pairs
    )


def _cell(made: Cell | str | None) -> Cell:
    return made if isinstance(made, Cell) else Cell(made) if made else Cell(UNKNOWN, tone="unknown")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _pad(text: str, width: int, right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding
