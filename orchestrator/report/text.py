"""Render the report for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

from orchestrator.report import escape, metric_tables, overview, tables
from orchestrator.report.caveats import Caveat, caveats
from orchestrator.report.severity import worst_first
from orchestrator.report.table_layout import pairs_text
from orchestrator.results.reader import Run

WIDTH = 110
MAX_DEVICES = 16


def render(run: Run) -> str:
    summary, benchmarks = run.summary, worst_first(run)
    further = {
        "Details": tables.details_table(benchmarks, tables.SETTINGS),
        "Tuning": tables.details_table(benchmarks, tables.TUNING),
        "Metrics": metric_tables.metrics_table(benchmarks),
        **metric_tables.cases_tables(benchmarks),
        "Nodes": tables.nodes_table(summary),
        "Groups of nodes": tables.groups_table(run, MAX_DEVICES),
        "Devices": tables.devices_table(summary, run.plan.target.arch, MAX_DEVICES),
    }
    attention = "\n".join(caveat_lines(caveats(run)))
    scores = tables.scores_table(run)
    notices = [escape.line(notice) for notice in (overview.outlier_notice(run), *summary.notices) if notice]
    blocks = [
        textwrap.fill(escape.line(overview.audit_notice(run)), WIDTH, break_on_hyphens=False),
        section("System", pairs_text([*overview.system(run), ("Run", overview.setting(run))])),
        section("Results", tables.results_table(benchmarks).text()),
        *(section(escape.line(title), table.text()) for title, table in further.items() if table.rows),
        section("Attention", attention) if attention else "",
        section("Named scores", scores.text()) if scores.rows else "",
        "\n".join([pairs_text(overview.totals(run)), *notices]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def wrap(text: str, first: str = "", others: str = "") -> str:
    """Return a text as a paragraph, with `first` before its first line and `others` before the rest."""
    wrapper = textwrap.TextWrapper(WIDTH, first, others, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(escape.line(text))


def section(title: str, body: str) -> str:
    """Return a text under an underlined title."""
    return f"{title}\n{'-' * len(title)}\n{body}"


def caveat_lines(found: Iterable[Caveat]) -> Iterator[str]:
    """Yield each caveat's evidence and advice, wrapped in a column beside its kind."""
    for caveat in found:
        label = f"{escape.line(caveat.kind):<11}  "
        indent = " " * len(label)
        for paragraph in filter(None, [*caveat.paragraphs, caveat.advice]):
            yield from wrap(paragraph, label, indent + "  ").splitlines()
            label = indent
        if caveat.log:
            yield f"{indent}Log: {escape.line(caveat.log)}"
