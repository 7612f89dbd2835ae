"""Render the report as JSON or CSV, with every digit, for programs and spreadsheets."""

from __future__ import annotations

from orchestrator.report.overview import audit_notice
from orchestrator.results.csv_export import csv_text
from orchestrator.results.frames import BENCHMARK_COLUMNS, benchmark_row
from orchestrator.results.reader import Run
from orchestrator.results.writer import json_text


def render_json(run: Run) -> str:
    return json_text(run.summary)


def render_csv(run: Run) -> str:
    """Return a row for each benchmark and no others, so what holds for the whole run is in columns."""
    summary = run.summary
    audit = {"audit_failure": audit_notice(run)} if run.audit_failures else {}
    shared = {"notice": " ".join(summary.notices), **{f"score:{s.name}": s.score for s in summary.scores}}
    rows = [audit | benchmark_row(benchmark) | shared for benchmark in summary.benchmarks]
    header = dict.fromkeys([*audit, *BENCHMARK_COLUMNS, *shared, *(key for row in rows for key in row)])
    return csv_text([header, *([row.get(key) for key in header] for row in rows)])
