"""The report as Markdown, for a ticket, a wiki or a pull request."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.report import columns, outline
from orchestrator.report.escape import markdown as escaped
from orchestrator.report.findings import Finding, findings
from orchestrator.report.outline import Pairs
from orchestrator.results.run import Run
from orchestrator.results.summary import BenchmarkSummary

MAX_DEVICES = 64
MAX_LOGS = 8


def render(run: Run) -> str:
    summary = run.summary
    tables = {
        "Results": columns.results_table(summary),
        "Details": columns.details_table(summary, columns.SETTINGS),
        "Times and logs": columns.details_table(summary, {**columns.TIMES, "logs": _logs}),
        "Metrics": columns.metrics_table(summary),
        "Nodes": columns.nodes_table(summary),
        "Devices": columns.devices_table(summary, run.plan.target.arch, MAX_DEVICES),
    }
    sections = {
        "System": pairs(outline.system(run)),
        "Needs attention": "\n".join(line for finding in findings(run) for line in finding_lines(finding)),
        **{title: table.markdown() for title, table in tables.items() if table.rows},
        "Repeating this run": pairs(outline.provenance(run)),
    }
    blocks = [
        f"# Benchmark report: {escaped(outline.title(run.env))}",
        *(f"> **{notice}**" for notice in summary.notices),
        pairs(outline.totals(summary)),
        *(f"## {title}\n\n{body}" for title, body in sections.items() if body),
    ]
    return "\n\n".join(blocks) + "\n"


def _logs(benchmark: BenchmarkSummary) -> str:
    return columns.some(benchmark.logs, MAX_LOGS)


def pairs(named: Pairs) -> str:
    return "\n".join(f"- **{name}:** {escaped(value)}" for name, value in named)


def finding_lines(finding: Finding) -> Iterator[str]:
    yield f"- **{escaped(finding.kind)}.** {escaped(finding.advice)}".rstrip()
    for names, text in finding.evidence:
        yield "  - " + escaped(f"{columns.some(names)}: {text}" if names else text)
    if finding.log:
        yield f"  - Log: {escaped(finding.log)}"
