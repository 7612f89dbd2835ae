"""Compute the ratio of two figures, its interval, and whether the difference is clear."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from orchestrator.harness.t_distribution import welch
from orchestrator.results.score import geometric_mean, log_interval
from orchestrator.schema.base import Record
from orchestrator.schema.metric import Interval

MIN_TRIALS = 3
SIGNIFICANCE = 0.05
MIN_GAP = 0.02

K = TypeVar("K")
RatioVerdict = Literal["faster", "slower", "no clear difference", "indicative"]


class Ratio(Record):
    """One run's figure over another's. Above 1 is better."""

    value: float
    ci95: Interval | None = None
    p: float | None = None
    """By Welch's test on the trials' logarithms."""
    p_adjusted: float | None = None
    """For one of several benchmarks, `p` corrected for their number by Holm's method. The verdict uses it."""
    verdict: RatioVerdict
    """`indicative` with fewer than three trials on either side."""


@dataclass(frozen=True)
class TrialFigures:
    """A positive figure of which more is better, and the trials behind it."""

    value: float
    trials: tuple[float, ...] = ()
    """In the order of their repeats."""
    error: float | None = None
    """Half the width of its own 95% interval, as a fraction. Used only where trials are too few for Welch."""
    unsettled: float = 0.0
    """The part of `error` that allows for thermal drift. Every trial shares it, so their spread hides it."""

    def per(self, divisor: float) -> TrialFigures:
        """Return the figure and its trials, divided by `divisor`."""
        return replace(self, value=self.value / divisor, trials=tuple(t / divisor for t in self.trials))


def combined(parts: Sequence[tuple[TrialFigures, float]]) -> TrialFigures:
    """Return the weighted geometric mean. Repeats are interleaved, so each round of trials gives one score."""
    total = sum(weight for _, weight in parts)
    errors = [(p.error - p.unsettled) * weight / total for p, weight in parts if p.error is not None]
    unsettled = sum(part.unsettled * weight / total for part, weight in parts)
    columns = [[(figure, weight) for figure in (part.value, *part.trials)] for part, weight in parts]
    value, *trials = filter(None, map(geometric_mean, zip(*columns, strict=False)))
    return TrialFigures(
        value=value,
        trials=tuple(trials),
        error=math.hypot(*errors) + unsettled if len(errors) == len(parts) else None,
        unsettled=unsettled,
    )


def ratio(ours: TrialFigures, theirs: TrialFigures) -> Ratio:
    """Return `ours` over `theirs`, with Welch's test on the logarithms of their trials."""
    value = ours.value / theirs.value
    trials = min(len(ours.trials), len(theirs.trials))
    if trials < 2:
        if ours.error is None or theirs.error is None:
            return Ratio(value=value, verdict="indicative")
        return Ratio(
            value=value, ci95=log_interval(value, math.hypot(ours.error, theirs.error)), verdict="indicative"
        )
    logs, other_logs = ([math.log(trial) for trial in each.trials] for each in (ours, theirs))
    test = welch(logs, other_logs)
    p = test.p
    # The faster side may owe some of its lead to a cool device, so only the rest is tested.
    if drift := (ours if test.difference > 0 else theirs).unsettled:
        shifted = [log - math.copysign(drift, test.difference) for log in logs]
        p = welch(shifted, other_logs).p if abs(test.difference) > drift else 1.0
    verdict: RatioVerdict = "no clear difference"
    if trials < MIN_TRIALS:
        verdict = "indicative"
    elif p < SIGNIFICANCE and max(value, 1 / value) >= 1 + MIN_GAP:
        verdict = "faster" if value > 1 else "slower"
    margin = test.ci95[1] - test.difference
    ci95 = log_interval(value, margin + ours.unsettled)[0], log_interval(value, margin + theirs.unsettled)[1]
    return Ratio(value=value, ci95=ci95, p=p, verdict=verdict)


def holm_corrected(ratios: Mapping[K, Ratio]) -> dict[K, Ratio]:
    """Apply Holm's correction to several ratios, so that the chance of any false verdict stays at 5%."""
    tested = sorted(
        ((each.p, name) for name, each in ratios.items() if each.p is not None), key=lambda e: e[0]
    )
    corrected, p_adjusted = dict(ratios), 0.0
    for position, (p, name) in enumerate(tested):
        p_adjusted = min(1.0, max(p_adjusted, p * (len(tested) - position)))
        is_lost = p_adjusted >= SIGNIFICANCE and ratios[name].verdict != "indicative"
        verdict = "no clear difference" if is_lost else ratios[name].verdict
        corrected[name] = ratios[name].model_copy(update={"p_adjusted": p_adjusted, "verdict": verdict})
    return corrected
