"""Find the devices and nodes that start a series slower or faster than expected, after a card swap or a break."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.history.inventory import Inventory, changed_facts
from orchestrator.analysis.history.levels import FLEET, MIN_MEMBERS, SeriesFit
from orchestrator.analysis.history.model import Cause
from orchestrator.results.fabric import MAD_TO_SIGMA

SIGMAS = 4.5


@dataclass(frozen=True)
class InitialShift:
    """The gap between a device's or node's first results and the expected level, on the fit's scale. A loss is < 0."""

    size: float
    error: float
    causes: tuple[Cause, ...]


def slow_replacements(
    fit: SeriesFit, inventory: Inventory, least: float
) -> Iterator[tuple[int, InitialShift]]:
    """Yield new cards that began well under both the card they replaced, when that was new, and the others."""
    series, own = fit.series, fit.levels[-1]
    columns, column_of = np.arange(len(series.subjects)), series.measured
    initial = fit.offsets + own.fit.level[series.first_rows, columns]
    for new, old in inventory.predecessors.items():
        if new not in column_of or old not in column_of:
            continue
        column, earlier = column_of[new], column_of[old]
        if series.first_rows[column] <= series.first_rows[earlier]:
            continue
        expected = min(initial[earlier], np.median(initial[series.present.any(0) & (columns != column)]))
        size = float(initial[column] - expected)
        error = own.fit.noise / (series.present[:, column] & (own.fit.start[:, column] == 0)).sum() ** 0.5
        if -size > max(least, SIGMAS * error):
            yield column, InitialShift(size, error, (Cause(what="card", before=old, after=new),))


def continued(old: SeriesFit, new: SeriesFit) -> dict[int, int]:
    """Return the old column of each new one, for the subjects that left one series before they began the other."""
    was, now = old.series, new.series
    pairs = ((column, was.measured[name]) for name, column in now.measured.items() if name in was.measured)
    return {
        at: earlier
        for at, earlier in pairs
        if was.run[was.last_rows[earlier], earlier] < now.run[now.first_rows[at], at]
    }


def moves_at_break(old: SeriesFit, new: SeriesFit, least: float) -> Iterator[tuple[int, InitialShift]]:
    """Yield the subjects whose place among their peers changed at a break.

    What all did together is put down to the new fingerprint. That one card did otherwise is not.
    """
    if len(pairs := continued(old, new)) < MIN_MEMBERS:
        return
    columns, earlier = np.array(list(pairs)), np.array(list(pairs.values()))
    rows, last_rows = new.series.first_rows[columns], old.series.last_rows[earlier]
    (now, now_error), (was, was_error) = _places(new, rows, columns), _places(old, last_rows, earlier)
    gaps = now - was - np.median(now - was)
    errors = np.maximum(np.hypot(now_error, was_error), MAD_TO_SIGMA * np.median(np.abs(gaps)))
    for at in np.flatnonzero(np.abs(gaps) > np.maximum(least, SIGMAS * errors)):
        facts = old.series.placed(last_rows[at], earlier[at]), new.series.placed(rows[at], columns[at])
        changed = changed_facts(*(each.subject.facts for each in facts))
        causes = tuple(Cause(what=what, before=before, after=after) for what, before, after in changed)
        yield int(columns[at]), InitialShift(float(gaps[at]), float(errors[at]), causes)


def _places(
    fit: SeriesFit, rows: NDArray[np.int64], columns: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return some cells' fitted levels without the fleet's part, and their standard errors."""
    widest, fitted = fit.levels[0], fit.fitted[:, columns]
    levels = fit.fitted[rows, columns]
    runs = (np.abs(fitted - levels) < 1e-12).sum(0)
    common = widest.fit.level[rows, 0] if widest.names == (FLEET,) else 0
    return levels - common, fit.noise / np.sqrt(runs)
