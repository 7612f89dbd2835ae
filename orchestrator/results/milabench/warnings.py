"""Warn of the faults that milabench's rules ignore. The warnings change none of its figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from orchestrator.harness import sample_checks
from orchestrator.harness.statistics import Sample
from orchestrator.results.milabench.events import Process
from orchestrator.schema.flags import Flag, FlagKind


def on_benchmark(processes: Sequence[Process]) -> Iterator[Flag]:
    """Yield flags for a benchmark's climbing rates, NaN losses, failed processes and unreadable lines."""

    def some(found: Sequence[Process]) -> str:
        return f"{len(found)} of {len(processes)} processes"

    if climbing := [process for process in processes if _keeps_climbing(process.rates)]:
        yield Flag(
            kind="unsettled",
            evidence=f"The rate never settles in {some(climbing)}: it climbs, as when a counter is never reset",
            advice="Don't use this figure, or a score that weights it.",
        )
    if forgiven := [process for process in processes if process.succeeded and process.nan_loss]:
        yield Flag(
            kind="nan loss",
            evidence=f"The loss was NaN in {some(forgiven)}, which these rules pass",
            advice="orch would call such a result invalid.",
        )
    if pooled := [process for process in processes if process.rates and not process.succeeded]:
        yield Flag(
            kind="failed rate",
            evidence=f"perf includes the rates of {some(pooled)} that failed",
            advice="Run it again before you use the figure.",
        )
    if damaged := sum(process.unreadable_lines for process in processes):
        yield FlagKind.DAMAGED(f"Unreadable lines: {damaged}", "Any samples in them are lost.")


def on_run(processes: Sequence[Process], unscored: Sequence[str]) -> Iterator[str]:
    """Yield notices about pooled folders, and about benchmarks that have no rate or never ran."""
    folders = {PurePosixPath(process.file).parent for process in processes}
    if len(folders) > 1:
        yield f"{len(folders)} run folders are pooled. Give one of them to see it alone."
    if unscored:
        yield f"The score counts these weighted benchmarks, which have no rate, as 1: {', '.join(unscored)}."
    never_ran = [p.file.removesuffix(".data") for p in processes if not (p.config and p.starts)]
    if never_ran:
        yield f"Never ran, and left out of the score and the failure rate: {', '.join(never_ran)}."


def on_dropped_files(processes: Sequence[Process]) -> Iterator[str]:
    """Yield a notice for each .data file that does not hold exactly one whole process."""
    for process in processes:
        if process.config and process.starts and not process.whole:
            state = (
                "is cut off before its end" if process.starts > process.ends else "holds several processes"
            )
            yield f"{process.file} {state}, so it counts as neither a run nor a failure."


def _keeps_climbing(rates: Sequence[float]) -> bool:
    samples = [Sample(units=rate, seconds=1.0) for rate in rates if rate > 0]
    return any(fault.name == "climbing-rate" for fault in sample_checks.faults(samples, len(samples)))
