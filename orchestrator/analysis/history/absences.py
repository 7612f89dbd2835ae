"""Find the nodes, devices and benchmarks that used to be in the runs and no longer are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.history.acknowledgements import AcknowledgementIndex
from orchestrator.analysis.history.extent import MAX_NAMED
from orchestrator.analysis.history.model import HistoryFinding, Scope
from orchestrator.analysis.history.series import DAY, Fleet
from orchestrator.analysis.history.snapshot import Setup, distinct_setups
from orchestrator.terminal import some

NODE_IS_MISSING = "node is missing"
MIN_WATCHED_DAYS = 5
"""A node that ran on fewer days than this has no schedule to miss."""
MIN_RUNS_TOGETHER = 3
RECENT_DAYS = 30
LATE, LATE_IF_IRREGULAR = 1.5, 4.0
"""A node is overdue after this many times its longest recent pause."""


@dataclass(frozen=True)
class _Absence:
    scope: Scope
    node: str
    label: str
    subject: str
    part: tuple[str, str]
    run: int
    detail: str

    @classmethod
    def of_node(cls, node: str, run: int, detail: str) -> _Absence:
        return cls("node", node, node, node, (NODE_IS_MISSING, node), run, detail)


def find_absences(
    fleet: Fleet, accepted: AcknowledgementIndex, now_unix_seconds: float
) -> list[HistoryFinding]:
    """Return what is missing now. Runs are compared only with those that selected the same benchmarks."""
    contents = _Contents(fleet)
    groups: dict[tuple[int, Scope, str, bool, str], list[_Absence]] = defaultdict(list)
    unusable = _unusable_nodes(fleet)
    absences = list(unusable.values())
    for node, runs in fleet.runs_by_node.items():
        absences += () if node in unusable else _node(fleet, node, runs, now_unix_seconds)
        absences += contents.lacking(node, runs)
    for absence in absences:
        acknowledged, note = accepted.lookup(absence.part, fleet.times[absence.run])
        groups[fleet.round_of[absence.run], absence.scope, absence.detail, acknowledged, note].append(absence)
    findings = []
    for (_, scope, detail, acknowledged, note), group in groups.items():
        first = fleet.snapshots[min(absence.run for absence in group)]
        nodes = tuple(sorted({absence.node for absence in group}))
        everywhere = scope == "node" and len(nodes) > 1 and fleet.runs_by_node.keys() == set(nodes)
        labels = list(dict.fromkeys(absence.label for absence in group))
        findings.append(
            HistoryFinding(
                kind="missing",
                state="acknowledged" if acknowledged else "standing",
                scope="fleet" if everywhere else scope,
                where=f"all {len(nodes)} nodes" if everywhere else some(labels, MAX_NAMED),
                nodes=nodes,
                subjects=tuple(sorted({absence.subject for absence in group})),
                run=first.run_id,
                since_unix_seconds=first.unix_seconds,
                detail=detail,
                note=note,
                parts=tuple(sorted({absence.part for absence in group})),
            )
        )
    return findings


def _unusable_nodes(fleet: Fleet) -> dict[str, _Absence]:
    """Return the nodes that a run asked for in vain, and that have not run since. They need no earlier runs."""
    setups = distinct_setups(fleet.snapshots)
    hostnames = {name: node for setup in setups for name, node in setup.reached.items()}
    found: dict[str, _Absence] = {}
    for run, snapshot in enumerate(fleet.snapshots):
        for name, why in snapshot.setup.absent.items():
            node = hostnames.get(name, name)
            if node not in found and (node not in fleet.runs_by_node or fleet.runs_by_node[node][-1] < run):
                found[node] = _Absence.of_node(node, run, f"It could not be used: {why}")
    return found


def _node(fleet: Fleet, node: str, runs: Sequence[int], now: float) -> Iterator[_Absence]:
    times, last = fleet.times[runs], fleet.snapshots[runs[-1]]
    pauses = np.diff(times)
    pauses = pauses[pauses > DAY / 2][-RECENT_DAYS:]
    days = len(np.unique(times // DAY))
    if (run := _left_out_of(fleet, node, runs)) is not None:
        yield _Absence.of_node(node, run, "The other nodes ran without it.")
    elif days >= MIN_WATCHED_DAYS:
        longest, usual = (pauses.max(), np.median(pauses)) if len(pauses) else (DAY, DAY)
        if now - last.unix_seconds > longest * (LATE if longest <= LATE * usual else LATE_IF_IRREGULAR):
            yield _Absence.of_node(node, runs[-1], "No run has finished there since, and one is overdue.")


def _left_out_of(fleet: Fleet, node: str, runs: Sequence[int]) -> int | None:
    """Return the first later run that had most of the node's companions, and no newcomer in its place."""
    last = fleet.snapshots[runs[-1]]
    companions = set(last.setup.nodes) - {node}
    if not companions or len(runs) < MIN_RUNS_TOGETHER:
        return None
    usual = np.median(np.diff(fleet.times[runs]))
    for later in range(runs[-1] + 1, len(fleet.snapshots)):
        snapshot = fleet.snapshots[later]
        nodes = set(snapshot.setup.nodes)
        is_due = snapshot.unix_seconds - last.unix_seconds >= usual / 2  # or it is a recheck of a few nodes
        if is_due and snapshot.setup.selection == last.setup.selection and nodes & companions:
            if not nodes <= companions:
                return None
            if 2 * len(nodes) >= len(last.setup.nodes):
                return later
    return None


class _Contents:
    """The devices and benchmarks that each setup has on each node."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._known: dict[int, dict[str, dict[tuple[str, str], tuple[str, str]]]] = {}

    def lacking(self, node: str, runs: Sequence[int]) -> Iterator[_Absence]:
        """Yield what the node's newest run of each selection lacks, and no run since has had."""
        snapshots = self._fleet.snapshots
        by_selection: dict[str, list[int]] = defaultdict(list)
        for run in runs:
            by_selection[snapshots[run].setup.selection].append(run)
        last_seen = {item: run for run in self._distinct(runs) for item in self._of(run, node)}
        for own in by_selection.values():
            newest, has = snapshots[own[-1]].setup, self._of(own[-1], node)
            earlier = [self._of(run, node) for run in self._distinct(own)]
            # A scheduler may hand out other devices each time. Only fewer is a loss.
            fewer = _count_devices(has) < max(map(_count_devices, earlier))
            gone = {
                item: names for each in earlier for item, names in each.items() if last_seen[item] < own[-1]
            }
            for (kind, name), (label, subject) in gone.items():
                since = next(run for run in own if run > last_seen[kind, name])
                part = (f"{name} is missing", node)
                if kind == "device" and fewer:
                    yield _Absence(
                        "device", node, label, subject, part, since, "The node has fewer devices than it had."
                    )
                elif kind == "benchmark" or (kind == "job" and len(newest.nodes) > 1):
                    yield _Absence("node", node, node, node, part, since, _why_not_run(name, newest))

    def _distinct(self, runs: Sequence[int]) -> list[int]:
        """Return the last run of each setup, oldest first."""
        return sorted({id(self._fleet.snapshots[run].setup): run for run in runs}.values())

    def _of(self, run: int, node: str) -> dict[tuple[str, str], tuple[str, str]]:
        setup = self._fleet.snapshots[run].setup
        if id(setup) not in self._known:
            found = self._known[id(setup)] = {name: {} for name in setup.nodes}
            for device in setup.devices:
                found[device.node]["device", device.slot] = (device.label, device.id)
            for column in setup.columns:
                for subject in (setup.subjects[position] for position in column.subjects):
                    is_job = subject.kind == "job"
                    for name in setup.nodes if is_job else [subject.node]:
                        found[name]["job" if is_job else "benchmark", column.key.benchmark] = (name, name)
        return self._known[id(setup)][node]


def _count_devices(contents: dict[tuple[str, str], tuple[str, str]]) -> int:
    return sum(kind == "device" for kind, _ in contents)


def _why_not_run(benchmark: str, setup: Setup) -> str:
    reason = setup.skipped.get(benchmark)
    return f"{benchmark} is now skipped: {reason}" if reason else f"{benchmark} is no longer run."
