"""Read samples.jsonl, either whole to judge a launch or as it grows to show progress."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from io import BufferedReader
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

from orchestrator import safe_read
from orchestrator.harness import statistics
from orchestrator.harness.sample import case_label
from orchestrator.results.layout import SAMPLES

MAX_FILE_BYTES = 64 << 20
MAX_LINE_BYTES = 16 << 20
MAX_LINES = 1_000_000
MAX_METRICS = 32
PHASES = ("heat", "hold", "measure")
_NOT_FINITE = {"nan", "inf", "infinity"}


@dataclass(frozen=True, slots=True)
class Sample(statistics.Sample):
    """One line of samples.jsonl."""

    end_unix_seconds: float | None = None
    metrics: Mapping[str, float] | None = None
    observations: Mapping[str, Sequence[float]] | None = None
    """Raw values by name. Whatever is not a finite number is NaN or infinite here."""
    observed_shares: Mapping[str, float] | None = None
    """The share of a name's values that was written, where the meter thinned them."""

    @property
    def plausible(self) -> bool:
        """Return whether the units and the seconds are positive, and of a size that can be real."""
        return all(safe_read.SMALLEST < x < safe_read.LARGEST for x in (self.units, self.seconds))


@dataclass(frozen=True)
class Samples:
    """The samples in a file, and what was wrong with the file."""

    all: tuple[Sample, ...] = ()
    unreadable_lines: tuple[int, ...] = ()
    too_large: bool = False
    unreadable: str | None = None
    """The reason that the file could not be read, although it exists."""

    @property
    def measured(self) -> list[Sample]:
        """Return the samples of the `measure` phase that have a rate, warm-up included."""
        return [sample for sample in self.all if sample.phase == "measure" and sample.plausible]

    def by_case(self) -> dict[str | None, list[Sample]]:
        """Return the measured samples of each case, in the order in which the cases began."""
        found: dict[str | None, list[Sample]] = {}
        for sample in self.measured:
            found.setdefault(sample.case, []).append(sample)
        return found

    def windows(self, warmups: Mapping[str | None, int]) -> dict[str | None, list[Sample]]:
        """Return each case's samples after warm-up, given how many samples its warm-up has."""
        if None in warmups:
            return {None: self.measured[warmups[None] :]}
        found = self.by_case()
        return {case: found.get(case, [])[count:] for case, count in warmups.items()}

    def without_cases(self) -> Samples:
        """Return the samples as method 1 reads them, to which the key `case` meant nothing."""
        return replace(self, all=tuple(s if s.case is None else replace(s, case=None) for s in self.all))


def read_samples(path: Path) -> Samples:
    """Read a samples.jsonl, without raising for anything in it. Only a plain file gives samples."""
    if (file := safe_read.open_plain(path)) is None:
        why = None if safe_read.is_absent(path) else safe_read.why_unreadable(path)
        return Samples(unreadable=why and f"Its {SAMPLES} {why}.")
    samples, unreadable = [], []
    with file:
        if _is_too_large(file):
            return Samples(too_large=True)
        for line_number, line in islice(safe_read.lines(file, MAX_FILE_BYTES, MAX_LINE_BYTES), MAX_LINES):
            if sample := parse_sample(line):
                samples.append(sample)
            else:
                unreadable.append(line_number)
    return Samples(tuple(samples), tuple(unreadable))


def _is_too_large(file: BufferedReader) -> bool:
    """Return whether a file is over the limits, by counting its lines, which is far quicker than parsing."""
    size_bytes = os.fstat(file.fileno()).st_size
    if not MAX_LINES < size_bytes <= MAX_FILE_BYTES:
        return size_bytes > MAX_FILE_BYTES
    beyond = next(islice(filterfalse(bytes.isspace, file), MAX_LINES, None), None)
    file.seek(0)
    return beyond is not None


class Follower:
    """Follow a growing samples.jsonl at a bounded cost, by reading only its end if it grows very fast."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def poll(self) -> list[Sample]:
        """Return the samples of any phase that have a rate, and were written since the last call."""
        if (file := safe_read.open_plain(self._path)) is None:
            return []
        with file:
            size_bytes = os.fstat(file.fileno()).st_size
            self._offset = max(min(self._offset, size_bytes), size_bytes - safe_read.MAX_LINE_BYTES)
            file.seek(self._offset)
            finished, newline, _ = file.read(safe_read.MAX_LINE_BYTES).rpartition(b"\n")
        self._offset += len(finished) + len(newline)
        found = map(parse_sample, finished.splitlines())
        return [sample for sample in found if sample and sample.plausible]


def parse_sample(line: bytes) -> Sample | None:
    """Parse a line, or return None unless it is a JSON object with numbers for `units` and `seconds`.

    Those numbers may still be absurd.
    """
    if (entry := safe_read.parse_object(line)) is None:
        return None
    units, seconds = _number(entry.get("units")), _number(entry.get("seconds"))
    if units is None or seconds is None:
        return None
    steps, phase, metrics = safe_read.finite(entry.get("steps")), entry.get("phase"), entry.get("metrics")
    case, raw, shares = entry.get("case"), entry.get("observations"), entry.get("observed_shares")
    return Sample(
        units=units,
        seconds=seconds,
        steps=int(steps) if steps and 1 <= steps <= 1e12 else 1,
        phase=phase if isinstance(phase, str) else "measure",
        loss=_number(entry.get("loss")),
        end_unix_seconds=safe_read.finite(entry.get("end_unix_seconds")),
        metrics=_figures(metrics) if isinstance(metrics, dict) else None,
        case=None if case is None else safe_read.text(case_label(case), 80),
        observations=_observations(raw) if isinstance(raw, dict) else None,
        observed_shares=_shares(shares) if isinstance(shares, dict) else None,
    )


def _number(value: object) -> float | None:
    """Return a JSON value as a number, or None. Strict JSON has no NaN, so writers spell it as a string."""
    if isinstance(value, str):
        return math.nan if value.lower().lstrip("+-") in _NOT_FINITE else None
    return safe_read.number(value)


def _figures(metrics: dict[str, object]) -> dict[str, float]:
    figures = ((name, safe_read.finite(value)) for name, value in islice(metrics.items(), MAX_METRICS))
    return {safe_read.text(name, 80): figure for name, figure in figures if figure is not None}


def _shares(given: dict[str, object]) -> dict[str, float]:
    return {name: share for name, share in _figures(given).items() if 0 < share <= 1}


def _observations(given: dict[str, object]) -> dict[str, list[float]]:
    named = islice(given.items(), MAX_METRICS)
    return {safe_read.text(name, 80): _numbers(v if isinstance(v, list) else [v]) for name, v in named}


def _numbers(values: list[Any]) -> list[float]:
    if set(map(type, values)) == {float} and max(map(abs, values)) <= safe_read.LARGEST:
        return values  # as the meter writes them, and several times quicker than the line below
    return [math.nan if number is None else number for number in map(safe_read.number, values)]
