"""Arrange runs as time series: a matrix for each benchmark and metric, with a column for each device or node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.history.snapshot import SeriesKey, Snapshot, Subject
from orchestrator.files import value_sha256

HOUR, DAY = 3600.0, 86400.0
ROUND_GAP_SECONDS, ROUND_SECONDS = 6 * HOUR, 20 * HOUR


@dataclass(frozen=True)
class Placement:
    """A subject as some runs found it."""

    subject: Subject
    software: dict[str, str]
    seat: int
    """Its position among its node's subjects."""

    @property
    def facts(self) -> dict[str, str]:
        """Return all that is known of its hardware and software."""
        return self.subject.facts | self.software


@dataclass(frozen=True, eq=False)
class Series:
    """The comparable figures of one metric. Each matrix has a row for each round and a column for each subject."""

    key: SeriesKey
    rounds: NDArray[np.int64]
    subjects: tuple[str, ...]
    values: NDArray[np.float64]
    """NaN where the subject failed or did not run."""
    errors: NDArray[np.float64]
    temperatures: NDArray[np.float64]
    run: NDArray[np.int64]
    """The position of the snapshot, or -1."""
    entry: NDArray[np.int64]
    placement: NDArray[np.int64]
    placements: tuple[Placement, ...]

    @cached_property
    def name(self) -> str:
        """Return the name by which acknowledgements know it."""
        return f"{self.key.benchmark} {self.key.metric} {value_sha256(self.key.model_dump(exclude_defaults=True))[:8]}"

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        """Return which cells have a figure."""
        return ~np.isnan(self.values)

    @cached_property
    def measured(self) -> dict[str, int]:
        """Return the column of each subject that has a figure."""
        return {self.subjects[column]: column for column in np.flatnonzero(self.present.any(0)).tolist()}

    @cached_property
    def first_rows(self) -> NDArray[np.int64]:
        """Return the first row in which each subject has a figure."""
        return self.present.argmax(0)

    @cached_property
    def last_rows(self) -> NDArray[np.int64]:
        """Return the last row in which each subject has a figure."""
        return len(self.present) - 1 - self.present[::-1].argmax(0)

    def newest(self, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return a matrix's cell at each subject's last figure."""
        return matrix[self.last_rows, np.arange(len(self.subjects))][self.present.any(0)]

    def placed(self, row: int, column: int) -> Placement:
        """Return a cell's subject as that run found it."""
        return self.placements[self.placement[row, column]]


@dataclass(frozen=True, eq=False)
class Fleet:
    """All the runs of a history, oldest first."""

    snapshots: Sequence[Snapshot]
    round_of: NDArray[np.int64]
    """For each snapshot. A round is the runs of different nodes at about one time, such as one night's."""
    series: tuple[Series, ...]

    @cached_property
    def times(self) -> NDArray[np.float64]:
        """Return when each run began."""
        return np.array([snapshot.unix_seconds for snapshot in self.snapshots])

    @cached_property
    def round_times(self) -> NDArray[np.float64]:
        """Return when each round began."""
        return self.times[np.unique(self.round_of, return_index=True)[1]]

    @cached_property
    def runs_by_node(self) -> dict[str, list[int]]:
        """Return the positions of each node's runs."""
        runs = defaultdict(list)
        for position, snapshot in enumerate(self.snapshots):
            for node in snapshot.setup.nodes:
                runs[node].append(position)
        return dict(sorted(runs.items()))


def build_fleet(snapshots: Sequence[Snapshot]) -> Fleet:
    """Return the series of runs that are sorted by time. Runs that share a setup are copied in together."""
    round_of = np.fromiter(_rounds(snapshots), dtype=np.int64)
    sharing: dict[int, list[int]] = defaultdict(list)
    for position, snapshot in enumerate(snapshots):
        sharing[id(snapshot.setup)].append(position)
    blocks: dict[SeriesKey, list[_Block]] = defaultdict(list)
    for runs in sharing.values():
        setup = snapshots[runs[0]].setup
        figures, start = np.stack([snapshots[run].figures[:, [0, 1, 4]] for run in runs]), 0
        for column in setup.columns:
            own = [setup.subjects[position] for position in column.subjects]
            software = setup.software.get(column.key.benchmark, {})
            end = start + len(own)
            blocks[column.key].append(_Block(np.array(runs), own, software, start, figures[:, start:end]))
            start = end
    return Fleet(snapshots, round_of, tuple(_series(key, own, round_of) for key, own in blocks.items()))


def previous_rows(present: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return, for each cell, the last earlier row in which its column is present, or -1."""
    last = np.maximum.accumulate(np.where(present, np.arange(len(present))[:, None], -1), axis=0)
    return np.vstack([np.full((1, present.shape[1]), -1), last[:-1]])


def median(values: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    """Return the median of what is not NaN. numpy's `nanmedian` is far slower, and warns where all is NaN."""
    ordered, count = np.sort(values, axis=axis), (~np.isnan(values)).sum(axis=axis, keepdims=True)
    low, high = (
        np.take_along_axis(ordered, np.maximum(at, 0), axis) for at in ((count - 1) // 2, count // 2)
    )
    return ((low + high) / 2).squeeze(axis)


@dataclass(frozen=True)
class _Block:
    """One column of one setup, over the runs that have that setup."""

    runs: NDArray[np.int64]
    subjects: list[Subject]
    software: dict[str, str]
    first_entry: int
    figures: NDArray[np.float64]


def _rounds(snapshots: Sequence[Snapshot]) -> Iterator[int]:
    number, began, last = -1, -np.inf, -np.inf
    nodes: set[str] = set()
    for snapshot in snapshots:
        now = snapshot.unix_seconds
        if now - last > ROUND_GAP_SECONDS or now - began > ROUND_SECONDS or nodes & set(snapshot.setup.nodes):
            number, began, nodes = number + 1, now, set()
        nodes.update(snapshot.setup.nodes)
        last = now
        yield number


def _series(key: SeriesKey, blocks: Sequence[_Block], round_of: NDArray[np.int64]) -> Series:
    rounds = np.unique(round_of[np.concatenate([block.runs for block in blocks])])
    ids = dict.fromkeys(subject.id for block in blocks for subject in block.subjects)
    column_of = {subject: column for column, subject in enumerate(ids)}
    figures = np.full((3, len(rounds), len(ids)), np.nan)
    run, entry, placement = np.full((3, len(rounds), len(ids)), -1)
    placements: list[Placement] = []
    numbers: dict[object, int] = {}
    for block in blocks:
        seats: Counter[str] = Counter()
        software, own = frozenset(block.software.items()), []
        for subject in block.subjects:
            state = (subject.id, subject.label, seats[subject.node], tuple(subject.facts.items()), software)
            if state not in numbers:
                numbers[state] = len(placements)
                placements.append(Placement(subject, block.software, seats[subject.node]))
            own.append(numbers[state])
            seats[subject.node] += 1
        rows = np.searchsorted(rounds, round_of[block.runs])[:, None]
        columns = np.array([column_of[subject.id] for subject in block.subjects], dtype=np.int64)
        figures[:, rows, columns] = np.moveaxis(block.figures, 2, 0)
        run[rows, columns], placement[rows, columns] = block.runs[:, None], own
        entry[rows, columns] = block.first_entry + np.arange(len(columns))
    values, errors, temperatures = figures
    return Series(
        key, rounds, tuple(ids), values, errors, temperatures, run, entry, placement, tuple(placements)
    )
