"""Build the tables of a run's report. Every format takes its cells from here, so all show the same figures."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from orchestrator.hardware.machine import device_label
from orchestrator.report.severity import standing_rank, tone
from orchestrator.report.table_layout import Cell, Columns, Table, figure, number
from orchestrator.results.forecast import obstacle
from orchestrator.results.reader import Run
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.metric import Interval
from orchestrator.schema.summary import (
    BenchmarkSummary,
    DeviceStanding,
    GroupFigures,
    NamedScore,
    NodeStanding,
    Standing,
    Summary,
)
from orchestrator.terminal import duration, some

BenchmarkCells = Mapping[str, Callable[[BenchmarkSummary], Cell | str | None]]
_OUTLIER = Cell("outlier", tone="warn")


def _margin(value: float | None, interval: Interval | None) -> Cell | None:
    """Return a cell with an interval's upper half in percent. The lower half may be cut off at zero."""
    return number(100 * (interval[1] / value - 1), "±{:.2f}%") if value and interval else None


def _time_text(seconds: float) -> str:
    """Format a time, from milliseconds to hours."""
    if 0 < seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.2f} s" if seconds < 10 else duration(seconds)


def _batch(benchmark: BenchmarkSummary) -> Cell | None:
    return number(benchmark.batch_size, "{} (changed)" if "batch_size" in benchmark.changed_args else "{}")


def _cold(benchmark: BenchmarkSummary) -> Cell | None:
    if not (benchmark.cold_perf and benchmark.perf):
        return None
    gain = benchmark.cold_perf / benchmark.perf - 1
    return Cell(f"{figure(benchmark.cold_perf)} ({gain:+.1%})", gain)


def _scaling(benchmark: BenchmarkSummary) -> Cell | None:
    if not (scaling := benchmark.scaling):
        return None
    return Cell(
        f"{scaling.efficiency:.1%} of {scaling.baseline}, on {scaling.nodes} nodes", scaling.efficiency
    )


RESULTS: BenchmarkCells = {
    "bench": lambda b: b.name,
    "fail": lambda b: number(b.fail, "{}"),
    "n": lambda b: number(b.n, "{}"),
    "ngpu": lambda b: number(b.ngpu, "{}"),
    "perf": lambda b: number(b.perf),
    "unit": lambda b: f"{b.unit} (lower is better)".lstrip() if b.better == "lower" else b.unit,
    "sem%": lambda b: number(b.sem_pct, "{:.2f}%"),
    "std%": lambda b: number(b.std_pct, "{:.2f}%"),
    "peak memory": lambda b: number(b.peak_memory_mib, "{:.0f} MiB"),
    "score": lambda b: number(b.score),
    "weight": lambda b: number(b.weight, "{:g}"),
    "ci95": lambda b: _margin(b.perf, b.ci95),
    "status": lambda b: Cell(b.status, tone=tone(b.status)),
}
SETTINGS: BenchmarkCells = {
    "batch": _batch,
    "precision": lambda b: b.precision,
    "variant": lambda b: ", ".join((*b.variant, *["tuned"] * b.tuned)),
    "start-up": lambda b: number(b.startup_seconds, _time_text),
    "compile": lambda b: number(b.compile_seconds or None, _time_text),
    "cold perf": _cold,
    "of peak": lambda b: number(b.share_of_peak, "{:.1%}"),
    "MFU": lambda b: number(b.mfu, "{:.1%}"),
    "power": lambda b: number(b.power_watts, "{:.0f} W"),
    "energy/unit": lambda b: number(b.joules_per_unit, lambda joules: f"{figure(joules)} J"),
    "nodes/job": lambda b: number(b.nodes_per_job, "{}"),
    "scaling": _scaling,
    "transport": lambda b: b.transport,
}
TUNING: BenchmarkCells = {"tuning": lambda b: b.tuning_text}
TIMES: BenchmarkCells = {
    "wall time": lambda b: number(b.wall_seconds or None, _time_text),
    "steps": lambda b: number(b.steps, "{}"),
    "mean step": lambda b: number(b.step_seconds, _time_text),
    "final loss": lambda b: number(b.final_loss),
}


def results_table(benchmarks: Sequence[BenchmarkSummary]) -> Table:
    """Return the main table, with a row for each benchmark."""
    return Columns(RESULTS, always=RESULTS).table(benchmarks)


def details_table(benchmarks: Sequence[BenchmarkSummary], cells: BenchmarkCells) -> Table:
    """Return a table of the given columns, for the benchmarks that have any of them."""
    having = [b for b in benchmarks if b.n and any(make(b) for make in cells.values())]
    return Columns({"bench": RESULTS["bench"], **cells}).table(having)


def scores_table(run: Run) -> Table:
    """Return a table of the named scores, with what each covers or why it is absent."""

    def note(named: NamedScore) -> Cell:
        if named.score:
            return Cell(named.description or f"One {named.per}.")
        return Cell(
            obstacle(run.plan, named.missing) or f"No result for {some(named.missing, 3)}.", tone="aside"
        )

    columns: Columns[NamedScore] = Columns(
        {
            "name": lambda named: named.name,
            "score": lambda named: number(named.score),
            "ci95": lambda named: _margin(named.score, named.score_ci95),
            "note": note,
        },
        always=["score"],
    )
    return columns.table(run.summary.scores)


def groups_table(run: Run, limit: int) -> Table:
    """Return a table of the worst multi-node jobs, for the benchmarks that ran in several groups."""
    summary, paired = run.summary, {b.name for b in run.plan.benchmarks if b.paired}
    jobs = [
        (b.name, group)
        for b in summary.benchmarks
        if len(b.groups) > 1 and b.name not in paired
        for group in b.groups
    ]
    jobs.sort(key=lambda job: (job[1].status not in FAILURES, round(job[1].relative or 0, 9)))
    columns: Columns[tuple[str, GroupFigures]] = Columns(
        {
            "bench": lambda job: job[0],
            "nodes": lambda job: some(job[1].nodes),
            "perf": lambda job: number(job[1].perf),
            "ci95": lambda job: _margin(job[1].perf, job[1].ci95),
            "against median": lambda job: _against_median(job[1]),
            "state": lambda job: (
                _OUTLIER if job[1].outlier else Cell(job[1].status, tone=tone(job[1].status))
            ),
            "cause": lambda job: job[1].reason or job[1].cause,
        }
    )
    return columns.table(jobs[:limit])


def nodes_table(summary: Summary) -> Table:
    """Return a table of the nodes, the worst first."""
    columns: Columns[NodeStanding] = Columns(
        {
            "node": lambda node: node.node,
            "score": lambda node: number(node.score),
            "ci95": lambda node: _margin(node.score, node.score_ci95),
            "against median": _against_median,
            "state": _state,
            "cause": _cause,
        }
    )
    return columns.table(sorted(summary.nodes, key=standing_rank))


def devices_table(summary: Summary, arch: str, limit: int) -> Table:
    """Return a table of the worst devices, the worst first."""
    columns: Columns[DeviceStanding] = Columns(
        {
            "node": lambda device: device.node if summary.nodes else None,
            "device": lambda device: device_label(device.index, arch),
            "against median": _against_median,
            "state": _state,
            "id": lambda device: Cell(device.id, tone="code"),
            "cause": _cause,
        }
    )
    return columns.table(sorted(summary.devices, key=standing_rank)[:limit])


def _against_median(standing: Standing | GroupFigures) -> Cell | None:
    return number(standing.relative and standing.relative - 1, "{:+z.1%}")


def _state(standing: Standing) -> Cell:
    if standing.failed:
        return Cell("failures", tone="bad")
    return _OUTLIER if standing.outlier else Cell("ok", tone="good")


def _cause(standing: Standing) -> str | None:
    return f"failed {some(standing.failed)}" if standing.failed else standing.cause
