"""Attribute each change in a device's or node's fit to the fleet, a node or the device itself.

A fleet's mean falls when only some of its nodes do, as while a driver is rolled out, and so does a node's with
some of its cards. Such a jump is handed down to the members that made it, so that the others are not blamed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.history.levels import SeriesFit

SIGMAS = 3.0
MIN_SPARED = 0.2
"""The share of the members that must have stayed behind, for a jump not to be their fleet's or their node's."""


@dataclass(frozen=True)
class Jump:
    """One level's part in a change of one subject's fit."""

    source: str
    """What moved: the fleet, a node or a subject."""
    size: float
    error: float
    start: int
    onset: int
    threshold: float
    learned: bool

    @property
    def gradual(self) -> bool:
        """Return whether a ramp fits it better than a step."""
        return self.onset < self.start


class Attribution:
    """The jumps of one fit. Where everything moved together, half the threshold applies."""

    def __init__(self, fit: SeriesFit, threshold: float) -> None:
        self._fit, self._threshold = fit, threshold
        self._uneven: dict[tuple[int, int, int], float] = {}
        for position, level in enumerate(fit.levels[:-1]):
            starts = level.fit.start
            for row, at in (np.argwhere(starts[1:] != starts[:-1]) + np.array([1, 0])).tolist():
                self._uneven |= {
                    (position, row, column): more for column, more in self._parts(position, row, at)
                }

    def jumps(self, column: int, earlier: int, row: int) -> Iterator[Jump]:
        """Yield the jumps between two successive figures of a subject, widest first."""
        handed: Jump | None = None
        for position, level in enumerate(self._fit.levels):
            at, was = (row, level.member[row, column]), (earlier, level.member[earlier, column])
            size = float(level.fit.level[at] - level.fit.level[was])
            if not size and not handed:
                continue
            stayed = at[1] == was[1]  # or else the card moved into a node that is faster or slower
            source = level.names[at[1]] if stayed else self._fit.series.subjects[column]
            start, onset = (int(level.fit.start[at]), int(level.fit.onset[at])) if stayed else (row, row)
            threshold = self._threshold / 2 if len(level.names) == 1 else self._threshold
            jump = Jump(source, size, float(level.fit.error[at]), start, onset, threshold, level.fit.learned)
            if handed:
                dated = jump if size else handed
                least = self._threshold if size * handed.size < 0 else handed.threshold
                jump = Jump(
                    source, size + handed.size, dated.error, dated.start, dated.onset, least, dated.learned
                )
            if (more := self._uneven.get((position, row, column))) is None:
                handed = None
                yield jump
            else:
                handed = replace(jump, size=jump.size + more)

    def _parts(self, position: int, row: int, at: int) -> Iterator[tuple[int, float]]:
        """Yield what to add to a jump for each member, if it is uneven.

        The members that have no jump of their own get the mean move of their group.
        """
        fit, level = self._fit, self._fit.levels[position]
        starts, size = level.fit.start[:, at], level.fit.level[row, at] - level.fit.level[row - 1, at]
        first, end = starts[row - 1], np.searchsorted(starts, row, side="right")
        members = np.flatnonzero(fit.series.present[row] & (level.member[row] == at))
        own = np.zeros(len(members))
        for lower in fit.levels[position + 1 :]:
            columns = lower.member[row, members]
            own += lower.fit.level[row, columns] - lower.fit.level[row - 1, columns]
        residuals = fit.scaled[first:end, members] - fit.fitted[first:end, members]
        before, after = residuals[: row - first], residuals[row - first :]
        counts = [(~np.isnan(side)).sum(0) for side in (before, after)]
        still, more = (own == 0) & (counts[0] > 0), np.zeros(len(members))
        if still.any():
            moves = np.nanmean(after[:, still], axis=0) - np.nanmean(before[:, still], axis=0)
            noise = math.hypot(*(lower.fit.noise for lower in fit.levels[position + 1 :]))
            variance = noise**2 * float(np.mean(1 / counts[0][still] + 1 / counts[1][still]))
            more[still] = _group_means(moves, fit.changed[row, members[still]], variance)
        if ((size + own + more) / size < 0.5).sum() >= MIN_SPARED * len(members):
            yield from zip(members.tolist(), more.tolist(), strict=True)


def _group_means(
    moves: NDArray[np.float64], changed: NDArray[np.bool_], variance: float
) -> NDArray[np.float64]:
    """Return the mean of each move's group. There are two groups if the moves clearly differ, and else one.

    The split is between the members whose setup changed and the others, or failing that where it explains most.
    """
    count = len(moves)
    if 0 < changed.sum() < count:
        one, other = moves[changed], moves[~changed]
        if (one.mean() - other.mean()) ** 2 > SIGMAS**2 * variance * (1 / len(one) + 1 / len(other)):
            return np.where(changed, one.mean(), other.mean())
    if count > 1 and moves.var(ddof=1) > variance * (1 + 2 * SIGMAS * math.sqrt(2 / (count - 1))):
        ordered, sizes = np.sort(moves), np.arange(1, count)
        gains = np.cumsum(ordered - moves.mean())[:-1] ** 2 / (sizes * (count - sizes))
        low = moves <= ordered[gains.argmax()]
        return np.where(low, moves[low].mean(), moves[~low].mean())
    return np.full(count, moves.mean())
