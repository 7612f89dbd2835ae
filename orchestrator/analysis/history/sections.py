"""Build a history's sentences and tables, which its text and its page share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orchestrator.analysis.history.analyze import History
from orchestrator.analysis.history.levels import SeriesFit
from orchestrator.analysis.history.model import Effect, FleetEvent, HistoryFinding, date_text
from orchestrator.analysis.history.series import DAY
from orchestrator.analysis.history.snapshot import SeriesKey, distinct_setups
from orchestrator.report.table_layout import Columns, Table, figure, number
from orchestrator.schema.metric import RATE
from orchestrator.terminal import count, some

MAX_EFFECTS = 8
STALE_DAYS = 2


def headline(history: History) -> str:
    """Return a sentence that says whether any finding is still open."""
    if standing := len(history.standing):
        return f"{count(standing, 'finding stands', 'findings stand')}."
    if not any((fit.series.present.sum(0) > 1).any() for fit in history.fits):
        return "There is nothing to compare yet: no benchmark has run twice on the same hardware."
    return "No regression stands."


def coverage(history: History) -> str:
    """Return how many runs, nodes and devices the history has, and its dates."""
    fleet = history.fleet
    devices = {device.id for setup in distinct_setups(fleet.snapshots) for device in setup.devices}
    return (
        f"{count(len(fleet.snapshots), 'run')} of {count(len(devices), 'device')} in "
        f"{count(len(fleet.runs_by_node), 'node')}, from {date_text(fleet.times[0])} to "
        f"{date_text(fleet.times[-1])} UTC."
    )


def age_notice(history: History, now_unix_seconds: float) -> str:
    """Return a sentence if the newest run is too old to tell how the fleet is now."""
    days = int((now_unix_seconds - history.fleet.times[-1]) / DAY)
    return f"The newest run is {days} days old." if days >= STALE_DAYS else ""


def period(finding: HistoryFinding) -> str:
    """Return when a finding began, and when it was mended."""
    since = ("about " if finding.kind == "drift" else "") + date_text(finding.since_unix_seconds)
    if finding.until_unix_seconds is not None:
        return f"from {since} to {date_text(finding.until_unix_seconds)}"
    return f"since {since}"


def evidence(finding: HistoryFinding) -> list[str]:
    """Return what moved, what changed at the same time, and how sure that is."""
    if finding.kind == "failure":
        lines = [f"{some([effect.benchmark for effect in finding.effects])}: {finding.detail}"]
    else:
        lines = [_effect(effect, finding) for effect in finding.effects[:MAX_EFFECTS]]
        if more := finding.effects[MAX_EFFECTS:]:
            lines.append(f"Also {some([label(effect) for effect in more])}.")
        lines.append(finding.detail)
    if finding.causes:
        lines.append(f"Changed at that time: {'; '.join(map(str, finding.causes))}.")
    elif finding.kind != "missing":
        lines.append("Nothing that the runs record changed at that time.")
    if finding.kind != "missing":
        lines.append(f"First seen in the run {finding.run}.")
    if finding.noise_assumed:
        lines.append("The history is too short to show its own noise, so 1% or more is assumed.")
    if finding.note:
        lines.append(f"Note: {finding.note}")
    return [line for line in lines if line]


def label(key: SeriesKey | Effect) -> str:
    """Return a benchmark's name, with the metric unless that is its rate, and the case."""
    return " ".join(
        filter(None, [key.benchmark, "" if key.metric in (RATE, key.benchmark) else key.metric, key.case])
    )


def events_table(events: Sequence[FleetEvent]) -> Table:
    """Return a row for each change in the hardware, the software or a benchmark."""
    columns: Columns[FleetEvent] = Columns(
        {
            "when": lambda event: date_text(event.unix_seconds),
            "nodes": lambda event: some(event.nodes, 2),
            "benchmarks": lambda event: some(event.benchmarks, 2),
            "change": lambda event: event.text,
        }
    )
    return columns.table(events)


def series_table(history: History) -> Table:
    """Return a row for each metric with a direction that is still measured, with its newest median."""
    current = {key for _, _, key, _ in history.latest_entries() if key.is_charted}
    fits = [fit for fit in history.fits if fit.series.key in current]
    several_models = len({fit.series.key.model.rpartition(" x ")[2] for fit in fits}) > 1
    columns: Columns[SeriesFit] = Columns(
        {
            "benchmark": lambda fit: label(fit.series.key),
            "setting": lambda fit: fit.series.key.setting,
            "hardware": lambda fit: fit.series.key.model if several_models else None,
            "runs": lambda fit: number(int(fit.series.present.sum(0).max()), "{}"),
            "latest": lambda fit: number(float(np.median(fit.series.newest(fit.series.values)))),
            "unit": lambda fit: fit.series.key.unit,
            "since first": lambda fit: number(_since_first(fit), "{:+z.1%}"),
            "noise": lambda fit: number(fit.noise, "{:.1%}") if fit.learned else None,
        }
    )
    return columns.table(sorted(fits, key=lambda fit: fit.series.key.benchmark))


def _since_first(fit: SeriesFit) -> float | None:
    return float(np.median(fit.series.newest(fit.changes))) if len(fit.series.rounds) > 1 else None


def _effect(effect: Effect, finding: HistoryFinding) -> str:
    text = (
        f"{label(effect)}: {figure(effect.before or 0)} -> {figure(effect.after or 0)} {effect.unit}".strip()
    )
    if effect.change is None or effect.remaining is None:
        return text
    is_partly_regained = finding.state != "mended" and abs(effect.change - effect.remaining) >= 0.005
    return f"{text} ({effect.change:+.1%}{f', now {effect.remaining:+.1%}' if is_partly_regained else ''})"
