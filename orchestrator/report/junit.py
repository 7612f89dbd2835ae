"""Render the report as JUnit XML for a CI system, with a test case for each benchmark."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.report import escape, overview
from orchestrator.results.estimates import failures_of
from orchestrator.results.frames import benchmark_row
from orchestrator.results.reader import Run
from orchestrator.schema.flags import Flag
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.summary import BenchmarkSummary

_TOTALS = (
    "verdict",
    "score",
    "partial_score",
    "score_set",
    "failure_rate",
    "size",
    "seed",
    "repeats",
    "tuned",
)
# An interrupted benchmark is an error, so that a run that was cut short never shows as green.
_OUTCOMES = {**dict.fromkeys(FAILURES, "failure"), "interrupted": "error", "skipped": "skipped"}


def render(run: Run) -> str:
    summary = run.summary
    outcomes = [_OUTCOMES.get(benchmark.status) for benchmark in summary.benchmarks]
    outcomes += ["failure"] * bool(run.audit_failures)
    outcomes += ["failure"] * len(run.env.absent_nodes)
    counts = {
        "tests": str(len(outcomes)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
        "skipped": str(outcomes.count("skipped")),
        "time": f"{sum(benchmark.wall_seconds for benchmark in summary.benchmarks):.3f}",
    }
    root = Element("testsuites", counts, name="orch")
    suite = SubElement(root, "testsuite", counts, name=escape.line(summary.suite or "orch"))
    suite.set("timestamp", f"{overview.started(run):%Y-%m-%dT%H:%M:%S}")
    suite.set("hostname", escape.line(run.env.nodes[0].name if run.env.nodes else ""))
    low, high = summary.score_ci95 or (None, None)
    totals = {key: getattr(summary, key) for key in _TOTALS}
    totals |= {"score_ci95_low": low, "score_ci95_high": high}
    totals |= {f"score:{named.name}": named.score for named in summary.scores}
    add_properties(suite, {"run_id": summary.run_id, **totals, "notice": " ".join(summary.notices)})
    if audit := escape.line(overview.audit_notice(run)):
        SubElement(SubElement(suite, "testcase", name="audit", classname="orch"), "failure", message=audit)
    for node, why in run.env.absent_nodes.items():
        case = SubElement(suite, "testcase", name=escape.line(f"node {node}"), classname="orch")
        SubElement(case, "failure", message=escape.line(why))
    first_failures = {result.benchmark: result for result in reversed(failures_of(run.counted))}
    for benchmark in summary.benchmarks:
        failure = first_failures.get(benchmark.name)
        _add_case(suite, benchmark, run.log_tail(failure) if failure else "")
    add_flags(suite, summary.hardware)
    return xml_text(root)


def _add_case(suite: Element, benchmark: BenchmarkSummary, log_tail: str) -> None:
    name, classname = escape.line(benchmark.name), escape.line(benchmark.workload)
    case = SubElement(suite, "testcase", name=name, classname=classname, time=f"{benchmark.wall_seconds:.3f}")
    add_properties(case, benchmark_row(benchmark))
    if outcome := _OUTCOMES.get(benchmark.status):
        element = SubElement(case, outcome, message=escape.line(benchmark.reason or ""))
        if outcome != "skipped":
            element.set("type", benchmark.status)
            element.text = escape.plain(log_tail)
    add_flags(case, benchmark.warnings)


def add_flags(parent: Element, flags: Sequence[Flag]) -> None:
    """Add a `system-out` element with a line for each flag, if there are any."""
    if flags:
        lines = (escape.line(f"{flag.kind}: {flag}") for flag in flags)
        SubElement(parent, "system-out").text = "\n".join(lines)


def add_properties(parent: Element, values: Mapping[str, object]) -> None:
    """Add a `properties` element with the values that are known."""
    element = SubElement(parent, "properties")
    for name, value in values.items():
        if value is not None and value != "":
            SubElement(element, "property", name=escape.line(name), value=escape.line(str(value)))


def xml_text(root: Element) -> str:
    """Return a tree as an indented XML document."""
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
