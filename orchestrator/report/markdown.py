"""Render the report as Markdown, for a ticket, a wiki or a pull request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from orchestrator.report import metric_tables, overview, tables
from orchestrator.report.caveats import Caveat, caveats
from orchestrator.report.escape import markdown as escaped
from orchestrator.report.overview import Pairs
from orchestrator.report.severity import worst_first
from orchestrator.results.reader import Run
from orchestrator.schema.summary import BenchmarkSummary
from orchestrator.terminal import some

MAX_DEVICES = 64
MAX_LOGS = 8


def render(run: Run) -> str:
    summary, benchmarks = run.summary, worst_first(run)
    titled = {
        "Results": tables.results_table(benchmarks),
        "Named scores": tables.scores_table(run),
        "Details": tables.details_table(benchmarks, tables.SETTINGS),
        "Tuning": tables.details_table(benchmarks, tables.TUNING),
        "Times and logs": tables.details_table(benchmarks, {**tables.TIMES, "logs": _logs}),
        "Metrics": metric_tables.metrics_table(benchmarks),
        **metric_tables.cases_tables(benchmarks),
        "Nodes": tables.nodes_table(summary),
        "Groups of nodes": tables.groups_table(run, MAX_DEVICES),
        "Devices": tables.devices_table(summary, run.plan.target.arch, MAX_DEVICES),
    }
    sections = {
        "System": pairs(overview.system(run)),
        "Needs attention": "\n".join(caveat_lines(caveats(run))),
        **{title: table.markdown() for title, table in titled.items() if table.rows},
        "Repeating this run": pairs(overview.provenance(run)),
    }
    audit, outlier = escaped(overview.audit_notice(run)), overview.outlier_notice(run)
    blocks = [
        audit and f"> **{audit}**",
        f"# Benchmark report: {escaped(overview.title(run.env))}",
        *(f"> **{escaped(notice)}**" for notice in (outlier, *summary.notices) if notice),
        pairs(overview.totals(run)),
        *(f"## {escaped(title)}\n\n{body}" for title, body in sections.items() if body),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _logs(benchmark: BenchmarkSummary) -> str:
    return some(benchmark.logs, MAX_LOGS)


def pairs(named: Pairs) -> str:
    """Format names and values as a bulleted list."""
    return "\n".join(f"- **{escaped(name)}:** {escaped(value)}" for name, value in named)


def caveat_lines(found: Iterable[Caveat]) -> Iterator[str]:
    """Yield a list item for each caveat, with its evidence nested under it."""
    for caveat in found:
        yield f"- **{escaped(caveat.kind)}.** {escaped(caveat.advice)}".rstrip()
        yield from (f"  - {escaped(paragraph)}" for paragraph in caveat.paragraphs)
        if caveat.log:
            yield f"  - Log: {escaped(caveat.log)}"
