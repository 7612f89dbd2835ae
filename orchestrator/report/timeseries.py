"""Plot a benchmark's rate, loss, power and clocks over time, from the raw files of a few of its launches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from statistics import fmean, median
from typing import NamedTuple

from orchestrator.report.charts import Line, Plot, Point
from orchestrator.results import telemetry
from orchestrator.results.outliers import place
from orchestrator.results.reader import Run
from orchestrator.results.samples import Sample
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.summary import BenchmarkSummary

MAX_LINES = 8
MAX_POINTS = 90


class Traces(NamedTuple):
    """The plots of one benchmark against time."""

    plots: Sequence[Plot]
    launches: int
    """The number of launches that are drawn."""
    marked: dict[str, list[str]]
    """The drawn launches that are outliers or failures, by the CSS class that marks them."""


class _Trace(NamedTuple):
    """One launch's lines, thinned out, against the seconds since its first sample began."""

    seconds: float
    warmup_seconds: float
    rate: Line
    loss: Line
    power: list[Line]
    clock: list[Line]
    utilization: list[Line]


def traces(run: Run, benchmark: BenchmarkSummary, results: Sequence[LaunchResult]) -> Traces:
    """Return a benchmark's plots, drawn from up to `MAX_LINES` launches that include its outliers and failures."""
    outliers = {(device.node, device.id) for device in benchmark.devices if device.outlier}
    slow_nodes = {node.node for node in benchmark.nodes if node.outlier}

    def stands_out(result: LaunchResult) -> bool:
        slow = result.node in slow_nodes or any((result.node, d.id) in outliers for d in result.devices)
        return slow or result.status != "ok"

    # Outliers and failures take up to half the lines, which leaves healthy launches to compare them with.
    in_turn = sorted((r for r in results if r.reports), key=lambda result: (result.repeat, result.slot))
    odd = list({result.slot: result for result in reversed(in_turn) if stands_out(result)}.values())[::-1]
    sound = [result for result in in_turn if not stands_out(result)]
    odd = odd[: max(MAX_LINES // 2, MAX_LINES - len(sound))]
    found = [_trace(run, result, "") for result in sound[: MAX_LINES - len(odd)]]
    found += [_trace(run, result, "warn" if result.status == "ok" else "bad") for result in odd]
    drawn = [trace for trace in found if trace]
    if not drawn:
        return Traces((), 0, {})
    span = max(trace.seconds for trace in drawn), median(trace.warmup_seconds for trace in drawn)
    plots = [
        # A rate that was refused is not shown, even as a line.
        Plot.of(
            "Rate",
            run.plan.benchmark(benchmark.name).unit,
            [trace.rate for trace in drawn if trace.rate.tone != "bad"],
            *span,
        ),
        Plot.of("Loss", "", [trace.loss for trace in drawn], *span, zero=False),
        Plot.of("Power", "W", [line for trace in drawn for line in trace.power], *span),
        Plot.of("Clock", "MHz", [line for trace in drawn for line in trace.clock], *span),
    ]
    if not any(plots[2:]):  # a CPU has no readings of power or clock
        plots.append(Plot.of("Utilization", "%", [line for t in drawn for line in t.utilization], *span))
    marked: dict[str, list[str]] = {}
    for line in (trace.rate for trace in drawn if trace.rate.tone):
        marked.setdefault(line.tone, []).append(line.title)
    return Traces([plot for plot in plots if plot], len(drawn), marked)


def _trace(run: Run, result: LaunchResult, tone: str) -> _Trace | None:
    samples = [sample for sample in run.samples(result).all if sample.plausible]
    while samples and samples[-1].phase == "hold":
        samples.pop()
    if not samples:
        return None
    ends = list(accumulate(sample.seconds for sample in samples))
    seconds, title = ends[-1], place(result, len(run.env.nodes) > 1)
    losses = [(end, s.loss) for end, s in zip(ends, samples, strict=True) if s.loss is not None]
    first_end = samples[0].end_unix_seconds
    origin = first_end - samples[0].seconds if first_end else result.start_unix_seconds
    readings = run.telemetry(result)

    def sensor(field: str) -> list[Line]:
        each = ((d, telemetry.series(readings, d.id, field)) for d in result.devices[:MAX_LINES])
        points = ((d, _means(((t - origin, y) for t, y in found), seconds)) for d, found in each)
        return [Line(line, device.label, tone) for device, line in points if len(line) > 1]

    return _Trace(
        seconds=seconds,
        warmup_seconds=_warmup_seconds(result, seconds),
        rate=Line(list(_rates(samples, ends)), title, tone),
        loss=Line(_means(losses, seconds), title, tone),
        power=sensor("power_watts"),
        clock=sensor("clock_mhz"),
        utilization=sensor("utilization_pct"),
    )


def _warmup_seconds(result: LaunchResult, seconds: float) -> float:
    """Return how much of a launch's start to shade. With cases, each has its own warm-up, and none is shaded."""
    measured = result.measurement
    return max(0.0, seconds - measured.seconds) if measured and not measured.cases else 0.0


def _rates(samples: Sequence[Sample], ends: Sequence[float]) -> Iterator[Point]:
    """Yield the rate in each time slice of a launch. A sample that spans several slices is drawn level."""
    width, start = ends[-1] / MAX_POINTS, 0.0
    for _, grouped in groupby(zip(ends, samples, strict=True), key=lambda pair: pair[0] // width):
        group = list(grouped)
        end = group[-1][0]
        rate = sum(sample.units for _, sample in group) / sum(sample.seconds for _, sample in group)
        if not start or end - start > 4 * width:
            yield start, rate
        yield end, rate
        start = end


def _means(points: Iterable[Point], seconds: float) -> list[Point]:
    within = ((x, y) for x, y in points if 0 <= x <= seconds and math.isfinite(y))
    slices = [list(group) for _, group in groupby(within, key=lambda point: point[0] * MAX_POINTS // seconds)]
    return [(fmean(x for x, _ in group), fmean(y for _, y in group)) for group in slices]
