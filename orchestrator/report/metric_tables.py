"""Build the tables of a run's further metrics, and of each benchmark's cases."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.report.curves import cases_title, metric_label, metric_title
from orchestrator.report.table_layout import Cell, Columns, Table, figure, number
from orchestrator.schema.metric import Cases, Estimate, Metric, MetricEstimate
from orchestrator.schema.summary import BenchmarkSummary

_STANDINGS = {"best": ("scored", "good"), "within": ("met", ""), "beyond": ("broken", "warn")}


class _Row(NamedTuple):
    benchmark: BenchmarkSummary
    metric: Metric
    found: Estimate


def metrics_table(benchmarks: Sequence[BenchmarkSummary], *, named: bool = True) -> Table:
    """Return a table of the declared metrics and then the plain ones. `named` adds the benchmarks' names."""
    columns: Columns[_Row] = Columns(
        {
            "bench": lambda row: row.benchmark.name if named else None,
            "metric": lambda row: metric_title(row.metric),
            "value": lambda row: value_cell(row.found),
            "unit": lambda row: row.metric.unit,
            "95% interval": lambda row: row.found.ci95 and " to ".join(map(figure, row.found.ci95)),
            "n": lambda row: number(row.found.n or None, "{}"),
            "better": lambda row: row.metric.better,
            "note": _note,
        }
    )
    return columns.table(row for benchmark in benchmarks for row in _rows(benchmark))


def cases_table(benchmark: BenchmarkSummary) -> Table:
    """Return a table of a benchmark's metrics, with a row for each case. Without cases it has no rows."""
    if benchmark.cases and benchmark.cases.device_pairs and benchmark.primary in benchmark.estimates:
        return _pairs_table(benchmark, benchmark.estimates[benchmark.primary])
    metrics = benchmark.estimates.values()

    def cell(metric: MetricEstimate) -> Callable[[str], Cell | None]:
        return lambda case: value_cell(metric.cases.get(case, Estimate()))

    def standing(case: str) -> Cell | None:
        found = next(iter(metrics)).cases.get(case, Estimate()).standing
        return Cell(_STANDINGS[found][0], tone=_STANDINGS[found][1]) if found else None

    columns: Columns[str] = Columns(
        {
            cases_title(benchmark.cases or Cases()): str,
            "limits": standing,
            **{metric_label(metric): cell(metric) for metric in metrics},
        }
    )
    return columns.table(dict.fromkeys(case for metric in metrics for case in metric.cases))


def _pairs_table(benchmark: BenchmarkSummary, rate: MetricEstimate) -> Table:
    """Return a matrix with a row for each device that sends, and a column for each that receives."""

    def cell(target: int) -> Callable[[int], Cell | None]:
        return lambda source: value_cell(rate.cases.get(f"{source} to {target}", Estimate()))

    positions = range(min(benchmark.ngpu, len(rate.cases)))
    columns: Columns[int] = Columns({f"{rate.unit} from": str, **{f"to {n}": cell(n) for n in positions}})
    return columns.table(positions)


def cases_tables(benchmarks: Sequence[BenchmarkSummary]) -> dict[str, Table]:
    """Return the table of each benchmark that has cases, by its title."""
    return {f"Cases of {each.name}": cases_table(each) for each in benchmarks if each.cases}


def value_cell(found: Estimate) -> Cell | None:
    """Return an estimate's value, or the word `withheld`."""
    return Cell("withheld", tone="quiet") if found.reason else number(found.value)


def standing_cell(found: Estimate) -> Cell | None:
    """Return a case's value, with a word if it was scored or broke the limits."""
    cell = value_cell(found)
    if cell and found.value is not None and found.standing in ("best", "beyond"):
        word, tone = _STANDINGS[found.standing]
        return Cell(f"({word}) {cell.text}", found.value, tone=tone)
    return cell


def _limits_text(cases: Cases, metrics: Mapping[str, Metric]) -> str:
    """Return the cases' limits in words, such as `ttft_p99 up to 2000 ms`."""
    return " and ".join(
        f"{name} {'from' if metric.better == 'higher' else 'up to'} {limit:g} {metric.unit}".rstrip()
        for name, limit in cases.limits.items()
        if (metric := metrics.get(name))
    )


def _rows(benchmark: BenchmarkSummary) -> Iterator[_Row]:
    yield from (_Row(benchmark, metric, metric) for metric in benchmark.estimates.values())
    shown = {name for metric in benchmark.estimates.values() for name in (metric.name, metric.source)}
    for name, value in benchmark.metrics.items():
        if name not in shown:
            yield _Row(benchmark, Metric(name=name), Estimate(value=value))


def _note(row: _Row) -> Cell | None:
    notes = ["scored"] if row.metric.better and row.metric.name == row.benchmark.primary else []
    if row.found.reason:
        notes.append(row.found.reason)
    elif (best := row.found.best_cases) and (cases := row.benchmark.cases):
        at = f"at {cases.name} {best[0]}{f' to {best[-1]}' if best[1:] else ''}"
        notes.append(f"{at}, the best with {_limits_text(cases, row.benchmark.estimates)}" if notes else at)
    elif row.found.cases and (cases := row.benchmark.cases):
        whole = f"geometric mean of {len(row.found.cases)} cases"
        notes.append(f"at {cases.name} {cases.scored(row.found.cases)}" if cases.primary else whole)
    return Cell("; ".join(notes), tone="aside") if notes else None
