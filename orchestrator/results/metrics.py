"""Estimate a launch's metrics from the values that it reported."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from orchestrator import safe_read
from orchestrator.harness.observations import thinned
from orchestrator.harness.percentiles import batch_margin, min_observations, percentile, percentile_interval
from orchestrator.results.samples import Sample
from orchestrator.schema.metric import STEP_MICROSECONDS, Cases, Estimate, Metric
from orchestrator.schema.plan import PlannedBenchmark

MAX_CASES = 256


class UnscorableError(Exception):
    """A launch's primary metric has no value that can be scored. The message says why."""


@dataclass(frozen=True)
class Series:
    """The values of one metric in one case, in the order in which they were reported."""

    values: Sequence[float] = ()
    steps: Sequence[int] | None = None
    """How many steps each value is the mean of. None if all are raw."""
    is_thinned: bool = False
    """Whether they are a random share of those that were observed."""

    @property
    def mean(self) -> float:
        """Return the mean over steps."""
        return fmean(self.values, self.steps)


Values = Mapping[str | None, Mapping[str, Series]]
"""What a launch reported after warm-up, by case and then by name. A launch without cases has the case None."""


def series_of(samples: Sequence[Sample], name: str) -> Series:
    """Return the observations of a name in some samples, or else their plain metric of that name."""
    if observed := [s for s in samples if s.observations and name in s.observations]:
        # The meter thins later samples more than earlier ones, and all must count alike.
        shares = [(s.observed_shares or {}).get(name, 1.0) for s in observed]
        least, chance = min(shares), random.Random(0)
        parts = (
            thinned((s.observations or {})[name], least / share, chance)
            for s, share in zip(observed, shares, strict=True)
        )
        return Series([value for part in parts for value in part], is_thinned=least < 1)
    plain = [(s.metrics[name], s.steps) for s in samples if s.metrics and name in s.metrics]
    if name == STEP_MICROSECONDS and not plain:
        plain = [(1e6 * s.seconds / s.steps, s.steps) for s in samples]
    steps = [count for _, count in plain]
    return Series([value for value, _ in plain], steps if sum(steps) > len(steps) else None)


def values_of(planned: PlannedBenchmark, windows: Mapping[str | None, Sequence[Sample]]) -> Values:
    """Return the values that a benchmark's declared metrics need, from each case's samples after warm-up."""
    sources = {metric.source for metric in planned.metrics}
    return {case: {name: series_of(window, name) for name in sources} for case, window in windows.items()}


def launch_estimates(planned: PlannedBenchmark, values: Values) -> dict[str, Estimate]:
    """Return the estimate of each declared metric, with one for each case. All values must be finite."""
    return {
        metric.name: over_cases(
            {case: estimate(metric, named.get(metric.source, Series())) for case, named in values.items()},
            planned.cases,
        )
        for metric in planned.metrics
    }


def estimate(metric: Metric, series: Series) -> Estimate:
    """Return a metric's statistic of some values with its interval, or the reason that it is withheld."""
    count, quantile = len(series.values), metric.quantile
    if not count:
        return Estimate(reason="it has no value after warm-up")
    if quantile is None:
        mean, margin = series.mean, batch_margin(series.values, series.steps)
        low = -math.inf if min(series.values) < 0 else 0.0
        return Estimate(
            value=mean, ci95=None if margin is None else (max(low, mean - margin), mean + margin), n=count
        )
    if series.steps:
        reason = f"a {metric.statistic} needs raw `observations`, and it has only means over several steps"
        return Estimate(n=count, reason=reason)
    if series.is_thinned and quantile == 1:
        return Estimate(n=count, reason="it has too many observations to keep, so its maximum is not known")
    if count < (needed := min_observations(quantile)):
        reason = f"a {metric.statistic} needs {needed:,} observations after warm-up, and it has {count:,}"
        return Estimate(n=count, reason=reason)
    ordered = sorted(series.values)
    ci95 = percentile_interval(series.values, ordered, quantile)
    return Estimate(value=percentile(ordered, quantile), ci95=ci95, n=count)


def over_cases(by_case: Mapping[str | None, Estimate], cases: Cases | None) -> Estimate:
    """Return the estimate that stands for all cases, and holds theirs: the primary one, or the geometric mean."""
    if None in by_case:
        return by_case[None]
    each = {str(case): found for case, found in by_case.items()}
    if cases and (scored := cases.scored(each)) is not None:
        return each[scored].model_copy(update={"cases": each})
    for case, found in each.items():
        if found.value is None or found.value <= 0:
            return Estimate(cases=each, reason=f"in the case {case}, {found.reason or 'it is not positive'}")
    values = [found.value for found in each.values() if found.value]
    value = geometric_mean(values)
    # The cases of a launch may err together, so their relative errors are averaged and never cancel.
    ends = [(c.ci95[0] / c.value, c.ci95[1] / c.value) for c in each.values() if c.ci95 and c.value]
    low, high = (value * fmean(side) for side in zip(*ends or [(1, 1)], strict=True))
    trials = zip(*(found.trials for found in each.values()), strict=False)
    return Estimate(
        value=value,
        ci95=(low, high) if len(ends) == len(each) else None,
        n=sum(found.n for found in each.values()),
        trials=tuple(geometric_mean(trial) for trial in trials if min(trial) > 0),
        cases=each,
    )


def case_faults(planned: PlannedBenchmark, found: Sequence[str | None]) -> Iterator[str]:
    """Yield each reason that a launch's cases can't be scored, as a whole sentence."""
    named = [case for case in found if case is not None]
    if named and None in found:
        yield "Some of its samples have a case, and others have none. Give each one a case."
    if len(named) > MAX_CASES:
        yield f"It has {len(named):,} cases, and orch reads at most {MAX_CASES}."
    if planned.cases and not named:
        yield "Its workload.yaml has `cases`, but it reported none. Measure each with job.meter(case=...)."
    elif planned.cases and planned.cases.primary and planned.cases.scored(named) is None:
        yield f"Its primary case, {planned.cases.primary}, is not among those measured: {', '.join(named[:16])}."


def primary_of(planned: PlannedBenchmark, estimates: Mapping[str, Estimate]) -> Estimate:
    """Return the estimate that a launch is scored by, or raise UnscorableError."""
    found, subject = estimates[planned.primary], f"Its primary metric, {planned.primary},"
    if found.value is None:
        advice = "Measure for longer with --duration, or choose another statistic."
        raise UnscorableError(f"{subject} is withheld: {found.reason}. {advice}")
    if not safe_read.SMALLEST < found.value < safe_read.LARGEST:
        raise UnscorableError(f"{subject} is {found.value:g}, and only a positive one can be scored.")
    return found.model_copy(update={"cases": {}, "standing": None})
