"""Compute Student's t distribution, confidence intervals and Welch's test, in images that have no SciPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Welch:
    """The result of Welch's t-test of whether two means differ, which allows their variances to differ."""

    difference: float
    """The first mean less the second."""
    t: float
    df: float
    p: float
    """The two-sided p-value."""
    ci95: tuple[float, float]
    """The 95% confidence interval of the difference."""


def t_cdf(t: float, df: float) -> float:
    tail = incomplete_beta(df / 2, 0.5, df / (df + t * t)) / 2
    return 1 - tail if t > 0 else tail


@lru_cache(maxsize=256)
def t_quantile(p: float, df: float) -> float:
    if not 0 < p < 1:
        raise ValueError(f"a probability lies strictly between 0 and 1, and {p} does not")
    if p <= 0.5:
        return -t_quantile(1 - p, df) if p < 0.5 else 0.0
    low, high = 0.0, 1.0
    while t_cdf(high, df) < p:
        low, high = high, 2 * high
    for _ in range(48):
        middle = (low + high) / 2
        low, high = (middle, high) if t_cdf(middle, df) < p else (low, middle)
    return (low + high) / 2


def mean_interval(values: Sequence[float], confidence: float = 0.95) -> tuple[float, float] | None:
    """Return the confidence interval of the mean of independent values, or None for fewer than two."""
    if len(values) < 2:
        return None
    mean, variance = _mean_and_its_variance(values)
    half = t_quantile((1 + confidence) / 2, len(values) - 1) * math.sqrt(variance)
    return mean - half, mean + half


def welch(first: Sequence[float], second: Sequence[float]) -> Welch:
    if min(len(first), len(second)) < 2:
        raise ValueError("Welch's test needs two values on each side")
    (mean_a, a), (mean_b, b) = _mean_and_its_variance(first), _mean_and_its_variance(second)
    difference = mean_a - mean_b
    if a + b == 0:
        t = math.copysign(math.inf, difference) if difference else 0.0
        df = float(len(first) + len(second) - 2)
    else:
        t = difference / math.sqrt(a + b)
        df = 1 / ((a / (a + b)) ** 2 / (len(first) - 1) + (b / (a + b)) ** 2 / (len(second) - 1))
    half = t_quantile(0.975, df) * math.sqrt(a + b)
    return Welch(difference, t, df, 2 * t_cdf(-abs(t), df), (difference - half, difference + half))


def _mean_and_its_variance(values: Sequence[float]) -> tuple[float, float]:
    count = len(values)
    mean = values[0] + math.fsum(value - values[0] for value in values) / count  # Exact for equal values.
    return mean, math.fsum((value - mean) ** 2 for value in values) / (count - 1) / count


def incomplete_beta(a: float, b: float, x: float) -> float:
    """Return the regularized incomplete beta function, from its continued fraction by Lentz's method."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # The fraction converges quickly only below this point.
        return 1 - incomplete_beta(b, a, 1 - x)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    fraction, c, d = 1.0, 1.0, 0.0
    for index in range(1, 2000):
        m = index // 2
        numerator = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        term = numerator * x / ((a + index - 1) * (a + index))
        c, d = (1 + term / c) or 1e-300, 1 / ((1 + term * d) or 1e-300)
        fraction *= c * d
        if abs(c * d - 1) < 1e-15:
            break
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)
