"""Export a history as one long table, in CSV or within JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import fields
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter

from orchestrator.analysis.history.analyze import History
from orchestrator.analysis.history.model import HistoryReport, Row
from orchestrator.results.csv_export import csv_text
from orchestrator.results.writer import json_text


def render_csv(history: History) -> str:
    """Return the long table, under a row of headings."""
    names = [field.name for field in fields(Row)]
    return csv_text(chain([names], map(attrgetter(*names), rows(history))))


def render_json(history: History) -> str:
    """Return the findings, the changes, the runs that were passed over and the long table."""
    report = HistoryReport.model_construct(
        findings=history.findings,
        events=tuple(history.inventory.events),
        passed_over=history.passed_over,
        rows=tuple(rows(history)),
    )
    return json_text(report)


def rows(history: History) -> Iterator[Row]:
    """Yield a row for each metric of each benchmark on each device or node in each run, oldest first."""
    for snapshot in history.fleet.snapshots:
        when = f"{datetime.fromtimestamp(snapshot.unix_seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
        figures = (
            [None if math.isnan(each) else each for each in entry] for entry in snapshot.figures.tolist()
        )
        for entry, (key, subject) in enumerate(snapshot.setup.entries()):
            value, _, low, high, celsius = next(figures)
            status, _, reason = snapshot.failures.get(entry, "ok").partition(": ")
            yield Row(
                time=when,
                run=snapshot.run_id,
                node=subject.node,
                device=subject.id if subject.kind == "device" else None,
                model=key.model,
                benchmark=key.benchmark,
                setting=key.setting,
                metric=key.metric,
                case=key.case or None,
                value=value,
                ci95_low=low,
                ci95_high=high,
                unit=key.unit,
                better=key.better,
                status=status,
                reason=reason or None,
                fingerprint=key.fingerprint,
                image=snapshot.setup.software.get(key.benchmark, {}).get("image"),
                driver=subject.facts.get("driver"),
                firmware=subject.facts.get("firmware"),
                kernel=subject.facts.get("kernel"),
                power_limit=subject.facts.get("power limit"),
                temperature_celsius=celsius,
            )
