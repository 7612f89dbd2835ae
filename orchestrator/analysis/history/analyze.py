"""Turn the runs of a history into its findings, without reading a file or the clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from orchestrator.analysis.history.absences import NODE_IS_MISSING, find_absences
from orchestrator.analysis.history.acknowledgements import Acknowledgement, AcknowledgementIndex
from orchestrator.analysis.history.episodes import find_episodes
from orchestrator.analysis.history.failures import find_failures
from orchestrator.analysis.history.identity import with_stable_ids
from orchestrator.analysis.history.inventory import Inventory, take_inventory
from orchestrator.analysis.history.levels import SeriesFit, fit_series
from orchestrator.analysis.history.model import FindingKind, HistoryFinding, PassedOver
from orchestrator.analysis.history.regressions import merge_episodes
from orchestrator.analysis.history.series import Fleet, Series, build_fleet
from orchestrator.analysis.history.snapshot import SeriesKey, Snapshot, Subject
from orchestrator.files import value_sha256

THRESHOLD = 0.02


@dataclass(frozen=True, eq=False)
class History:
    """A fleet's runs, their fits, and what they show."""

    fleet: Fleet
    fits: tuple[SeriesFit, ...]
    """Of the series that have a figure."""
    inventory: Inventory
    findings: tuple[HistoryFinding, ...]
    """Those that stand first, the gravest kind first among them. The others are newest first."""
    passed_over: tuple[PassedOver, ...]

    @property
    def standing(self) -> list[HistoryFinding]:
        """Return the findings that are neither mended nor acknowledged."""
        return [finding for finding in self.findings if finding.state == "standing"]

    @cached_property
    def acknowledged_missing_nodes(self) -> set[str]:
        """Return the nodes whose absence is acknowledged."""
        parts = (part for each in self.findings if each.state == "acknowledged" for part in each.parts)
        return {node for what, node in parts if what == NODE_IS_MISSING}

    @property
    def exit_code(self) -> int:
        """Return 1 while a finding stands, and else 0."""
        return 1 if self.standing else 0

    def latest_entries(self) -> Iterator[tuple[Snapshot, int, SeriesKey, Subject]]:
        """Yield the entries of each subject's newest run of each benchmark, less the cards that were replaced."""
        setups = set()
        newest: dict[tuple[str, str, str], Snapshot] = {}
        for snapshot in reversed(self.fleet.snapshots):
            if id(snapshot.setup) in setups:
                continue
            setups.add(id(snapshot.setup))
            for entry, (key, subject) in enumerate(snapshot.setup.entries()):
                is_newest = newest.setdefault((subject.id, key.benchmark, key.setting), snapshot) is snapshot
                if is_newest and subject.id not in self.inventory.retired:
                    yield snapshot, entry, key, subject


def analyze(
    snapshots: Sequence[Snapshot],
    passed_over: Sequence[PassedOver] = (),
    acknowledgements: Sequence[Acknowledgement] = (),
    threshold: float = THRESHOLD,
) -> History:
    """Return the findings in runs that are sorted oldest first. The newest run, finished or not, counts as now."""
    fleet, accepted = build_fleet(with_stable_ids(snapshots)), AcknowledgementIndex(acknowledgements)
    inventory = take_inventory(fleet)
    measured = [series for series in fleet.series if series.present.any()]
    fits = tuple(map(fit_series, measured, _alpha_divisors(measured)))
    episodes = find_episodes(fleet, fits, inventory, accepted, threshold)
    now = max([snapshots[-1].unix_seconds, *(each.unix_seconds or 0 for each in passed_over)])
    findings = [
        *find_failures(fleet, inventory, accepted),
        *find_absences(fleet, accepted, now),
        *merge_episodes(fleet, episodes, inventory),
    ]
    named = (each.model_copy(update={"id": _id(each)}) for each in findings)
    return History(fleet, fits, inventory, tuple(sorted(named, key=_order)), tuple(passed_over))


def _alpha_divisors(measured: Sequence[Series]) -> Iterator[int]:
    """Yield, for each series, the number by which to divide the chance of a false alarm.

    Metrics that can raise an alarm share it equally. The cases of a metric share half of that metric's part.
    """
    cases: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for series in measured:
        if series.key.better and len(series.rounds) > 1:
            cases[series.key.lineage[:-1]].add(series.key.case)
    for key in (series.key for series in measured):
        count = len(cases.get(key.lineage[:-1], {""}) - {""})
        yield max(len(cases), 1) * (2 * count if key.case and count else 2 if count else 1)


def _id(finding: HistoryFinding) -> str:
    return value_sha256([finding.run, finding.kind, finding.state == "mended", finding.parts])[:6]


def _order(finding: HistoryFinding) -> tuple[float, ...]:
    if finding.state == "standing":
        worst = max((abs(effect.remaining or 0) for effect in finding.effects), default=0)
        return 0, min(get_args(FindingKind).index(finding.kind), 2), -worst * len(finding.subjects)
    return 1 + (finding.state != "acknowledged"), -finding.since_unix_seconds
