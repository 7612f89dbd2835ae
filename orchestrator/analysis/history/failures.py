"""Find the benchmarks that began to fail, and say whether they still do."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.history.acknowledgements import AcknowledgementIndex
from orchestrator.analysis.history.causes import Span, find_causes
from orchestrator.analysis.history.extent import extent_of
from orchestrator.analysis.history.inventory import Inventory
from orchestrator.analysis.history.model import Effect, FindingState, HistoryFinding
from orchestrator.analysis.history.series import Fleet, Series


@dataclass(frozen=True)
class _Outage:
    """One subject's failures in a row, from the first one's cell."""

    series: Series
    row: int
    column: int
    state: FindingState
    mended_run: int | None
    part: tuple[str, str]
    note: str

    @property
    def run(self) -> int:
        return int(self.series.run[self.row, self.column])


def find_failures(fleet: Fleet, inventory: Inventory, accepted: AcknowledgementIndex) -> list[HistoryFinding]:
    """Return a finding for each round in which something began to fail.

    A benchmark is followed across fingerprints, since an update may be what broke it. One that has never passed
    with these settings, on any device, is only noted: that is an experiment, and no change.
    """
    by_setting: dict[str, list[Series]] = defaultdict(list)
    for series in fleet.series:
        if series.key.primary:
            by_setting[f"{series.key.benchmark} {series.key.setting} fails"].append(series)
    groups: dict[tuple[object, ...], list[_Outage]] = defaultdict(list)
    for name, family in by_setting.items():
        for outage in _outages(fleet, name, family, inventory, accepted):
            groups[fleet.round_of[outage.run], outage.state, outage.note].append(outage)
    return [_finding(fleet, group, inventory) for group in groups.values()]


def _outages(
    fleet: Fleet, name: str, family: Sequence[Series], inventory: Inventory, accepted: AcknowledgementIndex
) -> Iterator[_Outage]:
    failed: dict[str, list[tuple[int, Series, int, int]]] = defaultdict(list)
    for series in family:
        for row, column in np.argwhere((series.run >= 0) & ~series.present).tolist():
            run = int(series.run[row, column])
            if series.entry[row, column] in fleet.snapshots[run].failures:
                failed[series.subjects[column]].append((run, series, row, column))
    ever_passed = any(series.present.any() for series in family)
    for subject, cells in failed.items():
        own = [(series, series.subjects.index(subject)) for series in family if subject in series.subjects]
        passes = np.sort(np.concatenate([series.run[series.present[:, at], at] for series, at in own]))
        firsts = {}
        for cell in sorted(cells, key=lambda cell: -cell[0]):
            firsts[int(np.searchsorted(passes, cell[0]))] = cell
        for following, (run, series, row, column) in firsts.items():
            mended = int(passes[following]) if following < len(passes) else inventory.retired.get(subject)
            acknowledged, note = accepted.lookup((name, subject), fleet.times[run])
            state: FindingState = "acknowledged" if acknowledged else "standing" if ever_passed else "noted"
            yield _Outage(
                series, row, column, state if mended is None else "mended", mended, (name, subject), note
            )


def _finding(fleet: Fleet, outages: Sequence[_Outage], inventory: Inventory) -> HistoryFinding:
    first = fleet.snapshots[min(outage.run for outage in outages)]
    reasons = Counter(fleet.snapshots[o.run].failures[o.series.entry[o.row, o.column]] for o in outages)
    mended = [outage.mended_run for outage in outages if outage.mended_run is not None]
    spans = [
        Span(outage.series, outage.column, int(passed[-1]), outage.row)
        for outage in outages
        if len(passed := np.flatnonzero(outage.series.present[: outage.row, outage.column]))
    ]
    keys = {(outage.series.key.benchmark, outage.series.key.setting): outage.series.key for outage in outages}
    others = f" (and {len(reasons) - 1} more reasons)" if len(reasons) > 1 else ""
    return HistoryFinding(
        kind="failure",
        state=outages[0].state,
        **vars(extent_of([(each.series, each.row, each.column) for each in outages], inventory.cards)),
        run=first.run_id,
        since_unix_seconds=first.unix_seconds,
        until_unix_seconds=fleet.snapshots[max(mended)].unix_seconds if mended else None,
        effects=tuple(Effect(**key.model_dump()) for key in keys.values()),
        # A failed launch ends early and cool, so its temperature tells nothing.
        causes=tuple(cause for cause in find_causes(fleet, spans) if cause.what != "temperature"),
        detail=reasons.most_common(1)[0][0] + others,
        note=outages[0].note,
        parts=tuple(sorted({outage.part for outage in outages})),
    )
