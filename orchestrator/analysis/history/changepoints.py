"""Detect change points, by fitting flat segments to many series that have about the same noise.

Binary segmentation proposes breaks, with a noise that steps can't inflate. Each is then tested against the
spread that is left within the segments, and the weakest is dropped until all that remain are significant.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import NormalDist, median_low

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.history.series import median, previous_rows
from orchestrator.harness.t_distribution import t_cdf
from orchestrator.results.fabric import MAD_TO_SIGMA

MIN_DEGREES = 5
"""With fewer degrees of freedom, a history does not yet show its own noise."""
MIN_NOISE = 5e-4
MIN_RAMP_RUNS = 4
_MIN_PRIOR_DEGREES, _MAX_DEGREES = 4, 1000
_ERRATIC, _MAX_ERRATIC = 2.0, 4.0
"""A series with this many times the others' noise is judged by its own, up to a limit: more is a fault."""
_DOUBT = 3.0
"""`_ERRATIC` is raised by this over the square root of a series' length: a short one looks erratic by chance."""
_HINT_GAIN = 4.0
"""In variances: how much better another date must fit to win over one at which the setup changed."""
_RAMP_GAIN = 4.0
_NORMAL = NormalDist()


@dataclass(frozen=True, eq=False)
class Segments:
    """A piecewise-constant fit to several time series. Each matrix has the shape of the data."""

    level: NDArray[np.float64]
    start: NDArray[np.int64]
    """The row at which the segment starts."""
    onset: NDArray[np.int64]
    """The row at which the change to this level began: before `start` for a drift."""
    error: NDArray[np.float64]
    """The standard error of that change."""
    noise: float
    learned: bool
    """Whether `noise` comes from the data, and is not assumed."""


def successive_noise(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64], NDArray[np.int64]]:
    """Return the noise of all columns and of each, from successive differences, and each column's count."""
    before = previous_rows(~np.isnan(values))
    signed = np.where(before >= 0, values - np.take_along_axis(values, before, 0), np.nan)
    signed *= MAD_TO_SIGMA / math.sqrt(2)
    jumps, known = np.abs(signed), ~np.isnan(signed)
    overall = float(np.median(jumps[known])) if known.any() else 0.0
    # In so few runs, one step of all the columns is most of the jumps.
    if 0 < known.any(1).sum() < MIN_DEGREES:
        # The lower median is a jump that took no part in a step of half the columns.
        by_row = median_low(median_low(row[~np.isnan(row)].tolist()) for row in jumps[known.any(1)])
        overall = min(by_row, float(np.median(np.abs(signed[known] - np.median(signed[known])))))
    return max(overall, MIN_NOISE), median(jumps, 0), known.sum(0)


def segment(
    values: NDArray[np.float64],
    weights: NDArray[np.float64],
    hints: NDArray[np.bool_],
    alpha: float,
    assumed_noise: float,
) -> Segments:
    """Fit flat segments to each column of `values`, in which NaN is a gap.

    `alpha` is the chance that a column with no change gets a false fall. `weights` are inverse variances,
    1 for a usual point. `hints` marks the points at which the setup changed.
    """
    present = ~np.isnan(values)
    rough, own, counts = successive_noise(values)
    if counts.sum() <= (MIN_DEGREES if counts.max() >= MIN_DEGREES else 4 * MIN_DEGREES):
        rough = max(assumed_noise, rough)
    erratic = (counts >= MIN_DEGREES) & (own > (_ERRATIC + _DOUBT / np.sqrt(np.maximum(counts, 1))) * rough)
    excess = np.where(erratic & (own < _MAX_ERRATIC * rough), own / rough, 1.0)
    weights = np.where(present, weights, 0.0) / excess**2
    filled = np.where(present, values, 0.0)
    means = (weights * filled).sum(0) / np.maximum(weights.sum(0), 1e-300)
    squares, degrees = (weights * (filled - means) ** 2).sum(0), np.maximum(present.sum(0) - 1, 0)

    lines = {}
    for column in _candidates(values, weights, squares, degrees, alpha, rough):
        rows = np.flatnonzero(present[:, column])
        lines[column] = _Segmentation(
            rows, filled[rows, column], weights[rows, column], hints[rows, column], alpha
        )
        lines[column].propose(rough)
    while True:
        for column, line in lines.items():
            squares[column], degrees[column] = line.squares(), len(line.rows) - len(line.edges) + 1
        noise = _Noise(
            float(squares.sum()), int(degrees.sum()), _prior_degrees(squares, degrees), rough, assumed_noise
        )
        if not sum(line.prune(noise, squares[column], degrees[column]) for column, line in lines.items()):
            break

    level, error = np.tile(means, (len(values), 1)), np.zeros(values.shape)
    start, onset = np.zeros((2, *values.shape), dtype=np.int64)
    for column, line in lines.items():
        variance = noise.of(squares[column], degrees[column]) if noise.learned else noise.cautious(0, 0) ** 2
        level[:, column] = line.mean(0, line.edges[1])
        for first, at, end in line.breaks():
            span = slice(line.rows[at], line.rows[end] if end < len(line.rows) else None), column
            level[span], start[span] = line.mean(at, end), line.rows[at]
            onset[span] = line.rows[line.onset(first, at, end, variance)]
            error[span] = math.sqrt(variance * line.spread(first, at, end))
    typical = math.sqrt(noise.pooled) if noise.learned else noise.cautious(noise.pooled, noise.degrees)
    return Segments(level, start, onset, error, typical, noise.learned)


@dataclass(frozen=True)
class _Noise:
    """The spread left within the segments of all series."""

    squares: float
    degrees: int
    prior_degrees: float
    """How much the noise of all series counts in the noise of one."""
    rough: float
    assumed: float

    @property
    def learned(self) -> bool:
        return self.degrees >= MIN_DEGREES

    @property
    def pooled(self) -> float:
        return max(self.squares / max(self.degrees, 1), MIN_NOISE**2)

    def of(self, squares: float, degrees: int) -> float:
        """Return the variance of one series: that of all, or more if it has shown more."""
        return max(self.pooled, (self.prior_degrees * self.pooled + squares) / (self.prior_degrees + degrees))

    def cautious(self, variance: float, degrees: float) -> float:
        """Return a noise that is unlikely to be too low, for use where Student's t would be too timid."""
        upper = math.sqrt(variance) * (1 + 1.5 / math.sqrt(max(degrees, 1)))
        return max(self.assumed, upper, 0 if self.learned else self.rough)

    def chance(self, gain: float, variance: float, own_degrees: int) -> float:
        """Return the one-sided chance of a break that explains `gain` of the sum of squares, by luck."""
        degrees = min(self.degrees, int(self.prior_degrees + own_degrees), _MAX_DEGREES)
        cautious = math.erfc(math.sqrt(gain / 2) / self.cautious(variance, degrees)) / 2
        if not self.learned:
            return cautious
        return min(cautious, t_cdf(-math.sqrt(gain / variance), degrees))


def _prior_degrees(squares: NDArray[np.float64], degrees: NDArray[np.int64]) -> float:
    """Return how alike the series' variances are, in degrees of freedom, as Smyth's moderated t test has it.

    The logarithm of a variance with d degrees itself varies by about 2 / (d - 1). What the series vary beyond
    that is a real difference between them.
    """
    known = degrees >= 3
    if known.sum() < 3:
        return _MIN_PRIOR_DEGREES
    logs = np.log(np.maximum(squares[known] / degrees[known], MIN_NOISE**2))
    excess = np.clip(logs - np.median(logs), -2, 2).var(ddof=1) - np.mean(2 / (degrees[known] - 1))
    return max(1 + 2 / max(float(excess), 2 / _MAX_DEGREES), _MIN_PRIOR_DEGREES)


def _share(points_after: int, points: int) -> float:
    """Return a date's share of alpha. The newest gets half, so that a fall can be found on its first night."""
    return max(1 / (points_after * (points_after + 1)), 1 / (2 * points))


def _critical(alpha: float) -> float:
    """Return the gain, in variances, that a single split exceeds with this chance."""
    return _NORMAL.inv_cdf(alpha) ** 2


def _gains(values: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how much the sum of squares falls with a break before each row but the first."""
    weight, total = np.cumsum(weights, axis=0), np.cumsum(weights * values, axis=0)
    left, right = weight[:-1], weight[-1] - weight[:-1]
    excess = total[:-1] * weight[-1] - total[-1] * left
    divisor = left * right * weight[-1]
    return np.divide(excess**2, divisor, out=np.zeros_like(excess), where=(weights[1:] > 0) & (divisor > 0))


def _candidates(
    values: NDArray[np.float64],
    weights: NDArray[np.float64],
    squares: NDArray[np.float64],
    degrees: NDArray[np.int64],
    alpha: float,
    rough: float,
) -> list[int]:
    """Return the columns that may have a break. Most have none, and are spared the slower search."""
    filled = np.nan_to_num(values)
    best = _gains(filled, weights).max(axis=0, initial=0)
    left = np.where(degrees > MIN_DEGREES, (squares - best) / np.maximum(degrees - 1, 1), np.inf)
    spikes = (weights * (filled - np.nan_to_num(median(values, 0))) ** 2).max(axis=0) / rough**2
    stepped = best / np.clip(left, MIN_NOISE**2, rough**2) > _critical(alpha / 2)
    return np.flatnonzero(stepped | (spikes > _critical(alpha / (2 * len(values))))).tolist()


class _Segmentation:
    """One series without its gaps, and the edges of its segments."""

    def __init__(
        self,
        rows: NDArray[np.int64],
        values: NDArray[np.float64],
        weights: NDArray[np.float64],
        hints: NDArray[np.bool_],
        alpha: float,
    ) -> None:
        self.rows, self.edges = rows, [0, len(rows)]
        self._values, self._weights, self._hints, self._alpha = values, weights, hints, alpha
        self._hinted_share = 1 / (2 * max(int(hints.sum()), 1))
        self._weight, self._total, self._square = (
            [0.0, *np.cumsum(weights * values**power).tolist()] for power in range(3)
        )

    def breaks(self) -> list[tuple[int, int, int]]:
        """Return each break, between the start of the segment before it and the end of the one after."""
        return list(zip(self.edges, self.edges[1:], self.edges[2:], strict=False))

    def mean(self, first: int, end: int) -> float:
        return (self._total[end] - self._total[first]) / (self._weight[end] - self._weight[first])

    def spread(self, first: int, at: int, end: int) -> float:
        """Return the variance of a break's size, for a noise of 1."""
        return 1 / (self._weight[at] - self._weight[first]) + 1 / (self._weight[end] - self._weight[at])

    def squares(self) -> float:
        """Return the scatter around the segments, or around one slope if that is less: a slope is not noise."""
        within = sum(self._squares(first, end) for first, end in pairwise(self.edges))
        return min(within, self._around_slope) if self.edges[2:] else within

    @cached_property
    def _around_slope(self) -> float:
        if len(self.rows) <= MIN_DEGREES:
            return math.inf
        steps = self.rows - np.average(self.rows, weights=self._weights)
        explained = (self._weights * steps * self._values).sum() ** 2 / (self._weights * steps**2).sum()
        return max(self._squares(0, len(self.rows)) - float(explained), 0.0)

    def propose(self, noise: float) -> None:
        """Propose breaks at large jumps, which finds a short dip in a long series, and by binary segmentation."""
        count = len(self.rows)
        jumps = np.diff(self._values) ** 2 / (1 / self._weights[1:] + 1 / self._weights[:-1]) / noise**2
        edges = {0, count, *(np.flatnonzero(jumps > _critical(self._alpha / (2 * count))) + 1).tolist()}
        pending = list(pairwise(sorted(edges)))
        while pending:
            first, end = pending.pop()
            if end - first < 2:
                continue
            at = self._best_break(first, end, noise**2)
            variance, degrees = noise**2, end - first - 2
            # A short series' rough noise may be far too high.
            if end - first == count and degrees >= MIN_DEGREES:
                left = (self._squares(first, at) + self._squares(at, end)) / degrees
                variance = min(variance, max(left, MIN_NOISE**2))
            if self._gain(first, at, end) > variance * _critical(self._alpha_at(at)):
                edges.add(at)
                pending += [(first, at), (at, end)]
        self.edges = sorted(edges)

    def prune(self, noise: _Noise, squares: float, degrees: int) -> bool:
        """Drop the breaks that are not significant, weakest first, and return whether there were any."""
        before = len(self.edges)
        while breaks := self.breaks():
            first, at, end = min(
                breaks, key=lambda each: self._gain(*each) / _critical(self._alpha_at(each[1]))
            )
            gain, variance = self._gain(first, at, end), noise.of(squares, degrees)
            if noise.chance(gain, variance, degrees) <= self._alpha_at(at):
                break
            position = self.edges.index(at)
            del self.edges[position]
            for near in {position - 1, position} - {0, len(self.edges) - 1}:
                self.edges[near] = self._best_break(self.edges[near - 1], self.edges[near + 1], variance)
            squares, degrees = min(squares + gain, self._around_slope), degrees + 1
        return len(self.edges) < before

    def onset(self, first: int, at: int, end: int, variance: float) -> int:
        """Return where the change at a break began: earlier than the break if a ramp fits better than a step."""
        values, weights = self._values[first:end], self._weights[first:end]
        values = values - np.average(values, weights=weights)
        best, began = self._gain(first, at, end) + (_RAMP_GAIN + _HINT_GAIN * self._hints[at]) * variance, at
        for low in {at - 1 - (at - 1 - first) * part // 8 for part in range(1, 9)} - {at - 1}:
            for high in {at + (end - 1 - at) * part // 4 for part in range(1, 5)}:
                if high - low >= max(MIN_RAMP_RUNS, min(at - first, end - at) / 2):
                    ramp = np.clip(np.arange(first, end), low, high)
                    ramp = ramp - np.average(ramp, weights=weights)
                    gain = (weights * ramp * values).sum() ** 2 / (weights * ramp**2).sum()
                    best, began = max((best, began), (gain, min(low + 1, at - 1)))
        return began

    def _alpha_at(self, at: int) -> float:
        share = _share(len(self.rows) - at, len(self.rows))
        return self._alpha * (max(share, self._hinted_share) if self._hints[at] else share)

    def _squares(self, first: int, end: int) -> float:
        explained = self.mean(first, end) * (self._total[end] - self._total[first])
        return max(self._square[end] - self._square[first] - explained, 0.0)

    def _gain(self, first: int, at: int, end: int) -> float:
        return (self.mean(at, end) - self.mean(first, at)) ** 2 / self.spread(first, at, end)

    def _best_break(self, first: int, end: int, variance: float) -> int:
        gains = _gains(self._values[first:end], self._weights[first:end])
        favour = np.where(self._hints[first + 1 : end], _HINT_GAIN * variance, 0)
        return first + 1 + int(np.argmax(gains + favour))
