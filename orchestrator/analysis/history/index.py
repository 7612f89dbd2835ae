"""Find the runs in folders and archives, and cache their snapshots so that each is read only once."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, ValidationError

from orchestrator import __version__
from orchestrator.analysis.history.model import PassedOver
from orchestrator.analysis.history.snapshot import FIGURES, Setup, Snapshot, take_snapshot
from orchestrator.errors import InputError
from orchestrator.files import value_sha256, write_atomically
from orchestrator.results import archive
from orchestrator.results.layout import ENV, PLAN, SUMMARY
from orchestrator.results.reader import Run, read_run
from orchestrator.results.writer import TIMINGS
from orchestrator.schema.base import Record
from orchestrator.schema.launch import FAILURES
from orchestrator.terminal import Progress

INDEX_VERSION = 4
"""Raise it when `take_snapshot` changes, so that cached snapshots are made again."""
_RUN_FILES = (PLAN, ENV, SUMMARY, TIMINGS)
_LATEST_UNIX_SECONDS = 2**33


@dataclass(frozen=True)
class FoundRuns:
    """The finished runs, oldest first and each once, and those that were passed over."""

    snapshots: list[Snapshot]
    passed_over: list[PassedOver]


class _StoredRun(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    run_id: str
    unix_seconds: float
    ended_unix_seconds: float
    setup: str
    figures: bytes
    failures: dict[int, str]
    warnings: dict[int, str]


class _Entry(Record):
    """What one run folder or archive holds."""

    stamp: str
    runs: tuple[_StoredRun, ...]
    passed_over: tuple[PassedOver, ...]


def find_runs(paths: Sequence[Path], cache: Path, progress: Progress) -> FoundRuns:
    """Return the runs at or under `paths`. Of several copies of a run, the one that ended last is kept."""
    if absent := next((path for path in paths if not path.exists()), None):
        raise InputError(
            f"There is no {absent}.", "Give runs, folders that hold runs, or archives of either."
        )
    index, passed_over = _Index(cache), []
    sources: dict[Path, None] = {}
    for path in paths:
        if not (found := dict.fromkeys(_sources(path.resolve(), set()))):
            passed_over.append(PassedOver(path=str(path), reason="It holds no run of orch."))
        sources |= found
    copies: dict[str, _StoredRun] = {}
    for count, source in enumerate(sources):
        entry = index.cached(source)
        if entry is None:
            progress.status(f"Reading runs: {count} of {len(sources)}")
            entry = index.read(source)
        passed_over += entry.passed_over
        for run in entry.runs:
            if run.run_id not in copies or run.ended_unix_seconds > copies[run.run_id].ended_unix_seconds:
                copies[run.run_id] = run
    progress.clear()
    runs = sorted(copies.values(), key=lambda run: (run.unix_seconds, run.run_id))
    return FoundRuns(
        list(map(index.snapshot, runs)), [each for each in passed_over if each.run not in copies]
    )


def _sources(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the run folders and archives at or under a resolved path. Links are followed, once."""
    if path in seen:
        return
    seen.add(path)
    if not path.is_dir() or any(os.path.lexists(path / name) for name in (PLAN, ENV, TIMINGS)):
        yield path
        return
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError:
        yield path  # to be named as unreadable
        return
    for entry in entries:
        wanted = entry.is_dir() or entry.name.lower().endswith(archive.SUFFIXES)
        if wanted and not entry.name.startswith(".") and not archive.is_os_metadata(entry.name):
            yield from _sources(Path(entry.path).resolve() if entry.is_symlink() else Path(entry.path), seen)


class _Index:
    """A folder with a file for each run folder or archive, and one for each setup. Any of it may be deleted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / f"{__version__}-{INDEX_VERSION}"
        self._setups: dict[str, Setup] = {}

    def cached(self, source: Path) -> _Entry | None:
        """Return what the source held when it was last read, unless it has changed since."""
        try:
            entry = _Entry.model_validate_json(self._file(source).read_bytes())
            for name in {run.setup for run in entry.runs if run.setup not in self._setups}:
                self._setups[name] = Setup.model_validate_json(
                    (self._folder / f"setup-{name}.json").read_bytes()
                )
        except (OSError, ValidationError):
            return None
        return entry if entry.stamp == _stamp(source) else None

    def read(self, source: Path) -> _Entry:
        """Read the runs of a folder or an archive, and cache them unless a retry might fare better."""
        stamp, outcomes = _stamp(source), []
        shown = str(source).encode(errors="replace").decode()
        try:
            with archive.opened(source) as folder:
                for inner in [source] if source.is_dir() else _sources(folder, set()):
                    within = inner.relative_to(folder) if inner.is_relative_to(folder) else Path()
                    outcomes.append(self._read_run(inner, str(Path(shown, within))))
        except (InputError, OSError) as error:
            return _Entry(stamp=stamp, runs=(), passed_over=(_unreadable(shown, error),))
        outcomes = outcomes or [PassedOver(path=shown, reason="It holds no run of orch.")]
        entry = _Entry(
            stamp=stamp,
            runs=tuple(each for each in outcomes if isinstance(each, _StoredRun)),
            passed_over=tuple(each for each in outcomes if isinstance(each, PassedOver)),
        )
        if not source.is_dir() or not any(each.unreadable for each in entry.passed_over):
            self._store(self._file(source), entry)
        return entry

    def snapshot(self, run: _StoredRun) -> Snapshot:
        """Return a stored run, with the setup that it shares with others."""
        figures, setup = np.frombuffer(run.figures, dtype="<f8").reshape(-1, FIGURES), self._setups[run.setup]
        return Snapshot(run.run_id, run.unix_seconds, setup, figures, run.failures, run.warnings)

    def _read_run(self, folder: Path, shown: str) -> _StoredRun | PassedOver:
        try:
            with archive.opened(folder) as opened:  # an archive of a folder of runs may hold archives
                run = read_run(opened)
                published = (opened / SUMMARY).exists()
            if run.problems:
                raise InputError(run.problems[0])
            if not 0 <= run.plan.created_unix_seconds < _LATEST_UNIX_SECONDS:
                raise InputError(f"Its {PLAN} has no real date.")
            if not published or _is_cut_short(run):
                reason = "It is unfinished: still running, or stopped early."
                when = run.plan.created_unix_seconds
                return PassedOver(path=shown, reason=reason, run=run.plan.run_id, unix_seconds=when)
            snapshot = take_snapshot(run)
        except (InputError, OSError, ArithmeticError) as error:
            return _unreadable(shown, error)
        name = value_sha256(snapshot.setup.model_dump_json())[:32]
        if name not in self._setups:
            self._setups[name] = snapshot.setup
            self._store(self._folder / f"setup-{name}.json", snapshot.setup)
        return _StoredRun(
            run_id=snapshot.run_id,
            unix_seconds=snapshot.unix_seconds,
            ended_unix_seconds=max((result.start_unix_seconds for result in run.results), default=0),
            setup=name,
            figures=snapshot.figures.astype("<f8").tobytes(),
            failures=dict(snapshot.failures),
            warnings=dict(snapshot.warnings),
        )

    def _file(self, source: Path) -> Path:
        return self._folder / f"{value_sha256(str(source))[:32]}.json"

    def _store(self, path: Path, record: Record) -> None:
        with suppress(OSError):  # whoever may only read the base still gets an answer
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, record.model_dump_json())


def _stamp(source: Path) -> str:
    """Return text that changes whenever orch writes to a run, or an archive is replaced."""
    stats = []
    for path in (str(source), *(f"{source}/{name}" for name in _RUN_FILES)):
        with suppress(OSError):
            found = os.stat(path)  # noqa: PTH116 - building a Path for each file is most of a warm look
            stats.append((found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return repr(stats)


def _is_cut_short(run: Run) -> bool:
    """Return whether launches are lacking and none failed. A failure counts even in a run that then stopped."""
    statuses = [result.status for result in run.counted]
    lacking = "interrupted" in statuses or len(statuses) < sum(len(t.launches) for t in run.plan.trials)
    return lacking and FAILURES.isdisjoint(statuses)


def _unreadable(path: str, error: Exception) -> PassedOver:
    cause = error.cause if isinstance(error, InputError) else f"{getattr(error, 'strerror', None) or error}."
    reason = f"It is unreadable: {cause.replace(f'{path}/', '')}".encode(errors="replace").decode()
    return PassedOver(path=path, reason=reason, unreadable=True)
