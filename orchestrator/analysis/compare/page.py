"""Render a comparison as one HTML file, with charts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.analysis.compare import sections
from orchestrator.analysis.compare.model import Comparison, MetricComparison, RankedRun
from orchestrator.analysis.significance import MIN_GAP, Ratio
from orchestrator.analysis.verify.signatures import CAVEAT
from orchestrator.report.charts import Axis, Mark, Row, Rows
from orchestrator.report.curves import Curve, curve, trade_off
from orchestrator.report.html_page import render_page
from orchestrator.schema.contract import Basis

TEMPLATE = Path(__file__).parent / "templates" / "comparison.html.j2"
LINEAR_UP_TO = 4.0
"""Beyond this ratio, either way, a chart's axis is logarithmic."""
MAX_TICKS = 6
MAX_LINES = 6
"""The number of colors that tell runs apart. The best runs are drawn, and the tables have all."""


def render(comparison: Comparison) -> str:
    """Return a comparison's HTML page."""
    having = {name for metric in comparison.metrics if metric.cases for name in metric.runs}
    drawn = [run.name for run in comparison.ranked if run.name in having][:MAX_LINES]
    tones = {name: f"s{number}" for number, name in enumerate(drawn, 1)}
    return render_page(
        TEMPLATE,
        comparison=comparison,
        sections=sections,
        signature_caveat=CAVEAT,
        ranks=_ranks(comparison),
        pairs=[(run, _pair(comparison, run)) for run in sections.challengers(comparison)],
        tones=tones,
        curves=_curves(comparison, tones),
        trade_offs=_trade_offs(comparison, tones),
        drops=_ratios(
            [(drop.benchmark, drop.ratio) for drop in sections.narrowest_first(comparison)], comparison.basis
        ),
    )


def _curves(
    comparison: Comparison, tones: Mapping[str, str]
) -> dict[str, list[tuple[MetricComparison, Curve]]]:
    """Return the charts of each benchmark that has cases, with a line for each run."""
    found = defaultdict(list)
    for metric in comparison.metrics:
        runs = {name: metric.runs[name] for name in reversed([*tones]) if name in metric.runs}
        if metric.cases and (chart := curve(metric.metric, metric.cases, runs, tones)):
            found[metric.benchmark].append((metric, chart))
    return dict(found)


def _trade_offs(comparison: Comparison, tones: Mapping[str, str]) -> dict[str, Curve | None]:
    """Return the chart of each benchmark whose cases have a `curve`."""
    metrics, found = {(m.benchmark, m.metric.name): m for m in comparison.metrics}, {}
    for (benchmark, name), y in metrics.items():
        if y.cases and (axes := y.cases.curve) and name == axes.y and (x := metrics.get((benchmark, axes.x))):
            runs = {
                run: (x.runs[run], y.runs[run])
                for run in reversed([*tones])
                if run in x.runs and run in y.runs
            }
            found[benchmark] = trade_off(x.metric, y.metric, y.cases, runs, tones)
    return found


def _ranks(comparison: Comparison) -> Rows | None:
    rows = []
    for run in comparison.ranked:
        if run.rank:
            ratio = run.ratios.get(comparison.basis)
            value, interval = (ratio.value, ratio.ci95) if ratio else (1.0, None)
            mark = Mark(value, interval, run.name, "good" if run.name == comparison.winner else "")
            rows.append(
                Row(sections.label(run), [mark], sections.digits(value) + ("" if ratio else " (baseline)"))
            )
    if len(rows) < 2:
        return None
    return Rows(rows, Axis.over([0, *(1.05 * row.marks[0].value for row in rows)], steps=6), None)


def _pair(comparison: Comparison, run: RankedRun) -> Rows | None:
    found = sections.benchmark_ratios(comparison, run)
    return _ratios([(benchmark.name, ratio) for benchmark, ratio in found], comparison.basis)


def _ratios(ratios: Sequence[tuple[str, Ratio]], basis: Basis) -> Rows | None:
    """Return a chart of dots with whiskers, around a line at 1."""
    if not ratios:
        return None
    values = [ratio.value for _, ratio in ratios]
    logarithmic = max(max(values), 1 / min(values)) > LINEAR_UP_TO
    place = math.log2 if logarithmic else float
    rows = []
    for name, ratio in ratios:
        interval = (place(ratio.ci95[0]), place(ratio.ci95[1])) if ratio.ci95 else None
        verdict = sections.verdict(ratio, basis)
        text = f"{sections.digits(ratio.value)} {verdict.text if verdict else ''}"
        rows.append(
            Row(name, [Mark(place(ratio.value), interval, text, sections.TONES[ratio.verdict])], text)
        )
    # One wild interval runs off the edge, and does not squeeze the others into a corner.
    low, high = min(*values, 1 - MIN_GAP), max(*values, 1 + MIN_GAP)
    ends = [min(max(end, low / 1.25), high * 1.25) for _, ratio in ratios for end in ratio.ci95 or ()]
    covered = [place(value) for value in (low, high, *ends)]
    return Rows(rows, _doublings(covered) if logarithmic else Axis.over(covered, steps=MAX_TICKS), place(1))


def _doublings(powers: Sequence[float]) -> Axis:
    step = math.ceil((max(powers) - min(powers)) / (MAX_TICKS - 1))
    low, high = step * math.floor(min(powers) / step), step * math.ceil(max(powers) / step)
    bare = Axis(low, high, ())
    labels = {
        power: f"{2.0**power:g}" if power >= 0 else f"1/{2.0**-power:g}"
        for power in range(low, high + 1, step)
    }
    return Axis(low, high, tuple((bare.at(power), label) for power, label in labels.items()))
