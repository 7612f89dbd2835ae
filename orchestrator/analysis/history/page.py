"""Render a history as one HTML file. Its size grows with the nodes and the findings, and not with the runs."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.history import sections
from orchestrator.analysis.history.analyze import History
from orchestrator.analysis.history.charts import Chart, Trace, chart, time_axis, value_axis
from orchestrator.analysis.history.inventory import BREAK
from orchestrator.analysis.history.model import FleetEvent, HistoryFinding
from orchestrator.analysis.history.series import Series
from orchestrator.report.charts import Axis
from orchestrator.report.html_page import render_page

TEMPLATE = Path(__file__).parent / "templates" / "history.html.j2"
MAX_FINDING_CHARTS = 24
MAX_LISTED = 200
CONTEXT_ROUNDS = 30
"""How much of the time before a finding its chart shows, at least."""
NODE_POINTS = 40
NODE_RANGE = (-0.2, 0.1)
"""One node that is far off must not flatten the charts of the others."""


@dataclass(frozen=True)
class Panel:
    """A chart under a caption."""

    title: str
    note: str
    chart: Chart
    tone: str = ""


def render(history: History) -> str:
    """Return a history's HTML page."""
    fleet, standing = history.fleet, history.standing
    others = [finding for finding in history.findings if finding.state != "standing"]
    x = time_axis(fleet.times[0], fleet.times[-1])
    panels = [_finding_panel(history, each) for each in (*standing, *others)[:MAX_FINDING_CHARTS]]
    return render_page(
        TEMPLATE,
        history=history,
        sections=sections,
        notice=sections.age_notice(history, time.time()),
        others=others,
        limit=MAX_LISTED,
        panels={finding.id: panel for finding, panel in zip((*standing, *others), panels, strict=False)},
        affected=len({node for finding in standing for node in finding.nodes}),
        benchmarks=list(_benchmark_panels(history, x)),
        nodes=_node_panels(history, x) if len(fleet.runs_by_node) > 1 else [],
    )


def _finding_panel(history: History, finding: HistoryFinding) -> Panel | None:
    """Return the finding's largest effect, with the affected subjects drawn against the others."""
    if not finding.effects or (position := finding.effects[0].series) is None:
        return None
    fit = next(fit for fit in history.fits if fit.series is history.fleet.series[position])
    series, times = fit.series, history.fleet.round_times[fit.series.rounds]
    row = int(np.searchsorted(times, finding.since_unix_seconds))
    first = max(row - max(CONTEXT_ROUNDS, (len(times) - row) // 2), 0)
    affected, values = np.isin(series.subjects, finding.subjects), series.values[first:]
    traces = [
        Trace(times[first:], values[:, ~affected], "quiet"),
        Trace(times[first:], values[:, affected], "bad" if finding.state == "standing" else "s1"),
    ]
    events = _events(history, finding.nodes, series.key.benchmark)
    events.sort(key=lambda event: abs(event.unix_seconds - finding.since_unix_seconds))
    drawn = chart(traces, time_axis(times[first], times[-1]), value_axis(traces), events)
    return Panel(
        sections.label(series.key),
        series.key.unit + (", with the others in grey" * (not affected.all())),
        drawn,
    )


def _benchmark_panels(history: History, x: Axis) -> Iterator[Panel]:
    """Yield a chart for each metric with a direction. The series on the two sides of a break share one."""
    families: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for series in (fit.series for fit in history.fits if fit.series.key.is_charted):
        key = series.key
        note = f"{key.unit}{', lower is better' * (key.better == 'lower')} · {key.setting} · {key.model}"
        families[sections.label(key), note].append(series)
    for (title, note), family in sorted(families.items()):
        traces = [Trace(history.fleet.round_times[series.rounds], series.values) for series in family]
        nodes = {node for series in family for each in series.placements for node in each.subject.nodes}
        events = _events(history, nodes, family[0].key.benchmark)
        events.sort(key=lambda event: (event.what != BREAK, -len(event.nodes), -event.unix_seconds))
        yield Panel(title, note, chart(traces, x, value_axis(traces), events))


def _node_panels(history: History, x: Axis) -> list[Panel]:
    """Return a small chart of each node, on one scale. Those with a finding of their own come first."""
    traces = {node: Trace(history.fleet.round_times, gains) for node, gains in _node_gains(history).items()}
    if not traces:
        return []
    clipped = [Trace(trace.times, np.clip(trace.values, *NODE_RANGE)) for trace in traces.values()]
    y = value_axis(clipped, percent=True)
    own, shared = (
        {n for f in history.standing if (f.scope == "fleet") == wide for n in f.nodes}
        for wide in (False, True)
    )
    panels = []
    for node, trace in sorted(traces.items(), key=lambda item: (item[0] not in own, item[0])):
        newest = trace.values[~np.isnan(trace.values).all(axis=1)][-1]
        tone = "bad" if node in own else "warn" if node in shared else ""
        drawn = chart([trace], x, y, max_points=NODE_POINTS)
        panels.append(Panel(node, f"{np.nanmin(newest):+z.1%}", drawn, tone))
    return panels


def _node_gains(history: History) -> dict[str, NDArray[np.float64]]:
    """Return each node's change from its first level, by round and device, as the mean over its benchmarks."""
    numbers: dict[tuple[str, str], int] = {}
    fits = [fit for fit in history.fits if fit.series.key.is_charted]
    by_placement = [
        np.array(
            [numbers.setdefault((p.subject.node, p.subject.id), len(numbers)) for p in fit.series.placements]
        )
        for fit in fits
    ]
    totals, counts = np.zeros((2, len(history.fleet.round_times), len(numbers)))
    for fit, columns in zip(fits, by_placement, strict=True):
        present = fit.series.present
        cells = fit.series.rounds[np.nonzero(present)[0]], columns[fit.series.placement[present]]
        totals[cells] += (fit.scaled - fit.baselines)[present]
        counts[cells] += 1
    means = np.expm1(np.divide(totals, counts, out=np.full(totals.shape, np.nan), where=counts > 0))
    by_node = defaultdict(list)
    for (node, _), column in numbers.items():
        if node in history.fleet.runs_by_node and counts[:, column].any():
            by_node[node].append(column)
    return {node: means[:, own] for node, own in by_node.items()}


def _events(history: History, nodes: Collection[str], benchmark: str) -> list[FleetEvent]:
    nodes = set(nodes)
    concerned = (event for event in history.inventory.events if not nodes.isdisjoint(event.nodes))
    return [event for event in concerned if benchmark in event.benchmarks or not event.benchmarks]
