"""Lay out the chart of a metric against a benchmark's cases. The macro `curve` in `charts.html.j2` draws it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from orchestrator import safe_read
from orchestrator.report.charts import Axis, compact
from orchestrator.report.table_layout import figure
from orchestrator.schema.metric import Cases, Estimate, Metric

MAX_TICKS = 6
LINEAR_UP_TO = 100
"""The widest ratio between values that a chart shows on a linear vertical axis."""
_BINARY_PREFIXES = ("", "Ki", "Mi", "Gi", "Ti")


class Dot(NamedTuple):
    """One case of one line. Positions are percentages from the chart's top left corner."""

    x: float
    y: float
    interval: tuple[float, float] | None
    title: str
    standing: str = ""
    """The CSS class of a case that was scored, or that broke the limits."""


class Curve(NamedTuple):
    """A chart of one metric against the cases, with a line for each run."""

    title: str
    note: str
    x_title: str
    x: Axis
    y: Axis
    lines: Sequence[tuple[str, Sequence[Dot]]]
    """Each line's CSS class and its dots, from left to right."""
    is_main: bool = False
    """Whether it is drawn larger than a benchmark's other charts."""


def curve(
    metric: Metric, cases: Cases, runs: Mapping[str, Estimate], tones: Mapping[str, str]
) -> Curve | None:
    """Return the chart of a metric in some runs, or None if no case has a value."""
    labels = list(dict.fromkeys(case for found in runs.values() for case in found.cases))
    every = [each for found in runs.values() for each in found.cases.values()]
    if not (values := [each.value for each in every if each.value is not None]):
        return None
    (x, places), (y, scale) = _horizontal(labels), _vertical(values, _interval_ends(every))

    def height(value: float) -> float:
        return round(100 - y.at(scale(value)), 1)

    lines = []
    for run, found in runs.items():
        dots = [
            Dot(
                x=places[case],
                y=height(each.value),
                interval=(height(each.ci95[0]), height(each.ci95[1])) if each.ci95 else None,
                title=f"{run} {cases.name} {case}: {figure(each.value)} {metric.unit}".strip(),
                standing=each.standing or "",
            )
            for case, each in found.cases.items()
            if each.value is not None
        ]
        lines.append((tones.get(run, ""), sorted(dots, key=lambda dot: dot.x)))
    note = ", ".join(filter(None, (metric.unit, metric.better and f"{metric.better} is better")))
    return Curve(metric_title(metric), note, cases_title(cases), x, y, lines)


def trade_off(
    x: Metric,
    y: Metric,
    cases: Cases,
    runs: Mapping[str, tuple[Estimate, Estimate]],
    tones: Mapping[str, str],
) -> Curve | None:
    """Return the chart of one metric against another, with each run's cases joined in their order."""
    points = {
        run: [
            (case, along, up.value, up)
            for case, up in ys.cases.items()
            if up.value is not None and (along := xs.cases.get(case, Estimate()).value) is not None
        ]
        for run, (xs, ys) in runs.items()
    }
    if not (every := [point for own in points.values() for point in own]):
        return None
    ends = _interval_ends(found for _, _, _, found in every)
    across = Axis.over([0, *(1.02 * along for _, along, _, _ in every)])
    upward = Axis.over([0, *ends, *(1.02 * value for _, _, value, _ in every)])

    def dot(run: str, case: str, along: float, value: float, found: Estimate) -> Dot:
        low, high = (round(100 - upward.at(end), 1) for end in found.ci95 or (value, value))
        title = f"{run} {cases.name} {case}: {figure(value)} {y.unit} at {figure(along)} {x.unit}"
        height = round(100 - upward.at(value), 1)
        return Dot(across.at(along), height, found.ci95 and (low, high), title.strip(), found.standing or "")

    lines = [(tones.get(run, ""), [dot(run, *point) for point in own]) for run, own in points.items()]
    key = "the large dot is scored, and pale ones break the limits" if cases.limits else ""
    note = ", ".join(filter(None, (y.unit, key)))
    title = f"{metric_title(y)} against {metric_title(x)}"
    return Curve(title, note, metric_label(x), across, upward, lines, is_main=True)


def metric_title(metric: Metric) -> str:
    """Return a metric's name, with its statistic if that is a percentile and the name doesn't end in it."""
    is_said = metric.quantile is None or metric.name.endswith(metric.statistic)
    return metric.name if is_said else f"{metric.name} {metric.statistic}"


def metric_label(metric: Metric) -> str:
    """Return a metric's title with its unit, for an axis or a column."""
    return f"{metric_title(metric)} ({metric.unit})" if metric.unit else metric_title(metric)


def cases_title(cases: Cases) -> str:
    """Return what the cases differ in, with its unit."""
    return f"{cases.name} ({cases.unit})" if cases.unit else cases.name


def _horizontal(labels: Sequence[str]) -> tuple[Axis, dict[str, float]]:
    """Return the axis and each case's place on it. Numbers are to scale, and words are evenly spaced."""
    numbers = {label: number for label in labels if (number := _number(label)) is not None}
    shown = {label: safe_read.text(label, 14) for label in labels}
    along = {label: float(position) for position, label in enumerate(labels)}
    if len(set(numbers.values())) == len(labels):
        low, high = min(numbers.values()), max(numbers.values())
        middle = sorted(numbers.values())[len(numbers) // 2]
        is_logarithmic = low > 0 and high >= 8 * low and middle < 0.4 * (low + high)
        along = {label: math.log2(n) if is_logarithmic else n for label, n in numbers.items()}
        is_binary = low >= 1 and high >= 1 << 14 and all(math.log2(n).is_integer() for n in numbers.values())
        shown = {label: _binary(n) if is_binary else compact(n) for label, n in numbers.items()}
    first, last = min(along.values()), max(along.values())
    margin = (last - first) / 25 or 1
    bare = Axis(first - margin, last + margin, ())
    places = {label: bare.at(position) for label, position in along.items()}
    ticks: list[tuple[float, str]] = []
    for label in sorted(places, key=places.__getitem__, reverse=True):
        if not ticks or ticks[-1][0] - places[label] >= 85 / MAX_TICKS:
            ticks.append((places[label], shown[label]))
    return Axis(bare.low, bare.high, tuple(reversed(ticks))), places


def _interval_ends(estimates: Iterable[Estimate]) -> list[float]:
    """Return the ends of the error bars, without the absurd ones that an edited run may have."""
    return [end for each in estimates for end in each.ci95 or () if abs(end) <= safe_read.LARGEST]


def _vertical(values: Sequence[float], ends: Sequence[float]) -> tuple[Axis, Callable[[float], float]]:
    """Return an axis that covers the values and their error bars' `ends`, and the function that scales a value.

    The values alone decide whether it is logarithmic. If it is, a bar that reaches zero runs to its bottom.
    """
    low, high = min(values), max(values)
    if low <= 0 or high <= LINEAR_UP_TO * low:
        return Axis.over([0, low, 1.02 * high, *ends]), float
    powers = [math.log10(value) for value in (low, high, *ends) if value > 0]
    first, last = math.floor(min(powers)), math.ceil(max(powers))
    bare, step = Axis(first, last, ()), math.ceil((last - first) / MAX_TICKS)
    ticks = tuple((bare.at(power), compact(10.0**power)) for power in range(first, last + 1, step))
    return Axis(first, last, ticks), lambda value: math.log10(max(value, safe_read.SMALLEST))


def _number(label: str) -> float | None:
    try:
        return safe_read.finite(float(label))
    except ValueError:
        return None


def _binary(power_of_two: float) -> str:
    step = min(int(math.log2(power_of_two)) // 10, len(_BINARY_PREFIXES) - 1)
    return f"{power_of_two / 1024**step:g}{_BINARY_PREFIXES[step]}"
