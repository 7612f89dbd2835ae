"""Track each device's or node's slowdowns and gains over time, and keep every loss open until it is regained."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np

from orchestrator.analysis.history.acknowledgements import Acknowledgement, AcknowledgementIndex
from orchestrator.analysis.history.attribution import Attribution, Jump
from orchestrator.analysis.history.initial_shifts import (
    InitialShift,
    continued,
    moves_at_break,
    slow_replacements,
)
from orchestrator.analysis.history.inventory import Inventory
from orchestrator.analysis.history.levels import SeriesFit
from orchestrator.analysis.history.model import Cause
from orchestrator.analysis.history.series import Fleet, previous_rows

LASTING_RUNS = 3
"""A gain that holds for this many runs becomes the baseline. The end of a shorter one is no regression."""
CANCELLING_SIGMAS = 3.0
DATE_SLACK_RUNS = 2
"""How far later runs may move the date of an acknowledged step."""


@dataclass
class Episode:
    """A change of one subject in one series, on the fit's scale. Rows are the series'."""

    fit: SeriesFit
    column: int
    direction: Literal["loss", "gain", "neither"]
    jumps: list[Jump]
    row: int
    """The subject's first row after the first jump."""
    before: float
    size: float
    """Negative for a loss."""
    remaining: float
    mended_run: int | None = None
    """The position of the first snapshot in which it was regained. That may be after a break."""
    acknowledgement: Acknowledgement | None = None
    causes: tuple[Cause, ...] = ()
    """What changed before the subject's first row, if it has been slower from that row on."""
    superseded: bool = False
    """Whether the subject has since gone on to another series."""

    @property
    def source(self) -> str:
        """Return what moved: the fleet, a node or the subject."""
        return self.jumps[0].source

    @property
    def gradual(self) -> bool:
        """Return whether it is a drift."""
        return len(self.jumps) > 1 or self.jumps[0].gradual

    @property
    def notable(self) -> bool:
        """Return whether it is large enough to report."""
        return abs(self.size) >= self.jumps[0].threshold

    def is_part_of_drift(self, neighbour: Episode) -> bool:
        """Return whether it adds up with its neighbour. Noise makes a slope look like small steps with no cause."""
        is_slight = (
            abs(self.size) < 2 * self.jumps[0].threshold and not self.fit.changed[self.row, self.column]
        )
        return self.gradual or not self.notable or (is_slight and neighbour.gradual)


def find_episodes(
    fleet: Fleet,
    fits: Sequence[SeriesFit],
    inventory: Inventory,
    accepted: AcknowledgementIndex,
    threshold: float,
) -> list[Episode]:
    """Return the changes of at least `threshold`, or of half that where everything moved together.

    The fits are in the order in which they began. A loss stays open across a break, and may be regained after it.
    """
    episodes: list[Episode] = []
    last: dict[tuple[str, ...], tuple[SeriesFit, dict[int, _EpisodeTracker]]] = {}
    for fit in fits:
        key, inherited, shifts = fit.series.key, {}, {}
        if key.better:
            shifts = dict(slow_replacements(fit, inventory, 2 * threshold))
        if key.better and key.lineage in last:
            old, trackers = last[key.lineage]
            shifts |= moves_at_break(old, fit, 2 * threshold)
            inherited = {at: trackers[was].open for at, was in continued(old, fit).items() if was in trackers}
            for loss in chain(*inherited.values()):
                loss.superseded = True
        before = previous_rows(fit.series.present)
        moves = np.where(before >= 0, fit.fitted - np.take_along_axis(fit.fitted, before, 0), np.nan)
        moved, attribution, trackers = np.abs(moves) > 1e-12, Attribution(fit, threshold), {}
        for column in sorted({*np.flatnonzero(moved.any(0)).tolist(), *shifts, *inherited}):
            tracker = trackers[column] = _EpisodeTracker(
                fleet, fit, column, accepted, threshold, inherited.get(column, [])
            )
            if column in shifts:
                tracker.begin(shifts[column])
            rows = np.flatnonzero(moved[:, column]).tolist()
            for row, end in zip(rows, [*rows[1:], None], strict=False):
                lasting = end is None or fit.series.present[row:end, column].sum() >= LASTING_RUNS
                earlier = int(before[row, column])
                jumps = list(attribution.jumps(column, earlier, row))
                tracker.follow(row, float(fit.fitted[earlier, column]), jumps, lasting)
            tracker.end()
            episodes += tracker.episodes
        last[key.lineage] = fit, trackers
    return [episode for episode in episodes if episode.notable]


@dataclass
class _EpisodeTracker:
    """The episodes of one subject, built up in the order of time."""

    fleet: Fleet
    fit: SeriesFit
    column: int
    accepted: AcknowledgementIndex
    threshold: float
    open: list[Episode]
    """The losses that have not been regained."""
    episodes: list[Episode] = field(default_factory=list)
    _brief_gain: float = 0.0
    _residue: float = 0.0
    """What mended losses fell short of regaining. The next loss must regain it too, so that it can't pile up."""

    def begin(self, shift: InitialShift) -> None:
        """Account for a first level that is not where it was expected."""
        series, size = self.fit.series, shift.size
        row, subject = int(series.first_rows[self.column]), series.subjects[self.column]
        jump = Jump(subject, size, shift.error, row, row, self.threshold, self.fit.learned)
        if size > 0:
            self._regain(series.run[row, self.column], size, [jump])
        else:
            before = float(self.fit.fitted[row, self.column]) - size
            self.add(
                Episode(self.fit, self.column, "loss", [jump], row, before, size, size, causes=shift.causes)
            )

    def end(self) -> None:
        """Credit a subject that no longer runs with what its node or its fleet has regained since."""
        row = self.fit.series.last_rows[self.column]
        for level in self.fit.levels[:-1] if self.open else ():
            at = level.member[row, self.column]
            if (gain := float(level.fit.level[-1, at] - level.fit.level[row, at])) > 0:
                start, error = int(level.fit.start[-1, at]), float(level.fit.error[-1, at])
                jump = Jump(level.names[at], gain, error, start, start, self.threshold, level.fit.learned)
                self._regain(self.fit.series.run[start].max(), gain, [jump])

    def follow(self, row: int, before: float, jumps: list[Jump], lasting: bool) -> None:
        """Account for one change of the fit. Jumps that cancel out, as when only others moved, are no change."""
        total = sum(jump.size for jump in jumps)
        agreeing = [jump for jump in jumps if jump.size * total > 0]
        brief_gain, self._brief_gain = self._brief_gain, 0.0
        doubt = math.hypot(*(jump.error for jump in jumps if jump not in agreeing))
        if abs(total) <= CANCELLING_SIGMAS * doubt:
            return
        chief = max(agreeing, key=lambda jump: abs(jump.size))
        if not self.fit.series.key.better:
            self.add(Episode(self.fit, self.column, "neither", [chief], row, before, total, total))
        elif total > 0:
            gain = self._regain(self.fit.series.run[row, self.column], total, jumps) + brief_gain
            if not lasting:
                self._brief_gain = gain
            elif gain > 2 * chief.error:
                self.add(
                    Episode(self.fit, self.column, "gain", [chief], row, before + total - gain, gain, gain)
                )
        elif (loss := total + brief_gain) < -(2 * chief.error if brief_gain else 0):
            before -= brief_gain
            for jump in agreeing:
                size = loss * jump.size / sum(each.size for each in agreeing)
                self.add(Episode(self.fit, self.column, "loss", [jump], row, before, size, size))
                before += size

    def add(self, episode: Episode) -> None:
        """Record an episode. Gradual and small changes in a row add up to one drift."""
        if episode.direction == "loss":
            episode.acknowledgement = self._acknowledgement(episode)
        last = next((each for each in reversed(self.episodes) if each.source == episode.source), None)
        if (
            last
            and last.size * episode.size > 0
            and last.mended_run is None
            and last.acknowledgement is episode.acknowledgement
            and (last.is_part_of_drift(episode) and episode.is_part_of_drift(last))
        ):
            last.jumps += episode.jumps
            last.size, last.remaining = last.size + episode.size, last.remaining + episode.size
            return
        self.episodes.append(episode)
        if episode.direction == "loss":
            episode.remaining, self._residue = episode.remaining - self._residue, 0.0
            self.open.append(episode)

    def _regain(self, run: int, gain: float, jumps: list[Jump]) -> float:
        """Set a gain against the open losses, and return what is left of it.

        It goes first to the losses of whatever moved, and among those to the one nearest its own size.
        """
        risen, error = {jump.source for jump in jumps if jump.size > 0}, max(jump.error for jump in jumps)
        for loss in sorted(
            self.open, key=lambda each: (each.source not in risen, abs(each.remaining + gain))
        ):
            paid = min(gain, -loss.remaining)
            gain, loss.remaining = gain - paid, loss.remaining + paid
            if paid and -loss.remaining < min(-loss.size / 2, max(loss.jumps[0].threshold, 2 * error)):
                self._residue -= loss.remaining
                loss.mended_run, loss.remaining = int(run), 0.0
        self.open = [loss for loss in self.open if loss.mended_run is None]
        paid = min(gain, self._residue)
        self._residue -= paid
        return gain - paid

    def _acknowledgement(self, episode: Episode) -> Acknowledgement | None:
        series, jump = self.fit.series, episode.jumps[0]
        began = self.fleet.round_times[series.rounds]
        for each in reversed(self.accepted.covering((series.name, jump.source), began[jump.start])):
            row = np.searchsorted(began, each.since_unix_seconds, side="right") - 1
            if each.kind == "drift" and (jump.start >= row or jump.gradual):
                return each
            is_near = jump.onset - DATE_SLACK_RUNS <= row <= jump.start + DATE_SLACK_RUNS
            if is_near and self._nearest_jump(jump, row) == jump.start:
                return each
        return None

    def _nearest_jump(self, jump: Jump, row: int) -> int:
        """Return the break of a jump's source that is nearest to a row, so that one step can't cover the next."""
        for level in self.fit.levels:
            if jump.source in level.names:
                starts = {jump.start, *level.fit.start[:, level.names.index(jump.source)].tolist()} - {0}
                return min(starts, key=lambda start: abs(start - row))
        return jump.start
