"""Estimate a benchmark's metrics over several launches. Percentiles are pooled, and never averaged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from statistics import fmean

from orchestrator.harness.t_distribution import mean_interval
from orchestrator.results import metrics
from orchestrator.results.metrics import Series, Values
from orchestrator.schema.metric import Estimate, Interval, Metric
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.schema.result import LaunchResult

Launches = Sequence[LaunchResult]
ValueReader = Callable[[PlannedBenchmark, LaunchResult], Values]
"""A function that reads the values of a launch that is `ok` from its raw files."""


class Pool:
    """The metrics of one benchmark. It reads a launch's raw values once, and only to pool a percentile."""

    def __init__(self, planned: PlannedBenchmark, read: ValueReader) -> None:
        self.planned = planned
        self.primary = planned.primary_metric
        self._read = read
        self._values: dict[str, Values] = {}
        self._pooled: dict[tuple[str | None, ...], Estimate] = {}

    def estimate(self, metric: Metric, trials: Sequence[Launches]) -> Estimate:
        """Return a metric's estimate over some trials, each given as its launches that have a measurement."""
        if self.planned.seeks_best_case:
            return self._over_best_cases(metric, trials)
        cases: Sequence[str | None] = list(_stored(trials[0][0], metric, None).cases) or [None]
        found = metrics.over_cases({c: self._in_case(metric, c, trials) for c in cases}, self.planned.cases)
        if found.cases and found.value is not None and (ends := _trials_interval(found.value, found.trials)):
            is_mean_of_cases = not (self.planned.cases and self.planned.cases.primary)
            return found.model_copy(update={"ci95": ends}) if is_mean_of_cases else found
        return found

    def _over_best_cases(self, metric: Metric, trials: Sequence[Launches]) -> Estimate:
        """Return the estimate over each launch's own best case, with each case's over the launches that have it."""
        having: dict[str, list[list[LaunchResult]]] = {}
        for position, launches in enumerate(trials):
            for launch in launches:
                for case in _stored(launch, metric, None).cases:
                    having.setdefault(case, [[] for _ in trials])[position].append(launch)
        cases = {}
        for case in sorted(having, key=lambda case: (len(case), case)):  # whole numbers come out in order
            own = [launches for launches in having[case] if launches]
            seen = {_stored(launch, metric, case).standing for launch in chain(*own)}
            standing = next((word for word in ("best", "beyond", "within") if word in seen), None)
            cases[case] = self._in_case(metric, case, own).model_copy(update={"standing": standing})
        return self._in_case(metric, None, trials).model_copy(update={"cases": cases, "standing": None})

    def _in_case(self, metric: Metric, case: str | None, trials: Sequence[Launches]) -> Estimate:
        whole = self._over_launches(metric, case, list(chain(*trials)))
        values = [self._over_launches(metric, case, launches).value for launches in trials]
        known = tuple(value for value in values if value is not None)
        if whole.value is None or len(known) < len(values):
            return whole
        ci95 = whole.ci95
        if between := _trials_interval(whole.value, known):
            # A few trials can agree by luck more closely than their observations warrant.
            within = ci95 if ci95 and metric.quantile else between
            ci95 = min(between[0], within[0]), max(between[1], within[1])
        return whole.model_copy(update={"trials": known, "ci95": ci95})

    def _over_launches(self, metric: Metric, case: str | None, launches: Launches) -> Estimate:
        stored = [_stored(launch, metric, case) for launch in launches]
        if len(stored) == 1:
            return stored[0]
        if metric.quantile is None:
            return _averaged(stored)
        key = (metric.name, case, *(launch.path for launch in launches))
        if key not in self._pooled:
            series = [self._series(launch, metric, case) for launch in launches]
            # Raw files that are gone or edited fail the audit, whose report must still be made.
            is_raw = all(len(s.values) == e.n and not s.steps for s, e in zip(series, stored, strict=True))
            pooled = Series(
                [v for each in series for v in each.values], None, any(s.is_thinned for s in series)
            )
            self._pooled[key] = metrics.estimate(metric, pooled) if is_raw else _averaged(stored)
        return self._pooled[key]

    def _series(self, launch: LaunchResult, metric: Metric, case: str | None) -> Series:
        if launch.path not in self._values:
            self._values[launch.path] = self._read(self.planned, launch)
        if case is None and launch.measurement:
            case = launch.measurement.best_case
        return self._values[launch.path].get(case, {}).get(metric.source, Series())


def _stored(launch: LaunchResult, metric: Metric, case: str | None) -> Estimate:
    lacking = Estimate(reason=f"{launch.path} lacks it")
    found = launch.measurement.estimates.get(metric.name, lacking) if launch.measurement else lacking
    return found if case is None else found.cases.get(case, lacking)


def _averaged(copies: Sequence[Estimate]) -> Estimate:
    """Return the mean of several launches' estimates. They may err together, so their errors never cancel."""
    count, values = sum(each.n for each in copies), [each.value for each in copies if each.value is not None]
    if len(values) < len(copies):
        return Estimate(n=count, reason=next(each.reason for each in copies if each.value is None))
    ends = [each.ci95 for each in copies if each.ci95]
    ci95 = (
        (fmean(low for low, _ in ends), fmean(high for _, high in ends)) if len(ends) == len(copies) else None
    )
    return Estimate(value=fmean(values), ci95=ci95, n=count)


def _trials_interval(value: float, trials: Sequence[float]) -> Interval | None:
    """Return Student's interval over the trials, stretched to lie around a pooled value as well."""
    if (ends := mean_interval(trials)) is None:
        return None
    shift = value - fmean(trials)
    low, high = ends[0] + min(shift, 0), ends[1] + max(shift, 0)
    return (max(0.0, low) if min(trials) >= 0 else low), high
