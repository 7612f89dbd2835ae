"""Plain aligned columns, which read the same in a terminal, a pipe and a batch job's log."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.terminal import printable


def columns(rows: Sequence[Sequence[str]]) -> str:
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
