"""The report for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from orchestrator.report import columns, escape, outline
from orchestrator.report.outline import Finding
from orchestrator.report.table import pairs_text
from orchestrator.results.run import Run

WIDTH = 110
MAX_DEVICES = 16
MAX_EVIDENCE = 8


def render(run: Run) -> str:
    summary = run.summary
    further = {
        "Details": columns.details_table(summary, columns.SETTINGS),
        "Metrics": columns.metrics_table(summary),
        "Nodes": columns.nodes_table(summary),
        "Devices": columns.devices_table(summary, run.plan.target.arch, MAX_DEVICES),
    }
    attention = "\n".join(line for finding in outline.findings(run) for line in _finding(finding))
    blocks = [
        _section("System", pairs_text([*outline.system(run), ("Run", outline.setting(run))])),
        _section("Results", columns.results_table(summary).text()),
        *(_section(title, table.text()) for title, table in further.items() if table.rows),
        _section("Attention", attention) if attention else "",
        "\n".join([pairs_text(outline.totals(summary)), *summary.notices]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _section(title: str, body: str) -> str:
    return f"{title}\n{'-' * len(title)}\n{body}"


def _finding(finding: Finding) -> Iterator[str]:
    shown, rest = finding.evidence[:MAX_EVIDENCE], finding.evidence[MAX_EVIDENCE:]
    paragraphs = [f"{columns.some(names)}: {text}" if names else text for names, text in shown]
    paragraphs += [f"And {len(rest)} more: see --format json." if rest else "", finding.advice]
    label = f"{escape.line(finding.kind):<11}  "
    indent = " " * len(label)
    for paragraph in filter(None, paragraphs):
        wrapper = textwrap.TextWrapper(
            WIDTH, label, indent + "  ", break_long_words=False, break_on_hyphens=False
        )
        yield from wrapper.wrap(escape.line(paragraph))
        label = indent
    if finding.log:
        yield f"{indent}Log: {escape.line(finding.log)}"
