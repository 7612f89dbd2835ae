"""Render the report as one HTML page, which stays small enough to open however large the run is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.hardware.machine import device_label
from orchestrator.report import metric_tables, overview, severity, tables
from orchestrator.report.caveats import caveats
from orchestrator.report.charts import Mark, Row, Rows
from orchestrator.report.curves import Curve, curve, metric_title, trade_off
from orchestrator.report.html_page import TEMPLATES, grouped, render_page
from orchestrator.report.pair_matrix import heat_maps, pair_matrix
from orchestrator.report.table_layout import Cell, Columns, Table, figure, number
from orchestrator.report.timeseries import Traces, traces
from orchestrator.results.bad_hosts import bad_hosts
from orchestrator.results.device_links import node_links
from orchestrator.results.estimates import failures_of
from orchestrator.results.reader import Run
from orchestrator.schema.metric import RATE
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.summary import BenchmarkSummary
from orchestrator.terminal import some

MAX_ROWS = 1000
MAX_SECTIONS = 120
MAX_DEVICES = 32
MAX_DOTS = 48
_LAYOUTS = {
    "per-device": "a copy on each device",
    "all-devices": "one job on all devices of a node",
    "multi-node": "one job across nodes",
}


@dataclass(frozen=True)
class Section:
    """The part of the page that describes one benchmark."""

    anchor: str
    benchmark: BenchmarkSummary
    description: str
    figures: Sequence[tuple[str, str]]
    checks: Sequence[str]
    scored: str
    """What its headline figure is, unless that is the rate."""
    metrics: Table | None
    curves: Sequence[Curve]
    cases: Table
    traces: Traces
    log_tail: str


def render(run: Run) -> str:
    summary, arch = run.summary, run.plan.target.arch
    benchmarks, planned = severity.worst_first(run), {each.name: each for each in run.plan.benchmarks}
    sections, listed = _sections(run, benchmarks), benchmarks[:MAX_ROWS]
    shown, hosts = [section.benchmark for section in sections], [node.name for node in run.env.nodes]
    return render_page(
        TEMPLATES / "report.html.j2",
        run=run,
        summary=summary,
        overview=overview,
        severity=severity,
        scores=tables.scores_table(run),
        groups=tables.groups_table(run, MAX_DEVICES),
        matrices=[m for b in listed if planned[b.name].paired and (m := pair_matrix(b, hosts))],
        heat_maps=[
            each
            for b in shown
            if planned[b.name].tests_device_pairs
            for each in heat_maps(b, node_links(planned[b.name], run.counted))
        ],
        bad_hosts=bad_hosts(run) if len(hosts) > 1 else {},
        caveats=caveats(run),
        results=_results(listed, {section.benchmark.name: section.anchor for section in sections}),
        peaks=_peaks(shown),
        spread=_spread(
            [b for b in shown if not planned[b.name].paired], arch, several_nodes=bool(summary.nodes)
        ),
        nodes=tables.nodes_table(summary),
        devices=tables.devices_table(summary, arch, MAX_DEVICES),
        sections=sections,
        settings=_settings([planned[benchmark.name] for benchmark in listed]),
    )


def _sections(run: Run, benchmarks: Sequence[BenchmarkSummary]) -> list[Section]:
    results = defaultdict(list)
    for result in run.counted:
        results[result.benchmark].append(result)
    positions = {planned.name: position for position, planned in enumerate(run.plan.benchmarks)}
    return [
        _section(run, f"benchmark-{positions[b.name] + 1}", b, run.plan.benchmark(b.name), results[b.name])
        for b in [benchmark for benchmark in benchmarks if benchmark.n][:MAX_SECTIONS]
    ]


def _section(
    run: Run,
    anchor: str,
    benchmark: BenchmarkSummary,
    planned: PlannedBenchmark,
    results: Sequence[LaunchResult],
) -> Section:
    cells = {title: make(benchmark) for title, make in {**tables.SETTINGS, **tables.TIMES}.items()}
    cells |= {name: value for name, value in benchmark.tuning.items() if name not in cells}
    cells |= {"parameters": number(benchmark.parameters, "{}")}
    figures = [
        (title, cell.text if isinstance(cell, Cell) else cell) for title, cell in cells.items() if cell
    ]
    if not benchmark.estimates:
        figures += [(name, figure(value)) for name, value in benchmark.metrics.items()]
    cases, primary = benchmark.cases, planned.primary_metric
    curves = (curve(each, cases, {"": each}, {}) for each in benchmark.estimates.values() if cases)
    failures = failures_of(results)
    passed = dict.fromkeys(check.name for result in results for check in result.facts.checks)
    return Section(
        anchor=anchor,
        benchmark=benchmark,
        description=" · ".join(filter(None, (planned.description.rstrip("."), _LAYOUTS[benchmark.layout]))),
        figures=[(title, grouped(text)) for title, text in figures],
        checks=list(passed) if benchmark.status == "ok" else [],
        scored="" if primary.name == RATE else f"{metric_title(primary)}, {primary.better} is better",
        metrics=metric_tables.metrics_table([benchmark], named=False) if benchmark.estimates else None,
        curves=[] if planned.tests_device_pairs else list(filter(None, (_trade_off(benchmark), *curves))),
        cases=metric_tables.cases_table(benchmark),
        traces=traces(run, benchmark, results),
        log_tail=run.log_tail(failures[0]) if failures else "",
    )


def _trade_off(benchmark: BenchmarkSummary) -> Curve | None:
    cases, found = benchmark.cases, benchmark.estimates
    if not (cases and cases.curve and {cases.curve.x, cases.curve.y} <= found.keys()):
        return None
    x, y = found[cases.curve.x], found[cases.curve.y]
    return trade_off(x, y, cases, {"": (x, y)}, {})


def _results(benchmarks: Sequence[BenchmarkSummary], anchors: dict[str, str]) -> Table:
    """Return the results table, ordered so that a reader on a phone sees the main columns first."""
    first = ("perf", "unit", "ci95", "score", "weight")
    cells: tables.BenchmarkCells = {
        "benchmark": lambda b: Cell(b.name, anchor=anchors.get(b.name, "")),
        "status": tables.RESULTS["status"],
        "flags": lambda b: Cell(", ".join(b.flags), tone="aside") if b.flags else None,
        **{title: tables.RESULTS[title] for title in (*first, *tables.RESULTS) if title != "bench"},
    }
    return Columns(cells, always=tables.RESULTS).table(benchmarks)


def _peaks(benchmarks: Sequence[BenchmarkSummary]) -> Rows | None:
    rows = [
        Row(b.name, [Mark(share, tone="warn" if share > 1 else "")], f"{share:.1%}{' MFU' if b.mfu else ''}")
        for b in benchmarks
        if (share := b.share_of_peak or b.mfu)
    ]
    rows.sort(key=lambda row: row.marks[0].value)
    return Rows.of(rows, "{:.0%}".format, include=(0, 1), reference=1) if rows else None


def _spread(benchmarks: Sequence[BenchmarkSummary], arch: str, several_nodes: bool) -> Rows | None:
    """Return the chart of each benchmark's devices, nodes or groups of nodes against their median."""
    rows = []
    for benchmark in benchmarks:
        devices = ((f"{d.node} " * several_nodes + device_label(d.index, arch), d) for d in benchmark.devices)
        marks = _marks(devices) or _marks((node.node, node) for node in benchmark.nodes)
        marks += _marks((some(group.nodes, 2), group) for group in benchmark.groups)
        marks.sort(key=lambda mark: mark.value)
        if len(marks) > MAX_DOTS:  # the slowest, and an even sample of the rest that ends with the fastest
            half = MAX_DOTS // 2
            marks = marks[:half] + marks[: half - 1 : -(len(marks) // half)][::-1]
        if marks:
            rows.append(Row(benchmark.name, marks, f"{marks[0].title} {marks[0].value:+z.1%}"))
    rows.sort(key=lambda row: round(row.marks[0].value, 9))
    return Rows.of(rows, _signed_percent, (-0.05, 0.05), reference=0) if rows else None


def _marks(named: Iterable[tuple[str, severity.Part]]) -> list[Mark]:
    return [
        Mark(part.relative - 1, title=name, tone="warn" if part.outlier else "")
        for name, part in named
        if part.relative
    ]


def _signed_percent(fraction: float) -> str:
    return f"{100 * fraction:+.4g}%" if round(fraction, 9) else "median"


def _settings(benchmarks: Sequence[PlannedBenchmark]) -> Table:
    cells: Columns[PlannedBenchmark] = Columns(
        {
            "benchmark": lambda planned: planned.name,
            "workload": lambda planned: planned.workload,
            "fingerprint": lambda planned: Cell(planned.fingerprint[:12], tone="code"),
            "arguments": lambda planned: Cell(_arguments(planned), tone="aside"),
        }
    )
    return cells.table(benchmarks)


def _arguments(planned: PlannedBenchmark) -> str:
    stars = dict.fromkeys(planned.changed_args, "*")
    return ", ".join(f"{name}{stars.get(name, '')}={value}" for name, value in planned.args.items())
