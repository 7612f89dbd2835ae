"""Rate how bad each result is, which decides the order of a report's tables and its colors."""

from __future__ import annotations

from collections.abc import Iterable

from orchestrator.results.bad_hosts import bad_hosts
from orchestrator.results.reader import Run
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.launch import FAILURES, Status
from orchestrator.schema.summary import BenchmarkSummary, DeviceFigures, GroupFigures, NodeFigures, Standing

Part = NodeFigures | GroupFigures | DeviceFigures
_UNSTEADY = {FlagKind.SHORT.word, FlagKind.NOISY.word, FlagKind.DRIFTING.word}


def tone(status: Status) -> str:
    """Return the CSS class that colors a status."""
    return "bad" if status in FAILURES else {"ok": "good", "interrupted": "warn"}.get(status, "quiet")


def verdict_tone(run: Run) -> str:
    """Return the CSS class of the verdict. A run is green only if nothing in it needs attention."""
    if run.summary.verdict == "FAIL":
        return "bad"
    doubts = (
        run.problems
        or run.summary.hardware
        or (len(run.env.nodes) > 1 and bad_hosts(run))
        or any(warnings_of(benchmark, run) for benchmark in run.summary.benchmarks)
    )
    return "good" if run.summary.verdict == "PASS" and not doubts else "warn"


def warnings_of(benchmark: BenchmarkSummary, run: Run) -> list[Flag]:
    """Return the warnings that matter to a reader.

    At debug size, rates are never steady, shares of one CPU differ, and a tiny model leaves the device idle, so
    those warnings are dropped. So are those on a failed benchmark's steadiness, and `host-bound` where the
    catalog expects it.
    """
    ignored = _UNSTEADY if benchmark.size == "debug" or benchmark.status in FAILURES else set()
    if benchmark.size == "debug" and run.plan.target.arch == "cpu":
        ignored = ignored | {FlagKind.OUTLIER.word}
    if benchmark.size == "debug" or run.plan.benchmark(benchmark.name).host_bound:
        ignored = ignored | {FlagKind.HOST_BOUND.word}
    return [warning for warning in benchmark.warnings if warning.kind not in ignored]


def outliers_of(benchmark: BenchmarkSummary, run: Run) -> list[Part]:
    """Return the nodes, groups and devices that fell behind in a benchmark, the slowest first."""
    if not any(warning.kind == FlagKind.OUTLIER.word for warning in warnings_of(benchmark, run)):
        return []
    parts: Iterable[Part] = (*benchmark.nodes, *benchmark.groups, *benchmark.devices)
    return sorted((part for part in parts if part.outlier), key=lambda part: part.relative or 0)


def worst_first(run: Run) -> list[BenchmarkSummary]:
    """Return the benchmarks: failed, interrupted, with outliers, with warnings, sound, and last skipped."""

    def rank(benchmark: BenchmarkSummary) -> tuple[int, float]:
        if benchmark.status != "ok":
            return {"interrupted": 1, "skipped": 5}.get(benchmark.status, 0), 0
        if outliers := outliers_of(benchmark, run):
            return 2, outliers[0].relative or 0
        return 3 if warnings_of(benchmark, run) else 4, 0

    return sorted(run.summary.benchmarks, key=rank)


def standing_rank(standing: Standing) -> tuple[int, bool, float]:
    """Return a key that sorts nodes or devices: those with failures, then outliers, then the slowest."""
    return -len(standing.failed), not standing.outlier, round(standing.relative or 1, 9)
