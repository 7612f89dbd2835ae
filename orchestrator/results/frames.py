"""Turn a run into pandas frames. pandas takes longer to import than all of orch, so it is imported late."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.results.metrics import Values
from orchestrator.results.samples import Sample, Samples
from orchestrator.schema.result import LaunchResult

if TYPE_CHECKING:
    from pandas import DataFrame

    from orchestrator.schema.summary import BenchmarkSummary, Summary

BENCHMARK_COLUMNS = (
    "name", "status", "fail", "n", "ngpu", "perf", "unit", "sem_pct", "std_pct", "peak_memory_mib", "score",
    "weight", "ci95_low", "ci95_high", "interval", "flags", "reason", "workload", "layout", "size", "tuned",
    "batch_size", "precision", "cold_perf", "startup_seconds", "compile_seconds", "wall_seconds",
    "measured_seconds", "steps", "step_seconds", "final_loss", "share_of_peak", "mfu", "power_watts",
    "joules_per_unit", "scaling_efficiency", "transport", "fingerprint", "primary", "better",
)  # fmt: skip
_IDENTITY = ("benchmark", "launch", "node", "repeat")
_MEASURED = (
    "perf",
    "rate",
    "sem_pct",
    "std_pct",
    "units",
    "seconds",
    "steps",
    "warmup_samples",
    "final_loss",
)


def benchmark_row(benchmark: BenchmarkSummary) -> dict[str, object]:
    """Return a benchmark's figures as one flat row, with a key `metric:NAME` for each metric."""
    low, high = benchmark.ci95 or (None, None)
    derived = {
        "ci95_low": low,
        "ci95_high": high,
        "flags": ", ".join(benchmark.flags),
        "scaling_efficiency": benchmark.scaling and benchmark.scaling.efficiency,
    }
    row = {name: derived[name] if name in derived else getattr(benchmark, name) for name in BENCHMARK_COLUMNS}
    row |= _metric_columns(benchmark.metrics)
    for name, metric in benchmark.estimates.items():
        row |= {f"metric:{name}": metric.value, f"unit:{name}": metric.unit, f"better:{name}": metric.better}
        row |= {f"metric:{name}@{case}": found.value for case, found in metric.cases.items()}
    return row


def benchmarks(summary: Summary) -> DataFrame:
    """Return a row for each benchmark, indexed by name."""
    rows = [benchmark_row(benchmark) for benchmark in summary.benchmarks]
    return _frame(rows, BENCHMARK_COLUMNS).set_index("name")


def metrics(summary: Summary) -> DataFrame:
    """Return a row for each estimate of a metric, and one for each of its cases."""
    rows = [
        {
            "benchmark": benchmark.name,
            "metric": name,
            "case": case,
            "value": found.value,
            "ci95_low": found.ci95 and found.ci95[0],
            "ci95_high": found.ci95 and found.ci95[1],
            "n": found.n,
            **metric.model_dump(include={"unit", "better", "statistic"}),
            "primary": name == benchmark.primary,
        }
        for benchmark in summary.benchmarks
        for name, metric in benchmark.estimates.items()
        for case, found in [(None, metric), *metric.cases.items()]
    ]
    figures = ("value", "ci95_low", "ci95_high", "n", "unit", "better", "statistic", "primary")
    return _frame(rows, ("benchmark", "metric", "case", *figures))


def launches(results: Iterable[LaunchResult]) -> DataFrame:
    """Return a row for each launch."""
    kept = ("attempt", "status", "reason", "wall_seconds")
    rows = [
        {
            **_identity(result),
            "devices": ",".join(str(device.index) for device in result.devices),
            **{name: getattr(result, name) for name in kept},
            **{name: getattr(result.measurement, name, None) for name in _MEASURED},
        }
        for result in results
    ]
    return _frame(rows, (*_IDENTITY, "devices", *kept, *_MEASURED))


def samples(found: Iterable[tuple[LaunchResult, Samples]]) -> DataFrame:
    """Return a row for each sample of the `measure` phase, with warm-up marked."""
    kept = ("units", "seconds", "steps", "loss", "end_unix_seconds", "case")
    rows = [
        {
            **_identity(result),
            **{name: getattr(sample, name) for name in kept},
            "rate": sample.units / sample.seconds,
            "warmup": is_warmup,
            **_metric_columns(sample.metrics or {}),
        }
        for result, raw in found
        for sample, is_warmup in _with_warmup(result, raw)
    ]
    return _frame(rows, (*_IDENTITY, *kept, "rate", "warmup"))


def observations(found: Iterable[tuple[LaunchResult, Samples | Values]]) -> DataFrame:
    """Return a row for each raw observation, from a launch's samples or from the values in a tool's output."""
    rows = [
        {**_identity(result), "case": case, "name": name, "value": value, "warmup": is_warmup}
        for result, raw in found
        for case, named, is_warmup in _observed(result, raw)
        for name, values in named.items()
        for value in values
    ]
    return _frame(rows, (*_IDENTITY, "case", "name", "value", "warmup"))


def telemetry(found: Iterable[tuple[LaunchResult, list[dict[str, Any]]]]) -> DataFrame:
    """Return a row for each sensor reading."""
    rows = [{**_identity(result), **line, **_identity(result)} for result, lines in found for line in lines]
    return _frame(rows, (*_IDENTITY, "device"))


def _observed(
    result: LaunchResult, raw: Samples | Values
) -> Iterator[tuple[str | None, Mapping[str, Sequence[float]], bool]]:
    if isinstance(raw, Samples):
        for sample, is_warmup in _with_warmup(result, raw):
            yield sample.case, sample.observations or {}, is_warmup
    else:
        for case, named in raw.items():
            yield case, {name: series.values for name, series in named.items()}, False


def _with_warmup(result: LaunchResult, raw: Samples) -> Iterator[tuple[Sample, bool]]:
    left: dict[str | None, int] = result.measurement.warmups if result.measurement else {None: 0}
    for sample in raw.measured:
        case = None if None in left else sample.case
        left[case] = left.get(case, 0) - 1
        yield sample, left[case] >= 0


def _metric_columns(metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"metric:{name}": value for name, value in metrics.items()}


def _identity(result: LaunchResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in _IDENTITY}


def _frame(rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> DataFrame:
    """Return rows as a frame with NaN for unknown figures. An empty frame still has its columns."""
    import pandas as pd

    if not rows:
        return pd.DataFrame(columns=list(columns))
    return pd.DataFrame([{key: float("nan") if v is None else v for key, v in row.items()} for row in rows])
