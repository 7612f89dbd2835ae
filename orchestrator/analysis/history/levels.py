"""Split a series into the fleet's, each node's and each device's part, and fit change points to each part.

A device is judged against its neighbours of the same night, so a warm night does not hide a slow card. A node
or a fleet is judged by its mean, which shows a step too small to see on any one card.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.history.changepoints import MIN_NOISE, Segments, segment, successive_noise
from orchestrator.analysis.history.series import Series, median, previous_rows

MIN_MEMBERS = 3
"""Among fewer, there is no majority by which to tell who moved."""
TOP_ALPHA, LOWER_ALPHA = 0.03, 0.005
"""The chance of a false alarm in one look at the whole history: at the widest level, and at each below it."""
NOTABLE_CELSIUS = 5.0
FLEET = ""
_OUTLYING = 6.0
"""In median absolute deviations, so about four standard deviations."""


@dataclass(frozen=True, eq=False)
class Level:
    """The fleet's, the nodes' or the subjects' own part of a series."""

    fit: Segments
    names: tuple[str, ...]
    """Of the fit's columns: `FLEET`, nodes, or subjects' ids."""
    member: NDArray[np.int64]
    """For each cell of the series, its column in the fit."""

    def spread_out(self, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return one of the fit's matrices in the shape of the series."""
        return np.take_along_axis(matrix, self.member, axis=1)


@dataclass(frozen=True, eq=False)
class SeriesFit:
    """A series on a scale where higher is better and 0.01 is about 1%, as offsets plus the sum of its levels."""

    series: Series
    levels: tuple[Level, ...]
    """Widest first. The last is the subjects' own."""
    scaled: NDArray[np.float64]
    changed: NDArray[np.bool_]
    """The cells whose setup or temperature differs from that of the subject's last figure."""
    offsets: NDArray[np.float64]
    fitted: NDArray[np.float64]
    scale: float | None
    """None for logarithms. A metric that reaches 0 is divided by this instead."""

    @property
    def noise(self) -> float:
        """Return the standard deviation between runs of one subject."""
        return math.hypot(*(level.fit.noise for level in self.levels))

    @property
    def learned(self) -> bool:
        """Return whether the noise comes from the history, and is not assumed."""
        return self.levels[0].fit.learned

    @property
    def baselines(self) -> NDArray[np.float64]:
        """Return the level at which each subject began."""
        return self.fitted[self.series.first_rows, np.arange(len(self.offsets))]

    @property
    def changes(self) -> NDArray[np.float64]:
        """Return each figure's relative change from its subject's first level, in the metric's own direction."""
        signed = (self.scaled - self.baselines) * (-1 if self.series.key.better == "lower" else 1)
        return np.expm1(signed) if self.scale is None else signed

    def figure(self, fitted: float) -> float:
        """Return a point on the fit's scale in the metric's own unit."""
        signed = -fitted if self.series.key.better == "lower" else fitted
        return math.exp(signed) if self.scale is None else signed * self.scale


def fit_series(series: Series, alpha_divisor: int) -> SeriesFit:
    """Fit a series that has a figure. The chance of a false alarm is divided by `alpha_divisor` (Bonferroni)."""
    present, known = series.present, series.values[series.present]
    scale = None if known.min() > 0 else float(np.abs(known).mean()) or 1.0
    scaled = np.log(series.values) if scale is None else series.values / scale
    scaled = -scaled if series.key.better == "lower" else scaled
    # A metric with no direction may be as noisy as it likes, so nothing is assumed of it.
    assumed = float(np.median(series.errors[present])) if series.key.better else math.inf
    before = previous_rows(present)
    warmed = (
        np.abs(series.temperatures - np.take_along_axis(series.temperatures, before, 0)) >= NOTABLE_CELSIUS
    )
    changed = (
        present
        & (before >= 0)
        & (warmed | (series.placement != np.take_along_axis(series.placement, before, 0)))
    )

    nodes = _Nodes(series)
    offsets = np.nan_to_num(median(scaled, 0))
    groups = []
    own_trust = np.ones(present.shape)
    if nodes.have_majorities:
        night = nodes.spread_out(nodes.centres(scaled - offsets)[0])
        offsets += np.nan_to_num(median(scaled - offsets - night, 0))
        centres, own_trust = nodes.centres(scaled - offsets)
        groups.append(
            _Group(centres, np.ones(centres.shape), nodes.share_of(changed) >= 0.5, nodes.names, nodes.member)
        )
    each = np.broadcast_to(np.arange(len(offsets)), present.shape)
    groups.append(_Group(scaled - offsets, own_trust, changed, series.subjects, each))
    if nodes.usual_count >= MIN_MEMBERS:
        common, groups[0].trust[:] = _common(groups[0].observed)
        common[nodes.counts < max(MIN_MEMBERS, nodes.usual_count / 2)] = np.nan
        hints = changed.sum(1, keepdims=True) >= present.sum(1, keepdims=True) / 2
        groups.insert(0, _Group(common[:, None], np.ones(hints.shape), hints, (FLEET,), np.zeros_like(each)))

    levels: list[Level] = []
    explained, unexplained = np.zeros((2, *present.shape))
    for observed, trust, hints, names, member in groups:
        rest = observed - _gather(explained, member, present, len(names))
        usual = successive_noise(rest)[0] ** 2
        weights = trust * usual / (usual + _gather(unexplained, member, present, len(names)))
        alpha = (LOWER_ALPHA if levels else TOP_ALPHA) / (alpha_divisor * len(names))
        level = Level(segment(rest, weights, hints, alpha, assumed), names, member)
        # In a round that has too few members to show the common part, its fit stands in, at the cost of its noise.
        unseen = level.spread_out(np.isnan(rest))
        explained = explained + level.spread_out(np.where(np.isnan(rest), level.fit.level, rest))
        if unseen.any() and math.isfinite(level.fit.noise):
            unexplained = np.where(unseen, unexplained + level.fit.noise**2, 0)
        else:
            unexplained = np.zeros(present.shape)
        levels.append(level)
    fitted = offsets + sum(level.spread_out(level.fit.level) for level in levels)
    return SeriesFit(
        series, tuple(levels), scaled, changed, offsets, np.where(present, fitted, np.nan), scale
    )


class _Group(NamedTuple):
    """What one level is fitted to."""

    observed: NDArray[np.float64]
    trust: NDArray[np.float64]
    hints: NDArray[np.bool_]
    names: tuple[str, ...]
    member: NDArray[np.int64]


class _Nodes:
    """Which node each cell of a series was measured in."""

    def __init__(self, series: Series) -> None:
        numbers: dict[str, int] = {}
        node_of = [numbers.setdefault(each.subject.node, len(numbers)) for each in series.placements]
        self.names, self.member = tuple(numbers), np.array(node_of)[series.placement]
        seats = np.array([each.seat for each in series.placements])
        self._present = series.present
        self._shape = (len(self.member), len(numbers), seats.max() + 1)
        self._cells = (
            np.nonzero(self._present)[0],
            self.member[self._present],
            seats[series.placement][self._present],
        )
        self._sizes = (~np.isnan(self._by_node(series.values))).sum(2)
        self.counts = (self._sizes > 0).sum(1)
        self.usual_count = float(np.percentile(self.counts, 75))
        self.have_majorities = bool(np.median(self._sizes[self._sizes > 0]) >= MIN_MEMBERS)

    def centres(self, values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return each node's centre in each row, and each cell's weight, as `_centre` gives them."""
        centres, by_seat = _centre(self._by_node(values))
        trust = np.ones(values.shape)
        trust[self._present] = by_seat[self._cells]
        return np.where(self._sizes >= MIN_MEMBERS, centres, np.nan), trust

    def share_of(self, marked: NDArray[np.bool_]) -> NDArray[np.float64]:
        return np.nansum(self._by_node(marked), axis=2) / np.maximum(self._sizes, 1)

    def spread_out(self, by_node: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.take_along_axis(by_node, self.member, axis=1)

    def _by_node(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        grouped = np.full(self._shape, np.nan)
        grouped[self._cells] = values[self._present]
        return grouped


def _gather(
    cells: NDArray[np.float64], member: NDArray[np.int64], present: NDArray[np.bool_], columns: int
) -> NDArray[np.float64]:
    """Return a matrix with a column for each group, from cells that are equal within a group."""
    gathered = np.zeros((len(cells), columns))
    gathered[np.nonzero(present)[0], member[present]] = cells[present]
    return gathered


def _common(members: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return what the columns have in common in each row, whichever of them are present, and their weights."""
    return _centre(members - np.nan_to_num(median(members - _centre(members)[0][:, None], 0)))


def _centre(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the mean along the last axis without the outliers, and a weight for each value's distance from it.

    An outlier lies further from a mean that leaves it out. Its weight undoes that, so that it is no likelier
    to raise a false alarm.
    """
    middle = median(values, -1)
    deviations = values - middle[..., None]
    sizes = np.abs(deviations)
    apart = sizes[sizes > 0]
    kept = sizes <= _OUTLYING * max(np.median(apart) if len(apart) else 0, MIN_NOISE)
    count = np.maximum(kept.sum(-1, keepdims=True), 1)
    centres = middle + np.where(kept, deviations, 0).sum(-1) / count[..., 0]
    return centres, np.where(kept, 1.0, (count / (count + 1)) ** 2)
