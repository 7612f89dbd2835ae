"""Compute one benchmark's status, rate, score and intervals from its trials."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev

from orchestrator.harness.t_distribution import mean_interval
from orchestrator.results.pooling import Pool
from orchestrator.results.trials import Trial
from orchestrator.schema.launch import FAILURES, Launch, Status
from orchestrator.schema.metric import Interval
from orchestrator.schema.result import LaunchResult, Measurement
from orchestrator.schema.summary import Figures, TrialSummary

Namer = Callable[[Launch], str]
"""A function that names the node or device on which a launch ran."""


def figures(trials: Sequence[Trial], where: Namer, pool: Pool) -> Figures:
    """Return the figures of some trials. `where` names a launch's place in the reason for a failure."""
    results = [result for trial in trials for result in trial.results]
    summaries = tuple(_summary(trial, pool) for trial in trials)
    failures = failures_of(results)
    status = _status(results, complete=bool(trials) and all(trial.status == "ok" for trial in summaries))
    ended = sum(result.status != "interrupted" for result in results)
    if status != "ok":
        reason = _failure_reason(failures, ended, where) if failures else _stop_reason(summaries)
        return Figures(status=status, reason=reason, n=ended, fail=len(failures), trials=summaries)
    measurements = measurements_of(results)
    perfs, scores = [t.perf for t in summaries if t.perf], [t.score for t in summaries if t.score]
    std_pct = sem_pct = None
    # Thermal drift that is still to come biases every launch alike, so no spread of trials shows it.
    unsettled = fmean(measurement.unsettled_pct for measurement in measurements) / 100
    if any(measurement.primary for measurement in measurements):
        found = pool.estimate(pool.primary, reporting(trials))
        perf = found.value or 0.0
        ci95 = _widened(found.ci95, unsettled * perf)
        factor = fmean(scores) / fmean(perfs)
        score, score_ci95 = perf * factor, _scaled(ci95, factor)
    else:
        perf, score = fmean(measurement.perf for measurement in measurements), fmean(scores)
        std_pct = _pooled_std_pct(measurements, perf)
        if len(trials) > 1:
            ci95 = _not_negative(_widened(mean_interval(perfs), unsettled * perf))
            score_ci95 = _not_negative(_widened(mean_interval(scores), unsettled * score))
        else:
            ci95, sem_pct = _batch_means(measurements, perf)
            score_ci95 = _scaled(ci95, score / perf)
    if len(trials) > 1:
        sem_pct = 100 * stdev(perfs) / math.sqrt(len(perfs)) / perf
    return Figures(
        status="ok",
        n=ended,
        perf=perf,
        ci95=ci95,
        interval=None if ci95 is None else "trials" if len(trials) > 1 else "batch-means",
        sem_pct=sem_pct,
        unsettled_pct=100 * unsettled,
        std_pct=std_pct,
        score=score,
        score_ci95=score_ci95,
        trials=summaries,
    )


def reporting(trials: Iterable[Trial]) -> list[list[LaunchResult]]:
    """Return the launches of each trial that have a measurement."""
    return [[result for result in trial.results if result.measurement] for trial in trials]


def measurements_of(results: Iterable[LaunchResult]) -> list[Measurement]:
    return [result.measurement for result in results if result.measurement]


def failures_of(results: Iterable[LaunchResult]) -> list[LaunchResult]:
    """Return the failed launches, earliest first. When one rank dies, the others' errors only follow from it."""
    failed = [result for result in results if result.status in FAILURES]
    return sorted(failed, key=lambda result: result.start_unix_seconds + result.wall_seconds)


def _status(results: Sequence[LaunchResult], complete: bool) -> Status:
    if failures := failures_of(results):
        return failures[0].status
    return "ok" if complete else "interrupted"


def _summary(trial: Trial, pool: Pool) -> TrialSummary:
    rates = [measurement.perf for measurement in measurements_of(trial.results)]
    complete = bool(rates) and not trial.missing and all(map(_is_as_planned, trial.results))
    attempt = max((result.attempt for result in trial.results), default=None)
    if not complete:
        return TrialSummary(repeat=trial.repeat, attempt=attempt, status=_status(trial.results, complete))
    # Only `per-device` has several rates on a node, and only one node of a `multi-node` job has any.
    reporters = {(result.group, result.node) for result in trial.results if result.measurement}
    is_pooled = any(measurement.primary for measurement in measurements_of(trial.results))
    perf = pool.estimate(pool.primary, reporting([trial])).value if is_pooled else fmean(rates)
    score = perf
    if perf and pool.primary.across_devices == "sum":
        score = perf * len(rates) / len(reporters) / trial.score_divisor
    return TrialSummary(repeat=trial.repeat, attempt=attempt, status="ok", perf=perf, score=score)


def _is_as_planned(result: LaunchResult) -> bool:
    return result.status == "ok" and not result.smaller_job


def _failure_reason(failures: Sequence[LaunchResult], ended: int, where: Namer) -> str:
    reason = failures[0].reason or f"It ended as {failures[0].status}."
    if ended == 1:
        return reason
    count = f"{len(failures)} of {ended} launches"
    first = "" if len(failures) == 1 else "first "
    return f"{reason.rstrip('.')} ({count}, {first}on {where(failures[0])})."


def _stop_reason(trials: Sequence[TrialSummary]) -> str:
    done = sum(trial.status == "ok" for trial in trials)
    when = f"after {done} of its {len(trials)} trials" if done else "before it ended"
    return f"The run was stopped {when}. `orch run --resume` goes on with it."


def _batch_means(measurements: Sequence[Measurement], perf: float) -> tuple[Interval | None, float | None]:
    """Return the 95% interval and the relative standard error of a single trial's rate.

    Copies run side by side and may err together, so their errors are averaged and never cancel.
    """
    intervals = [m.ci95 for m in measurements if m.ci95]
    errors = [m.sem_pct * m.perf for m in measurements if m.sem_pct is not None]
    if min(len(intervals), len(errors)) < len(measurements):
        return None, None
    return (fmean(low for low, _ in intervals), fmean(high for _, high in intervals)), fmean(errors) / perf


def _pooled_std_pct(measurements: Sequence[Measurement], perf: float) -> float | None:
    """Return the standard deviation of the rates within and between launches, each launch counting once."""
    if len(measurements) == 1:
        return measurements[0].std_pct
    within = fmean(((m.std_pct or 0) / 100 * m.perf / perf) ** 2 for m in measurements)
    between = fmean((m.perf / perf - 1) ** 2 for m in measurements)
    return 100 * math.sqrt(within + between)


def _scaled(interval: Interval | None, factor: float) -> Interval | None:
    return (interval[0] * factor, interval[1] * factor) if interval else None


def _widened(interval: Interval | None, margin: float) -> Interval | None:
    return (interval[0] - margin, interval[1] + margin) if interval else None


def _not_negative(interval: Interval | None) -> Interval | None:
    return (max(0.0, interval[0]), interval[1]) if interval else None
