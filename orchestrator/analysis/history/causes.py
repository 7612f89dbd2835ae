"""List what changed in a device's setup and sensors between two runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from orchestrator.analysis.history.inventory import changed_facts
from orchestrator.analysis.history.levels import NOTABLE_CELSIUS
from orchestrator.analysis.history.model import Cause, FleetEvent
from orchestrator.analysis.history.series import DAY, Fleet, Series
from orchestrator.terminal import some

MIN_SHARE = 0.25
"""What changed on fewer of the affected subjects than this does not explain them."""
MAX_PACKAGES = 4
ROLLOUT_SECONDS = 30 * DAY
_SENSOR_RUNS = 3


@dataclass(frozen=True)
class Span:
    """One subject of one series, from its last row before a change to a row after it."""

    series: Series
    column: int
    before: int
    after: int


def recorded_changes(span: Span) -> list[tuple[str, str, str]]:
    """Return the facts that differ across a span, with both values."""
    was, now = (span.series.placed(row, span.column) for row in (span.before, span.after))
    return [] if was is now else changed_facts(was.facts, now.facts)


def find_causes(fleet: Fleet, spans: Sequence[Span]) -> tuple[Cause, ...]:
    """Return what changed across enough of the spans: the setup first, then the sensors."""
    values: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for span in spans:
        for what, before, after in (*recorded_changes(span), *_new_warnings(fleet, span)):
            values[what].append((before, after))
    causes = [
        Cause(
            what=what,
            before=_commonest(before for before, _ in pairs),
            after=_commonest(after for _, after in pairs),
            share=len(pairs) / len(spans),
        )
        for what, pairs in values.items()
        if len(pairs) >= MIN_SHARE * len(spans)
    ]
    packages = [cause for cause in causes if cause.what.startswith("package ")]
    packages.sort(key=lambda cause: cause.what not in ("package torch", "package jax"))
    others = [cause for cause in causes if cause not in packages]
    return (*others, *packages[:MAX_PACKAGES], *_temperature(spans))


def find_rollouts(
    events: Sequence[FleetEvent], nodes: Collection[str], unix_seconds: float
) -> tuple[Cause, ...]:
    """Return the changes that reached most of these nodes, some in the month up to a time and some in the next.

    The fleet's mean falls by a little with each batch of nodes, so its step may lie between two of them.
    """
    batches = defaultdict(list)
    for event in events:
        if event.values and abs(event.unix_seconds - unix_seconds) <= ROLLOUT_SECONDS:
            batches[event.what, *event.values].append(event)
    causes = []
    for (what, before, after), own in batches.items():
        share = len({node for event in own for node in event.nodes}.intersection(nodes)) / len(nodes)
        if share > 0.5 and own[1:] and own[0].unix_seconds <= unix_seconds <= own[-1].unix_seconds:
            causes.append(Cause(what=what, before=before, after=after, share=share, rolled_out=True))
    return tuple(causes)


def _commonest(values: Iterable[str]) -> str:
    return some([value for value, _ in Counter(values).most_common()], 2)


def _new_warnings(fleet: Fleet, span: Span) -> list[tuple[str, str, str]]:
    cells = ((row, span.column) for row in (span.before, span.after))
    was, now = (fleet.snapshots[span.series.run[at]].warnings.get(span.series.entry[at]) for at in cells)
    return [("warnings", was or "none", now)] if now and now != was else []


def _temperature(spans: Sequence[Span]) -> list[Cause]:
    pairs = []
    for span in spans:
        readings = span.series.temperatures[:, span.column]
        earlier = readings[max(span.before + 1 - _SENSOR_RUNS, 0) : span.before + 1]
        known = [each[~np.isnan(each)].tolist() for each in (earlier, readings[span.after :][:_SENSOR_RUNS])]
        if all(known):
            pairs.append((median(known[0]), median(known[1])))
    if not pairs or abs(median(after - before for before, after in pairs)) < NOTABLE_CELSIUS:
        return []
    before, after = (f"{median(side):.0f} °C" for side in zip(*pairs, strict=True))
    return [Cause(what="temperature", before=before, after=after)]
