"""Judge each node or device of a fleet against a floor, so that a slow one fails and noise fails none.

Three trials of one device say little about its noise, but three trials of each of its siblings say a lot. So the
noise is estimated from all of them together, on the logarithms of their rates.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from orchestrator.analysis.check.clauses import Outcome
from orchestrator.analysis.significance import MIN_GAP, MIN_TRIALS
from orchestrator.harness.t_distribution import t_quantile
from orchestrator.results.score import log_interval
from orchestrator.schema.metric import Interval

Rates = Mapping[str, Sequence[float]]
"""By node, group or device, its rate in each trial. All have the same trials."""
_TAIL = 0.025


@dataclass(frozen=True)
class Noise:
    """How one part's log rate varies from trial to trial."""

    variance: float
    df: float
    """Satterthwaite's degrees of freedom."""
    own_variance: float
    """What remains after taking out what all parts share in a trial, such as a warm afternoon."""
    own_df: int
    own_squares: Mapping[str, float]
    """Each part's contribution to `own_variance`."""

    @classmethod
    def of(cls, rates: Rates) -> Noise:
        """Estimate the noise by a two-way analysis of variance. It needs two trials or more."""
        centred = {name: _centred([math.log(rate) for rate in own]) for name, own in rates.items()}
        shifts = [fmean(trial) for trial in zip(*centred.values(), strict=True)]
        squares = {name: math.dist(own, shifts) ** 2 for name, own in centred.items()}
        parts, shared_df = len(rates), len(shifts) - 1
        own_df = (parts - 1) * shared_df
        own_variance = math.fsum(squares.values()) / own_df if own_df else 0.0
        shared, own = math.hypot(*shifts) ** 2 / shared_df, own_variance * (1 - 1 / parts)
        doubt = shared**2 / shared_df + own**2 / max(own_df, 1)
        df = (shared + own) ** 2 / doubt if doubt else parts * shared_df
        return cls(shared + own, df, own_variance, own_df, squares)


@dataclass(frozen=True)
class PartResult:
    """One node, group or device against the floor."""

    name: str
    outcome: Outcome
    value: float
    ci95: Interval | None


@dataclass(frozen=True)
class FleetResult:
    """All the parts against the floor, slowest first."""

    floor: float
    parts: list[PartResult]
    margin: float | None
    """Half the width of a part's 95% interval, on the logarithm."""


def judge_against_floor(
    rates: Rates, floor: float, *, benchmarks: int = 1, baseline: Rates | None = None
) -> FleetResult:
    """Judge each node, group or device against `floor`, with a Bonferroni correction over them and `benchmarks`.

    A part fails if it is under the floor by more than chance would put any of them. It passes if it reaches the
    floor, and its interval goes at most `MIN_GAP` below. Where the floor comes from a `baseline` run, the noise of
    that run widens the intervals.
    """
    means = sorted((fmean(own), name) for name, own in rates.items())
    trials = _trials(rates)
    if min(trials, _trials(baseline or rates)) < MIN_TRIALS:
        return FleetResult(
            floor, [PartResult(name, "inconclusive", mean, None) for mean, name in means], None
        )
    tail = _TAIL / (len(rates) * benchmarks)  # Bonferroni
    noise = Noise.of(rates)
    if unsteady := _unsteady(noise, trials, tail):
        noise = Noise.of({name: own for name, own in rates.items() if name not in unsteady})
    margin = _margin(noise, trials, baseline)
    luck = t_quantile(1 - tail, noise.own_df) * math.sqrt(noise.own_variance) if noise.own_df else 0.0
    parts = []
    for mean, name in means:
        own_margin = margin
        _, ceiling = log_interval(mean, math.hypot(margin, luck / math.sqrt(trials)))
        if name in unsteady:  # its siblings don't speak for it, but even its best trial can be too slow
            own_margin = math.hypot(margin, _margin(Noise.of({name: rates[name]}), trials, None))
            _, ceiling = log_interval(max(rates[name]), math.hypot(margin, luck))
        ci95 = log_interval(mean, own_margin)
        passes = mean >= floor and ci95[0] >= floor * (1 - MIN_GAP)
        parts.append(
            PartResult(name, "fail" if ceiling < floor else "pass" if passes else "inconclusive", mean, ci95)
        )
    return FleetResult(floor, parts, margin)


def _margin(noise: Noise, trials: int, baseline: Rates | None) -> float:
    variance, df, share = noise.variance, noise.df, 1 / trials
    if baseline:
        theirs = Noise.of(baseline)
        variance = (variance * df + theirs.variance * theirs.df) / (df + theirs.df)
        df, share = df + theirs.df, share + 1 / _trials(baseline)
    rounded_df = round(df, 1) if df < 10 else int(df)  # quantiles are slow to find, and are cached
    return t_quantile(1 - _TAIL, rounded_df) * math.sqrt(variance * share)


def _unsteady(noise: Noise, trials: int, tail: float) -> set[str]:
    """Return the nodes or devices whose trials vary far more than the others' do."""
    others_df = noise.own_df - (trials - 1)
    if others_df < 2 * (trials - 1):
        return set()
    limit, total = t_quantile(1 - tail, others_df) ** 2, math.fsum(noise.own_squares.values())
    parts = len(noise.own_squares)
    owed = {name: squares * parts / (parts - 1) for name, squares in noise.own_squares.items()}
    return {
        name for name, own in owed.items() if own / (trials - 1) > limit * (total - own) / others_df + 1e-12
    }


def _trials(rates: Rates) -> int:
    return min(map(len, rates.values()))


def _centred(values: Sequence[float]) -> list[float]:
    mean = fmean(values)
    return [value - mean for value in values]
