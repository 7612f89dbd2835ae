"""Compute where each mark of a chart goes. The macros of `charts.html.j2` draw them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from orchestrator.schema.metric import Interval

Point = tuple[float, float]
_SUFFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def compact(value: float) -> str:
    """Format a round number in few characters, for an axis."""
    scale, suffix = next((entry for entry in _SUFFIXES if 1e15 > abs(value) >= max(entry[0], 1e4)), (1, ""))
    return f"{value / scale:z.6g}{suffix}"


class Axis(NamedTuple):
    """A chart's linear axis, with its range and its ticks."""

    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]
    """The ticks, each as its position from `at` and its label."""

    @classmethod
    def over(
        cls,
        values: Iterable[float],
        label: Callable[[float], str] = compact,
        steps: int = 4,
        snug: bool = False,
    ) -> Axis:
        """Return an axis with round ticks that covers the values. If `snug`, it ends at the largest value."""
        found = list(values)
        low, high = min(found), max(found)
        if high - low <= 1e-4 * abs(high) + 1e-30:
            low, high = low - abs(low) / 10, high + (abs(high) / 10 or 1)
        power = 10.0 ** math.floor(math.log10((high - low) / steps))
        step = next(n * power for n in (1, 2, 2.5, 5, 10, 20) if n * power * steps >= (high - low) * 0.999999)
        first = math.floor(low / step + 1e-9)
        last = math.floor(high / step) if snug else math.ceil(high / step - 1e-9)
        bare = cls(first * step, high if snug else last * step, ())
        return cls(
            bare.low, bare.high, tuple((bare.at(n * step), label(n * step)) for n in range(first, last + 1))
        )

    def at(self, value: float) -> float:
        """Return a value's position on the axis, in percent of the axis's length."""
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0), 100), 1)


class Mark(NamedTuple):
    """One bar or dot, with its error bar."""

    value: float
    interval: Interval | None = None
    title: str = ""
    """The tooltip that shows under the pointer."""
    tone: str = ""
    """The CSS class: `good`, `bad`, `warn` or `quiet`, or `s1` to `s6` to tell series apart."""


class Row(NamedTuple):
    """One labelled row of bars or dots."""

    label: str
    marks: Sequence[Mark]
    text: str = ""
    """The figure in words, at the row's end."""


class Rows(NamedTuple):
    """A chart of labelled rows on one axis, drawn as bars or as dots."""

    rows: Sequence[Row]
    axis: Axis
    reference: float | None

    @classmethod
    def of(
        cls,
        rows: Sequence[Row],
        label: Callable[[float], str] = compact,
        include: Sequence[float] = (0,),
        reference: float | None = None,
    ) -> Rows:
        """Return a chart whose axis covers every mark and the values in `include`, with a line at `reference`."""
        values = [v for row in rows for mark in row.marks for v in (mark.value, *(mark.interval or ()))]
        return cls(rows, Axis.over([*values, *include], label), reference)


class Line(NamedTuple):
    """One series of a `Plot`."""

    points: Sequence[Point]
    title: str = ""
    tone: str = ""


class Plot(NamedTuple):
    """A line chart against time in seconds."""

    title: str
    unit: str
    lines: Sequence[Line]
    x: Axis
    y: Axis
    shaded_seconds: float

    @classmethod
    def of(
        cls,
        title: str,
        unit: str,
        lines: Sequence[Line],
        seconds: float,
        shaded_seconds: float,
        zero: bool = True,
    ) -> Plot | None:
        """Return a plot of the lines that have points, or None if none has any."""
        drawn = [line for line in lines if line.points]
        values = [y for line in drawn for _, y in line.points]
        if not values:
            return None
        y = Axis.over([0, *values] if zero else values)
        return cls(title, unit, drawn, Axis.over([0, seconds], snug=True), y, shaded_seconds)

    def path(self, line: Line) -> str:
        """Return a line's points for an SVG of 100 by 100. The first comes twice, so that a lone one shows."""
        points = [line.points[0], *line.points]
        return " ".join(f"{self.x.at(x):g},{100 - self.y.at(y):.4g}" for x, y in points)
