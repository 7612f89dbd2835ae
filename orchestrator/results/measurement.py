"""Compute a launch's rate and metrics from its samples, for the whole launch and for each case."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice

from orchestrator import safe_read
from orchestrator.harness import statistics
from orchestrator.harness.spec import Measure
from orchestrator.results import metrics, sweeps
from orchestrator.results.samples import MAX_METRICS, Sample, Samples
from orchestrator.schema.metric import FROM_RATE, RATE, STEP_MICROSECONDS, CaseStanding, Estimate, Interval
from orchestrator.schema.plan import Plan, PlannedBenchmark
from orchestrator.schema.result import Measurement

Rates = Mapping[str | None, statistics.RateEstimate]
"""The rate of each case. A launch without cases has the case None."""
Power = Callable[[Interval | None], float | None]
"""A function that gives the mean power of all of a job's devices between two Unix times, if that is known."""


def faults(planned: PlannedBenchmark, found: Samples) -> Iterator[str]:
    """Yield each way in which the samples fall short of what the benchmark declares, as a whole sentence."""
    yield from metrics.case_faults(planned, list(found.by_case()))
    reported = _names(found.measured) if planned.metrics else []
    for name in dict.fromkeys(metric.source for metric in planned.metrics if metric.of not in FROM_RATE):
        if name not in (*reported, STEP_MICROSECONDS):
            others = f" It reported {', '.join(reported[:8])}." if reported else ""
            yield f'It reported no value of {name}.{others} Pass observations={{"{name}": ...}} to meter.step.'
        raw = chain.from_iterable((sample.observations or {}).get(name, ()) for sample in found.measured)
        if not all(map(math.isfinite, raw)):  # left out, a request that never ended would improve the tail
            yield f"An observation of {name} is not a finite number."


def rates(plan: Plan, planned: PlannedBenchmark, found: Samples) -> Rates:
    """Return the rate of each case, after a warm-up of its own."""
    by_case: dict[str | None, list[Sample]] = {case: [] for case in found.by_case()}
    for sample in found.all:
        if sample.case in by_case and sample.plausible:
            by_case[sample.case].append(sample)
    estimate = partial(statistics.estimate, began_cold=_is_heating_turned_off(plan, planned.measure))
    return {case: rate for case, own in by_case.items() if (rate := estimate(own, plan.method))}


def _is_heating_turned_off(plan: Plan, measure: Measure) -> bool:
    """Return whether the suite turned heating off. A brief benchmark, such as one of storage, needs none."""
    is_brief = measure.max_seconds < Measure.max_seconds
    return plan.target.arch != "cpu" and not is_brief and not measure.max_heat_seconds


def measure(
    plan: Plan, planned: PlannedBenchmark, found: Samples, by_case: Rates, power: Power
) -> Measurement:
    """Return the measurement of a launch that has samples, and none of the `faults`. Or raise UnscorableError."""
    warmups = {case: rate.warmup_samples for case, rate in by_case.items()}
    windows = found.windows(warmups)
    values = metrics.values_of(planned, windows)
    each = {case: Estimate(value=r.rate, ci95=r.ci95, n=r.samples) for case, r in by_case.items()}
    standings = sweeps.standings(planned, each, values) if planned.seeks_best_case else {}
    best = next((case for case, standing in standings.items() if standing == "best"), None)
    cases = planned.cases.model_copy(update={"primary": best}) if planned.cases and best else planned.cases
    scored = cases.scored(windows) if cases else None
    if scored in windows:
        window, whole = windows[scored], by_case[scored]
    else:
        window = list(chain(*windows.values()))
        whole = statistics.estimate_after(window, 0)
    is_plain_rate = planned.primary == RATE and None in by_case
    in_cases = {
        metric.name: {
            case: sweeps.from_rate(metric.source, rate, planned.ngpu, power(_span(windows[case])))
            if metric.of in FROM_RATE
            else metrics.estimate(metric, values[case][metric.source])
            for case, rate in each.items()
        }
        for metric in planned.metrics
    } | ({} if is_plain_rate else {RATE: each})
    estimates = {name: metrics.over_cases(_marked(own, standings), cases) for name, own in in_cases.items()}
    return Measurement(
        rate=whole.rate,
        ci95=whole.ci95,
        sem_pct=None if whole.sem is None else 100 * whole.sem,
        unsettled_pct=100 * whole.unsettled,
        std_pct=None if whole.std is None else 100 * whole.std,
        units=whole.units,
        seconds=whole.seconds,
        steps=whole.steps,
        samples=whole.samples,
        warmup_samples=sum(warmups.values()),
        case_warmup_samples={case: count for case, count in warmups.items() if case is not None},
        window_unix_seconds=_span(window),
        cold_rate=statistics.cold_rate(found.all) if is_plain_rate else None,
        final_loss=next((sample.loss for sample in reversed(window) if sample.loss is not None), None),
        metrics=_means_over_steps(window) if plan.method > 1 else _means_over_time(window),
        estimates=estimates,
        primary=None if is_plain_rate else metrics.primary_of(planned, estimates),
    )


def _span(window: Sequence[Sample]) -> Interval | None:
    start, end = window[0].end_unix_seconds, window[-1].end_unix_seconds
    return (start - window[0].seconds, end) if start and end and start <= end else None


def _marked(
    each: Mapping[str | None, Estimate], standings: Mapping[str | None, CaseStanding]
) -> dict[str | None, Estimate]:
    return {case: found.model_copy(update={"standing": standings.get(case)}) for case, found in each.items()}


def _names(samples: Sequence[Sample]) -> list[str]:
    return list(dict.fromkeys(name for s in samples for name in chain(s.metrics or (), s.observations or ())))


def _means_over_steps(window: Sequence[Sample]) -> dict[str, float]:
    each = {name: metrics.series_of(window, name) for name in sorted(_names(window)[:MAX_METRICS])}
    return {
        name: series.mean
        for name, series in each.items()
        if series.values and all(abs(value) <= safe_read.LARGEST for value in series.values)
    }


def _means_over_time(window: Sequence[Sample]) -> dict[str, float]:
    """Return the means of method 1, in which a slow step counts for more than a quick one."""
    names = dict.fromkeys(name for sample in window for name in sample.metrics or ())
    means = {}
    for name in sorted(islice(names, MAX_METRICS)):
        pairs = [(s.metrics[name], s.seconds) for s in window if s.metrics and name in s.metrics]
        means[name] = math.fsum(value * weight for value, weight in pairs) / math.fsum(w for _, w in pairs)
    return means
