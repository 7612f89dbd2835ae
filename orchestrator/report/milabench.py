"""Render a milabench run in each of the formats of `orch report`."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement

from orchestrator.errors import UnknownNameError
from orchestrator.report import escape, junit, markdown, text
from orchestrator.report.caveats import Caveat, warning_caveats
from orchestrator.report.overview import Pairs
from orchestrator.report.severity import tone
from orchestrator.report.table_layout import Cell, Columns, Table, number, pairs_text
from orchestrator.results.csv_export import csv_text
from orchestrator.results.milabench.reader import MilabenchRun, Row
from orchestrator.results.milabench.statistics import PASSING_FAILURE_RATE
from orchestrator.results.writer import json_text
from orchestrator.terminal import count

_NOT_CELLS = {"ci95", "flags", "warnings", "devices", "nodes", "arguments_sha256"}


def render(run: MilabenchRun, format: str = "text") -> str:
    """Return a milabench run's report in one of the formats of `orch report`."""
    renderers = {
        "text": _text,
        "md": _markdown,
        "html": _html,
        "csv": _csv,
        "json": json_text,
        "junit": _junit,
    }
    if format not in renderers:
        raise UnknownNameError("format", format, renderers)
    return renderers[format](run)


def _table(run: MilabenchRun) -> Table:
    columns: Columns[Row] = Columns(
        {
            "bench": lambda row: row.name,
            "fail": lambda row: number(row.fail, "{}"),
            "n": lambda row: number(row.n, "{}"),
            "ngpu": lambda row: number(row.ngpu, "{}"),
            "perf": lambda row: number(row.perf, "{:.2f}"),
            "sem%": lambda row: number(row.sem_pct, "{:.1f}%"),
            "std%": lambda row: number(row.std_pct, "{:.1f}%"),
            "peak memory": lambda row: number(row.peak_memory_mib, lambda mib: f"{int(mib)} MiB"),
            "score": lambda row: number(row.score, "{:.2f}"),
            "weight": lambda row: number(row.weight, "{:g}" if row.enabled else "{:g} (disabled)"),
            "status": lambda row: Cell(row.status, tone=tone(row.status)),
            "warnings": lambda row: Cell(", ".join(row.flags), tone="warn") if row.flags else None,
        }
    )
    return columns.table(sorted(run.benchmarks, key=lambda row: (not row.fail, not row.flags)))


def _totals(run: MilabenchRun) -> list[tuple[str, str, str]]:
    """Return the failure rate, the score and the verdict, each as a label, a figure and a note."""
    fail, counted = sum(row.fail for row in run.benchmarks), sum(row.n for row in run.benchmarks)
    unweighted = ("none", "no benchmark has a weight")
    return [
        ("Failure rate", f"{run.failure_rate:.2%}", f"{fail} of {count(counted, 'process', 'processes')}"),
        ("Score", *(unweighted if run.score is None else (f"{run.score:.2f}", "by milabench's 2024 rules"))),
        ("Verdict", run.verdict, f"milabench passes a failure rate of up to {PASSING_FAILURE_RATE:.0%}"),
    ]


def _total_pairs(run: MilabenchRun) -> Pairs:
    return [(label, f"{value} ({note})") for label, value, note in _totals(run)]


def _caveats(run: MilabenchRun) -> list[Caveat]:
    reasons = dict.fromkeys(row.reason for row in run.benchmarks if row.reason)
    failures = tuple(
        (tuple(row.name for row in run.benchmarks if row.reason == reason), reason) for reason in reasons
    )
    found = [
        Caveat("failed", "bad", failures),
        Caveat("dropped", "warn", tuple(((), sentence) for sentence in run.dropped_files)),
        *warning_caveats([(row.name, flag) for row in run.benchmarks for flag in row.warnings]),
        Caveat("note", "quiet", tuple(((), notice) for notice in run.notices)),
    ]
    return [caveat for caveat in found if caveat.evidence]


def _text(run: MilabenchRun) -> str:
    sections = {
        "System": pairs_text([*run.machine.items(), ("Run", run.name)]),
        "Results, by milabench's 2024 rules": _table(run).text(),
        "Attention": "\n".join(text.caveat_lines(_caveats(run))),
    }
    blocks = [text.section(title, body) for title, body in sections.items() if body]
    return "\n\n".join([*blocks, f"{pairs_text(_total_pairs(run))}\n{run.label}"]) + "\n"


def _markdown(run: MilabenchRun) -> str:
    sections = {
        "System": markdown.pairs(list(run.machine.items())),
        "Needs attention": "\n".join(markdown.caveat_lines(_caveats(run))),
        "Results": _table(run).markdown(),
    }
    blocks = [f"# milabench run: {escape.markdown(run.name)}", f"> **{run.label}**"]
    blocks.append(markdown.pairs(_total_pairs(run)))
    blocks += [f"## {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join(blocks) + "\n"


def _html(run: MilabenchRun) -> str:
    from orchestrator.report.html_page import TEMPLATES, render_page

    template = TEMPLATES / "milabench.html.j2"
    return render_page(template, run=run, totals=_totals(run), caveats=_caveats(run), table=_table(run))


def _cells(row: Row) -> dict[str, object]:
    return row.model_dump(exclude=_NOT_CELLS) | {"flags": "; ".join(row.flags)}


def _csv(run: MilabenchRun) -> str:
    notice = " ".join([run.label, *run.dropped_files])
    rows = [_cells(row) | {"notice": notice} for row in run.benchmarks]
    return csv_text([rows[0], *(row.values() for row in rows)])


def _junit(run: MilabenchRun) -> str:
    counts = {"tests": str(len(run.benchmarks)), "failures": str(sum(row.fail > 0 for row in run.benchmarks))}
    root = Element("testsuites", counts, name="milabench")
    suite = SubElement(root, "testsuite", counts, name=escape.line(run.name))
    totals = run.model_dump(include={"method", "verdict", "score", "failure_rate"})
    junit.add_properties(suite, totals | {"notice": " ".join([run.label, *run.dropped_files, *run.notices])})
    for row in run.benchmarks:
        case = SubElement(suite, "testcase", name=escape.line(row.name), classname="milabench")
        junit.add_properties(case, _cells(row))
        if row.fail:
            SubElement(case, "failure", message=escape.line(row.reason or ""), type=row.status)
        junit.add_flags(case, row.warnings)
    return junit.xml_text(root)
