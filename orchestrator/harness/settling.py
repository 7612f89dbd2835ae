"""Estimate how far a figure that settles as a device heats, a rate or a temperature, is from its final level.

The model is level + gap * exp(-t / tau). Little data says little about tau, so the answer is averaged over all
likely values, each weighted by how well it fits, and comes with its own uncertainty.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import mul
from typing import NamedTuple

TIME_CONSTANTS_SECONDS = tuple(5 * 1.2**power for power in range(22))
"""From 5 s, for a cold plate, to 230 s, for a large heat sink in slow air."""
USUAL_SECONDS, USUAL_FACTOR = 40.0, 2.0
"""The log-normal prior on the time constant. A recorded L40S has about 50 s."""
MIN_POINTS = 5
MAX_CORRELATION = 0.6


class Gap(NamedTuple):
    """How far a figure is above its final level, and the standard deviation of that estimate."""

    mean: float
    deviation: float


class _Fit(NamedTuple):
    """The sums for a straight line through the values against exp(-t / tau), both less their means."""

    tau: float
    decays: list[float]
    squares: float
    products: float


def remaining_gap(
    points: Sequence[tuple[float, float]], during: tuple[float, float], *, usual_gap: float, resolution: float
) -> Gap:
    """Return the mean gap `during` a span, from (seconds, value) points. Time counts from the start of the load.

    `usual_gap` is the prior's standard deviation for the gap at time zero, and `resolution` the least noise that
    a point is credited with. With too few points, the answer is the prior's.
    """
    points = points if len(points) >= MIN_POINTS else ()
    values = _centred([value for _, value in points])
    fits = []
    for tau in TIME_CONSTANTS_SECONDS:
        decays = _centred([math.exp(-seconds / tau) for seconds, _ in points])
        fits.append(_Fit(tau, decays, sum(map(mul, decays, decays)), sum(map(mul, decays, values))))
    noise = max(_noise_variance(values, fits), resolution**2)
    candidates = []
    for fit in fits:
        precision = fit.squares / noise + usual_gap**-2
        gap, share = fit.products / noise / precision, _mean_decay(fit.tau, *during)
        surprise = math.log(fit.tau / USUAL_SECONDS, USUAL_FACTOR)
        log_weight = (gap * gap * precision - math.log(precision) - surprise**2) / 2
        candidates.append((log_weight, gap * share, share**2 / precision))
    best = max(log_weight for log_weight, _, _ in candidates)
    weighted = [(math.exp(log_weight - best), gap, variance) for log_weight, gap, variance in candidates]
    total = sum(weight for weight, _, _ in weighted)
    mean = sum(weight * gap for weight, gap, _ in weighted) / total
    spread = sum(weight * (variance + (gap - mean) ** 2) for weight, gap, variance in weighted) / total
    return Gap(mean, math.sqrt(spread))


def _noise_variance(values: Sequence[float], fits: Sequence[_Fit]) -> float:
    """Return the variance about the best fit, raised to allow for neighbours that err together."""
    usable = [fit for fit in fits if fit.squares > 1e-20]
    if not usable:
        return 0.0
    best = max(usable, key=lambda fit: fit.products**2 / fit.squares)
    slope = best.products / best.squares
    residuals = [value - slope * decay for value, decay in zip(values, best.decays, strict=True)]
    if not (squares := sum(map(mul, residuals, residuals))):
        return 0.0
    correlation = min(max(sum(a * b for a, b in pairwise(residuals)) / squares, 0), MAX_CORRELATION)
    return squares / (len(values) - 3) * (1 + correlation) / (1 - correlation)


def _mean_decay(tau: float, start: float, end: float) -> float:
    lengths = max((end - start) / tau, 1e-9)
    return math.exp(-start / tau) * -math.expm1(-lengths) / lengths


def _centred(values: Sequence[float]) -> list[float]:
    mean = sum(values) / max(len(values), 1)
    return [value - mean for value in values]
