"""Compute percentiles of raw observations, with confidence intervals that assume no distribution."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean

from orchestrator.harness.statistics import BATCH_COUNTS
from orchestrator.harness.t_distribution import incomplete_beta, mean_interval

MISS_CHANCE = 0.01
"""A percentile is given only if the chance is less than this that no observation lies beyond it."""


def min_observations(quantile: float) -> int:
    """Return how many observations a percentile needs: 7 for a median, and 459 for a p99."""
    return 1 if quantile == 1 else math.ceil(math.log(MISS_CHANCE) / math.log(quantile))


def percentile(ordered: Sequence[float], quantile: float) -> float:
    """Return a quantile of sorted values, by linear interpolation as numpy does."""
    below, part = divmod(quantile * (len(ordered) - 1), 1)
    low = ordered[int(below)]
    return low + part * (ordered[int(below) + 1] - low) if part else low


def percentile_interval(
    values: Sequence[float], ordered: Sequence[float], quantile: float
) -> tuple[float, float] | None:
    """Return the 95% interval of a percentile, given the values in the order of time and sorted.

    The binomial ranks are right for independent values. Slow requests come in bursts, so the interval is widened
    to Woodruff's, from how much the share of values beyond the percentile varies between batches. It is
    never widened beyond the batches' own percentiles: a small shift in level must not take it to the worst stall.
    """
    if quantile == 1:
        return None
    count, value = len(values), percentile(ordered, quantile)
    low = ordered[max(_binomial_quantile(0.025, count, quantile) - 1, 0)]
    high = ordered[min(_binomial_quantile(0.975, count, quantile), count - 1)]
    doubt = batch_margin([each > value for each in values]) or 0.0
    wide = percentile(ordered, max(quantile - doubt, 0)), percentile(ordered, min(quantile + doubt, 1))
    own = [percentile(sorted(values[batch]), quantile) for batch in _batches(count, max(BATCH_COUNTS))]
    return min(low, max(wide[0], min(own))), max(high, min(wide[1], max(own)))


def batch_margin(values: Sequence[float], weights: Sequence[float] | None = None) -> float | None:
    """Return half the width of the 95% interval of a mean, by batch means. One value has none."""
    margins = []
    for parts in BATCH_COUNTS:
        batches = _batches(len(values), parts)
        if ends := mean_interval([fmean(values[batch], weights and weights[batch]) for batch in batches]):
            margins.append((ends[1] - ends[0]) / 2)
    return max(margins, default=None)


def _batches(count: int, parts: int) -> list[slice]:
    parts = min(parts, count)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def _binomial_quantile(probability: float, count: int, chance: float) -> int:
    """Return the fewest successes in `count` tries at which the distribution reaches `probability`."""
    return bisect_left(range(count), probability, key=lambda k: incomplete_beta(count - k, k + 1, 1 - chance))
