"""Print data loaders' results as text."""

from __future__ import annotations

from collections.abc import Iterable

from orchestrator.report.table_layout import UNKNOWN, Columns, figure, number, pairs_text
from orchestrator.tools.dataloader.comparison import QUALITIES, LoaderStanding, standings, winners_and_ties
from orchestrator.tools.dataloader.result import BenchmarkResult


def print_results(results: BenchmarkResult | Iterable[BenchmarkResult]) -> None:
    for result in [results] if isinstance(results, BenchmarkResult) else results:
        print(_describe(result), end="\n\n", flush=True)


def print_comparison(results: Iterable[BenchmarkResult]) -> None:
    """Print two or more results side by side, with the runs of one config taken together."""
    results = list(results)
    if len(results) < 2:
        return
    ranked = standings(results)
    columns = Columns[LoaderStanding](
        {
            "Name": lambda row: row.name,
            "Runs": lambda row: number(row.runs, "{}"),
            "Samples/s": lambda row: number(row.samples_per_second),
            "95% interval": lambda row: _interval(row.samples_per_second_ci95),
            "Peak memory (MB)": lambda row: number(row.peak_memory_mb, "{:.1f}"),
            "Construction (s)": lambda row: number(row.instantiation_time_seconds, "{:.3f}"),
            "Cache": lambda row: row.cache_state,
        }
    )
    print(columns.table(ranked).text(), flush=True)
    if len(ranked) < 2:
        return
    winners, ties = winners_and_ties(ranked)
    pairs = [(title.replace("_", " ").capitalize(), name) for title, name in winners.items()]
    if tied := "; ".join(f"{QUALITIES[title]} ({', '.join(names)})" for title, names in ties.items()):
        pairs.append(("Too close to call", f"{tied}. More runs, with num_runs, may tell them apart."))
    if pairs:
        print(f"\n{pairs_text(pairs)}")


def _describe(result: BenchmarkResult) -> str:
    speed = result.samples_per_second
    rate = figure(speed) if speed else "none: warm-up took every batch"
    if interval := _interval(result.samples_per_second_ci95):
        rate += f" (95% interval within the run: {interval})"
    cached = _shown(result.cached_fraction, " ({:.0%} of the data)", unknown="")
    lines = {
        "Benchmark": result.name,
        "Samples/sec": rate,
        "Total samples": f"{result.total_samples:,} in {result.total_batches:,} batches",
        "Total time": f"{result.total_time_seconds:.3f} s, after {result.warmup_time_seconds:.3f} s of warm-up",
        "Time to first batch": _shown(result.time_to_first_batch_seconds, "{:.3f} s"),
        "Dataset construction": _shown(result.dataset_instantiation_time_seconds, "{:.3f} s"),
        "Loader construction": _shown(result.dataloader_instantiation_time_seconds, "{:.3f} s"),
        "Peak memory": f"{result.peak_memory_mb:.1f} MB (mean {result.avg_memory_mb:.1f} MB)",
        "Peak memory in construction": _shown(result.instantiation_memory_mb, "{:.1f} MB"),
        "Workers": str(result.num_workers),
        "Disk size": _shown(result.disk_size_mb, "{:.1f} MB"),
        "Page cache": result.cache_state + cached,
    }
    return pairs_text(list(lines.items()))


def _shown(value: float | None, template: str, unknown: str = UNKNOWN) -> str:
    return unknown if value is None else template.format(value)


def _interval(interval: tuple[float, float] | None) -> str | None:
    return " to ".join(map(figure, interval)) if interval else None
