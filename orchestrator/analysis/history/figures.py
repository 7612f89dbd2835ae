"""Extract each metric's figure from the launches of one benchmark on one device or node."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from orchestrator.harness.t_distribution import mean_interval
from orchestrator.schema.metric import RATE, Estimate, Metric
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.schema.result import Measurement

SINGLE_TRIAL_NOISE, REPEATED_TRIALS_NOISE, NOISE_WITHOUT_INTERVAL = 0.01, 0.005, 0.05
"""What is assumed to differ between runs, on top of a run's own error, until a history shows its own noise."""


def estimates(planned: PlannedBenchmark, measurement: Measurement) -> Iterator[tuple[Metric, str, Estimate]]:
    """Yield each metric that has a value, as a whole and then in each case. Undeclared ones have no direction."""
    rate = Estimate(value=measurement.rate, ci95=measurement.ci95)
    for name, metric in planned.all_metrics.items():
        whole = measurement.estimates.get(name, rate if name == RATE else Estimate())
        each = {"": whole} if not planned.cases or planned.cases.has_one_figure(metric) else {}
        each |= {case: e for case, e in whole.cases.items() if e.standing != "beyond"}  # those are rough
        yield from ((metric, case, e) for case, e in each.items() if e.value is not None)
    declared = {name for metric in planned.all_metrics.values() for name in (metric.name, metric.source)}
    for name, value in sorted(measurement.metrics.items()):
        if name not in declared:
            yield Metric(name=name), "", Estimate(value=value)


def over_trials(trials: Sequence[Estimate]) -> tuple[float, float, float, float]:
    """Return the mean, how far another run's is expected to lie from it, and the ends of its 95% interval.

    The second is a relative standard error. All are NaN without a trial.
    """
    if not (values := [trial.value for trial in trials if trial.value is not None]):
        return math.nan, math.nan, math.nan, math.nan
    mean = fmean(values)
    size = abs(mean) or math.inf
    spread = stdev(values) / math.sqrt(len(values)) / size if values[1:] else 0
    within = ((t.ci95[1] - t.ci95[0]) / 4 / size if t.ci95 else NOISE_WITHOUT_INTERVAL for t in trials)
    if len(values) >= 3:
        error = math.hypot(REPEATED_TRIALS_NOISE, spread)
    else:
        error = math.hypot(SINGLE_TRIAL_NOISE, max(spread, *within))
    return mean, error, *(mean_interval(values) or trials[0].ci95 or (math.nan, math.nan))
