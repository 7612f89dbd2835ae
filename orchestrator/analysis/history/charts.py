"""Lay out a history's charts: figures against dates, with the changes marked. The page's template draws them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.history.inventory import BREAK
from orchestrator.analysis.history.model import FleetEvent, date_text
from orchestrator.analysis.history.series import DAY, HOUR, median
from orchestrator.report.charts import Axis, compact
from orchestrator.terminal import some

MAX_POINTS = 120
MAX_TICKS = 5
LABEL_GAP = 18
"""In percent of a chart's width: how much room the label of a change needs."""
_STEPS_SECONDS = (
    1,
    5,
    15,
    60,
    300,
    900,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
    2 * DAY,
    7 * DAY,
    14 * DAY,
)


@dataclass(frozen=True, eq=False)
class Trace:
    """The figures of several subjects, with a row for each time. It is drawn as their median and their range."""

    times: NDArray[np.float64]
    values: NDArray[np.float64]
    tone: str = ""


@dataclass(frozen=True)
class Marker:
    """A vertical line at one or more changes."""

    at: float
    title: str
    label: str
    tone: str


@dataclass(frozen=True)
class Chart:
    """Traces as SVG points in a square of 100 by 100: the tone, the median and the outline of the range."""

    x: Axis
    y: Axis
    shapes: Sequence[tuple[str, str, str]]
    markers: Sequence[Marker]


def chart(
    traces: Sequence[Trace], x: Axis, y: Axis, events: Sequence[FleetEvent] = (), max_points: int = MAX_POINTS
) -> Chart:
    """Return a chart of traces on these axes, with a marker for the events that fall within them."""
    shapes = []
    for trace in traces:
        if points := list(_thinned(trace, x, max_points)):
            middle, low, high = ([f"{p[0]:g},{100 - y.at(p[n]):.3g}" for p in points] for n in (1, 2, 3))
            # The first point comes twice, so that a lone one still shows.
            shapes.append(
                (
                    trace.tone,
                    " ".join([middle[0], *middle]),
                    "" if low == high else " ".join(low + high[::-1]),
                )
            )
    return Chart(x, y, shapes, list(_markers(events, x)))


def value_axis(traces: Sequence[Trace], percent: bool = False) -> Axis:
    """Return an axis that covers the traces and at least 4%, so that a steady figure looks steady."""
    known = np.concatenate([trace.values[~np.isnan(trace.values)] for trace in traces])
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    middle = (low + high) / 2
    margin = 0.02 * (1 if percent else abs(middle))
    label = (lambda value: f"{100 * value:+zg}%".replace("+0%", "0%")) if percent else compact
    return Axis.over([low, high, middle - margin, middle + margin], label)


def time_axis(first: float, last: float) -> Axis:
    """Return an axis with ticks at round times, days, months or years in UTC."""
    margin = (last - first) / 50 or HOUR
    bare = Axis(first - margin, last + margin, ())
    span = bare.high - bare.low
    if step := next((each for each in _STEPS_SECONDS if span <= each * MAX_TICKS), None):
        numbers = range(math.ceil(bare.low / step), math.floor(bare.high / step) + 1)
        dates = [datetime.fromtimestamp(number * step, UTC) for number in numbers]
        shown = "%b %-d" if step >= DAY else "%H:%M" if step >= 60 else "%H:%M:%S"
    else:
        least = span / (30 * DAY * MAX_TICKS)
        months = next((each for each in (1, 2, 3, 6) if each >= least), 12 * math.ceil(least / 12))
        years = [datetime.fromtimestamp(end, UTC).year for end in (first, last)]
        numbers = range(12 * years[0], 12 * years[1] + 13, months)
        dates = [datetime(number // 12, number % 12 + 1, 1, tzinfo=UTC) for number in numbers]
        shown = "%Y" if months >= 12 else "%b %Y"
    inside = [date for date in dates if bare.low <= date.timestamp() <= bare.high]
    ticks = (
        (bare.at(d.timestamp()), f"{d:{'%b %-d' if 'H' in shown and not d.timestamp() % DAY else shown}}")
        for d in inside
    )
    return Axis(bare.low, bare.high, tuple(ticks))


def _thinned(trace: Trace, x: Axis, max_points: int) -> Iterator[tuple[float, float, float, float]]:
    """Yield the position, the median, the lowest and the highest of each slice of time that has a figure."""
    kept = ~np.isnan(trace.values).all(axis=1) & (trace.times >= x.low)
    if not kept.any():
        return
    times, values = trace.times[kept], trace.values[kept]
    slices = (
        (times - x.low) * max_points // (x.high - x.low) if len(times) > max_points else np.arange(len(times))
    )
    slices[-1] += 1  # the newest run is never averaged away
    starts = np.unique(slices, return_index=True)[1]
    sizes = np.diff(starts, append=len(times))
    yield from zip(
        map(x.at, (np.add.reduceat(times, starts) / sizes).tolist()),
        (np.add.reduceat(median(values, 1), starts) / sizes).tolist(),
        np.minimum.reduceat(np.nanmin(values, axis=1), starts).tolist(),
        np.maximum.reduceat(np.nanmax(values, axis=1), starts).tolist(),
        strict=True,
    )


def _markers(events: Sequence[FleetEvent], x: Axis) -> Iterator[Marker]:
    """Yield a marker for each place with events. The first events get a line and a label, as room allows."""
    places: dict[int, list[FleetEvent]] = defaultdict(list)
    for event in events:
        if x.low <= event.unix_seconds <= x.high:
            places[round(x.at(event.unix_seconds))].append(event)
    labelled: list[float] = []
    for own in places.values():
        at, what = x.at(own[0].unix_seconds), own[0].what
        lines = [f"{date_text(each.unix_seconds)} on {some(each.nodes, 2)}: {each.text}" for each in own[:5]]
        has_room = all(abs(at - other) >= LABEL_GAP for other in labelled)
        labelled += [at] * has_room
        tone = "break" if what == BREAK else "" if has_room else "minor"
        yield Marker(at, "\n".join(lines), what if has_room else "", tone)
