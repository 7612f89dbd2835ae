"""Merge the episodes of many devices and benchmarks into findings: one for each thing that happened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

import numpy as np

from orchestrator.analysis.history.causes import Span, find_causes, find_rollouts, recorded_changes
from orchestrator.analysis.history.episodes import DATE_SLACK_RUNS, Episode
from orchestrator.analysis.history.extent import extent_of
from orchestrator.analysis.history.inventory import Inventory
from orchestrator.analysis.history.levels import FLEET
from orchestrator.analysis.history.model import Effect, FindingKind, FindingState, HistoryFinding
from orchestrator.analysis.history.series import Fleet

_AFTER_A_BREAK = "There has been a break since. If it was mended at that very time, acknowledge it."


def merge_episodes(fleet: Fleet, episodes: Iterable[Episode], inventory: Inventory) -> list[HistoryFinding]:
    """Group episodes by what moved and when. Groups of one round merge if they share a cause or benchmarks."""
    by_source: dict[tuple[object, ...], dict[object, list[Episode]]] = defaultdict(lambda: defaultdict(list))
    for episode in episodes:
        note = episode.acknowledgement.note if episode.acknowledgement else None
        mended = fleet.round_of[episode.mended_run] if episode.gradual and episode.mended_run else None
        when: object = (None, mended) if episode.gradual else (_rounds(episode)[0], None)
        by_source[episode.source, episode.direction, _state(episode, inventory), note][when].append(episode)
    merged: dict[tuple[object, ...], list[Episode]] = defaultdict(list)
    for (_, *occasion), by_date in by_source.items():
        for when, group in _joined(by_date).items():
            benchmarks = frozenset(each.fit.series.name for each in group)
            merged[_breadth(group[0]), *occasion, when, _changes(group) or benchmarks] += group
    return [_finding(fleet, group, inventory) for group in merged.values()]


def _joined(by_date: Mapping[object, list[Episode]]) -> dict[object, list[Episode]]:
    """Join one source's groups where noise gave some benchmarks another date or shape than it gave most."""
    joined: dict[object, list[Episode]] = {}
    by_round: dict[int, list[list[Episode]]] = defaultdict(list)
    for when, group in sorted(by_date.items(), key=lambda item: (-len(item[1]), item[1][0].gradual)):
        ends, fits = [end for each in group for end in _rounds(each)], {each.fit for each in group}
        spanned = range(min(ends), max(ends) + 1)
        near = {id(other): other for number in spanned for other in by_round[number]}.values()
        others = (other for other in near if fits.isdisjoint(each.fit for each in other))
        if larger := next((other for other in others if _changes(group) <= _changes(other)), None):
            larger += group
        else:
            joined[when] = group
            for number in range(spanned.start - DATE_SLACK_RUNS, spanned.stop + DATE_SLACK_RUNS):
                by_round[number].append(group)
    return joined


def _rounds(episode: Episode) -> tuple[int, int]:
    """Return the rounds in which a change began and was complete."""
    rounds = episode.fit.series.rounds
    return int(rounds[episode.jumps[0].onset]), int(rounds[episode.jumps[-1].start])


def _changes(episodes: Iterable[Episode]) -> frozenset[str]:
    return frozenset(what for each in episodes for what, *_ in recorded_changes(_span(each)))


def _kind(episode: Episode) -> FindingKind:
    if episode.direction == "loss":
        return "drift" if episode.gradual else "step"
    return "improvement" if episode.direction == "gain" else "change"


def _state(episode: Episode, inventory: Inventory) -> FindingState:
    if episode.direction != "loss":
        return "noted"
    if episode.mended_run is not None:
        return "mended"
    subject = episode.fit.series.subjects[episode.column]
    if subject in inventory.retired and episode.source == subject:
        return "mended"
    return "acknowledged" if episode.acknowledgement else "standing"


def _breadth(episode: Episode) -> str:
    subject = episode.fit.series.placed(episode.row, episode.column).subject
    if episode.source == FLEET or subject.kind == "job":
        return "fleet"
    return "node" if episode.source == subject.node else "device"


def _first_row(episode: Episode) -> int:
    """Return the subject's first row that shows the change."""
    onset = episode.jumps[0].onset
    return onset + int(episode.fit.series.present[onset:, episode.column].argmax())


def _span(episode: Episode) -> Span:
    """Return the rows across which to look for a cause. A drift that stands is followed to the newest run."""
    series, first = episode.fit.series, _first_row(episode)
    unmended = series.run[:, episode.column] < (episode.mended_run or np.inf)
    rows = np.flatnonzero(series.present[:, episode.column] & unmended)
    before = rows[max(np.searchsorted(rows, first) - 1, 0)]
    return Span(series, episode.column, int(before), int(rows[-1]) if episode.gradual else first)


def _finding(fleet: Fleet, episodes: Sequence[Episode], inventory: Inventory) -> HistoryFinding:
    first, state = episodes[0], _state(episodes[0], inventory)
    alike = [e for e in episodes if (e.gradual if first.gradual else _rounds(e) == _rounds(first))]
    starts = sorted(each.fit.series.run[_first_row(each), each.column] for each in alike)
    began = fleet.snapshots[starts[len(starts) // 2 if first.gradual else 0]]
    extent = extent_of([(each.fit.series, each.row, each.column) for each in episodes], inventory.cards)
    until = max(_mended_at(fleet, each, inventory) for each in episodes) if state == "mended" else None
    is_out_of_sight = state == "standing" and all(each.superseded for each in episodes)
    earlier_causes = dict.fromkeys(cause for each in episodes for cause in each.causes)
    causes = (*earlier_causes, *find_causes(fleet, [_span(each) for each in alike]))
    if not causes and first.source == FLEET:
        causes = find_rollouts(inventory.events, extent.nodes, began.unix_seconds)
    return HistoryFinding(
        kind=_kind(first),
        state=state,
        **vars(extent),
        run=began.run_id,
        since_unix_seconds=began.unix_seconds,
        until_unix_seconds=until,
        effects=_effects(fleet, episodes),
        causes=causes,
        detail=_AFTER_A_BREAK * is_out_of_sight,
        noise_assumed=not any(each.jumps[0].learned for each in episodes),
        note=first.acknowledgement.note if first.acknowledgement else "",
        parts=tuple(sorted({(each.fit.series.name, each.source) for each in episodes})),
    )


def _mended_at(fleet: Fleet, episode: Episode, inventory: Inventory) -> float:
    subject = episode.fit.series.subjects[episode.column]
    return float(
        fleet.times[inventory.retired[subject] if episode.mended_run is None else episode.mended_run]
    )


def _effects(fleet: Fleet, episodes: Sequence[Episode]) -> tuple[Effect, ...]:
    by_series = defaultdict(list)
    for episode in episodes:
        by_series[episode.fit].append(episode)
    effects = []
    for fit, own in by_series.items():
        level = median(each.before for each in own)
        sizes = (0.0, median(each.size for each in own), median(each.remaining for each in own))
        before, after, now = (fit.figure(level + size) for size in sizes)
        effects.append(
            Effect(
                **fit.series.key.model_dump(),
                before=before,
                after=after,
                change=(after - before) / abs(before) if abs(before) > 1e-12 else None,
                remaining=(now - before) / abs(before) if abs(before) > 1e-12 else None,
                series=fleet.series.index(fit.series),
            )
        )
    return tuple(sorted(effects, key=lambda effect: -abs(effect.change or 0)))
