"""Read a run from a folder or an archive, which may come from a stranger."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from orchestrator import safe_read
from orchestrator.errors import InputError, UnknownNameError
from orchestrator.harness.facts import FACTS
from orchestrator.results import archive, frames
from orchestrator.results.evaluate import read_values
from orchestrator.results.layout import ENV, LOG, PLAN, RESULT, SAMPLES
from orchestrator.results.metrics import Values
from orchestrator.results.samples import Samples, read_samples
from orchestrator.results.telemetry import read_telemetry
from orchestrator.results.trials import collect_trials
from orchestrator.schema.base import FORMAT, Document
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.plan import SCORING, Plan, PlannedBenchmark, Provenance
from orchestrator.schema.result import LaunchResult

if TYPE_CHECKING:
    from pandas import DataFrame

    from orchestrator.schema.summary import Summary

STARTING = ".starting"
"""The file that marks a folder from when a run claims it until its plan is written."""
MAX_RECORD_BYTES = 64 << 20
D = TypeVar("D", bound=Document)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A run that has been read, with its records, its summary and methods that load its raw data."""

    folder: Path
    plan: Plan
    env: Provenance
    results: tuple[LaunchResult, ...]
    """The results of every attempt, in the order in which they started."""
    problems: tuple[str, ...] = ()
    """A message for each result that was left out, because it was unreadable or from another run."""
    audit_failures: tuple[str, ...] = ()
    """The reasons that the run fails its audit, if it was audited."""
    _source: Run | None = None
    """The run that this is a copy of, whose archive must stay unpacked."""

    def __repr__(self) -> str:
        return f"<Run {self.plan.run_id!r}: {len(self.plan.benchmarks)} benchmarks, {len(self.results)} launches>"

    @cached_property
    def summary(self) -> Summary:
        from orchestrator.results.aggregate import summarize  # a run starts its first launch without it

        try:
            summary = summarize(self.plan, self.env, self.results, self.values)
        except (ArithmeticError, ValueError) as error:  # edited records, such as a weight of 1e308
            cause = f"The records of {self.folder.name} hold figures that no run can give."
            raise InputError(cause, "Ask for the run again, as orch wrote it.") from error
        failed = {"audit_failures": self.audit_failures, "verdict": "FAIL"}
        return summary.model_copy(update=failed) if self.audit_failures else summary

    def rescored(self) -> Run:
        """Return the run under today's scoring rules, which is how runs are compared and checked."""
        if not 1 <= self.plan.scoring < SCORING:
            return self
        return replace(self, plan=self.plan.model_copy(update={"scoring": SCORING}), _source=self)

    def with_audit_failures(self, failures: Iterable[str]) -> Run:
        """Return the run with what its audit found, so that its verdict is FAIL and its reports say why."""
        return replace(self, audit_failures=found, _source=self) if (found := tuple(failures)) else self

    @cached_property
    def counted(self) -> tuple[LaunchResult, ...]:
        """Return the results of each trial's last attempt, after the checks that compare its launches."""
        trials = collect_trials(self.plan, self.results)
        return tuple(result for group in trials.values() for trial in group for result in trial.results)

    def samples(self, result: LaunchResult) -> Samples:
        return read_samples(self.folder / result.path / SAMPLES)

    def values(self, benchmark: PlannedBenchmark, result: LaunchResult) -> Values:
        """Return the values after warm-up of a launch's declared metrics, by case and by name."""
        return read_values(benchmark, result, self.folder / result.path)

    def telemetry(self, result: LaunchResult) -> list[dict[str, Any]]:
        return read_telemetry(self.folder / result.path)

    def facts(self, result: LaunchResult) -> dict[str, Any]:
        """Return a launch's whole facts.json, as the workload wrote it."""
        return safe_read.read_object(self.folder / result.path / FACTS) or {}

    def log_tail(self, result: LaunchResult) -> str:
        return safe_read.tail(self.folder / result.path / LOG)

    def benchmarks_frame(self) -> DataFrame:
        """Return a pandas frame with a row for each benchmark, indexed by name."""
        return frames.benchmarks(self.summary)

    def metrics_frame(self) -> DataFrame:
        """Return a pandas frame with a row for each estimate of a metric, and one for each of its cases."""
        return frames.metrics(self.summary)

    def launches_frame(self) -> DataFrame:
        """Return a pandas frame with a row for each launch that counts."""
        return frames.launches(self.counted)

    def samples_frame(self, benchmark: str | None = None) -> DataFrame:
        """Return a pandas frame with a row for each sample of the `measure` phase. Warm-up is marked."""
        return frames.samples((result, self.samples(result)) for result in self._counted_of(benchmark))

    def observations_frame(self, benchmark: str | None = None) -> DataFrame:
        """Return a pandas frame with a row for each raw observation. Warm-up is marked."""
        planned = ((self.plan.benchmark(result.benchmark), result) for result in self._counted_of(benchmark))
        return frames.observations(
            (result, self.values(own, result) if own.tool else self.samples(result))
            for own, result in planned
        )

    def telemetry_frame(self, benchmark: str | None = None) -> DataFrame:
        """Return a pandas frame with a row for each reading of a device or a host."""
        return frames.telemetry((result, self.telemetry(result)) for result in self._counted_of(benchmark))

    def _counted_of(self, benchmark: str | None) -> list[LaunchResult]:
        names = [planned.name for planned in self.plan.benchmarks]
        if benchmark is not None and benchmark not in names:
            raise UnknownNameError("benchmark", benchmark, names)
        return [result for result in self.counted if benchmark in (None, result.benchmark)]


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read a run's folder, or a .zip, .tar.gz or .tar.zst of it.

    An archive stays unpacked for as long as the returned object lives.
    """
    with ExitStack() as stack:
        run = read_run(stack.enter_context(archive.opened(Path(path).expanduser())))
        weakref.finalize(run, stack.pop_all().close)
    return run


def read_run(folder: Path) -> Run:
    """Read a run's folder. A result that is damaged or doesn't belong is left out, and listed in `problems`."""
    if safe_read.is_absent(folder / PLAN):
        raise InputError(f"{folder} is not a run: it has no {PLAN}.", _nearby_runs(folder))
    plan, env = read_record(folder / PLAN, Plan), read_record(folder / ENV, Provenance)
    slots = {trial.key: len(trial.launches) for trial in plan.in_full().trials}
    results: list[LaunchResult] = []
    problems: list[str] = []
    for name in _launch_folders(folder, problems):
        try:
            result = read_record(folder / name / RESULT, LaunchResult, name=f"{name}/{RESULT}")
        except InputError as error:
            problems.append(error.cause)
            continue
        if result.run_id != plan.run_id:
            problems.append(f"{name} is a launch of another run, {safe_read.text(result.run_id, 80)}.")
        elif result.path != name:
            problems.append(f"{name} is a copy of the launch {safe_read.text(result.path, 160)}.")
        elif not 0 <= result.slot < slots.get(result.trial_key, 0):
            problems.append(f"{name} is not in the plan.")
        else:
            results.append(result)
    problems += [
        f"{name} failed, in a repeat that the plan leaves out." for name in _hidden_failures(plan, results)
    ]
    unlike = _fingerprint_mismatches(plan, results)
    problems += [f"{name} ran with other code or arguments than the plan's." for name in sorted(unlike)]
    results.sort(key=lambda result: (result.start_unix_seconds, result.path))
    return Run(folder, plan, env, tuple(r for r in results if r.path not in unlike), tuple(problems))


def _hidden_failures(plan: Plan, results: list[LaunchResult]) -> list[str]:
    """Return the paths of the launches that failed in repeats which the plan no longer counts."""
    if not (uncounted := [result for result in results if result.repeat > plan.repeats]):
        return []
    trials = (trial for group in collect_trials(plan.in_full(), uncounted).values() for trial in group)
    judged = (*uncounted, *(result for trial in trials for result in trial.results))
    return sorted({result.path for result in judged if result.status in FAILURES})


def _fingerprint_mismatches(plan: Plan, results: list[LaunchResult]) -> set[str]:
    """Return the paths of the results whose fingerprint is not the plan's.

    An attempt that a later one replaced may differ, because `--auto-batch` lowers the batch and plans again.
    """
    fingerprints = {benchmark.name: benchmark.fingerprint for benchmark in plan.benchmarks}
    alike = sorted(
        (r for r in results if r.fingerprint == fingerprints.get(r.benchmark)), key=lambda r: r.attempt
    )
    last = {result.trial_key: result.attempt for result in alike}
    return {
        result.path
        for result in results
        if result.fingerprint != fingerprints.get(result.benchmark)
        and result.attempt >= last.get(result.trial_key, 0)
    }


def read_record(path: Path, model: type[D], name: str | None = None) -> D:
    """Read and validate one of the JSON files that orch writes."""
    name, again = name or str(path), "Ask for the run again, as orch wrote it."
    if (content := safe_read.read_bytes(path, MAX_RECORD_BYTES)) is None:
        why = safe_read.why_unreadable(path, MAX_RECORD_BYTES) or "could not be read"
        raise InputError(f"{name} {why}.", "Check its permissions." if "be read" in why else again)
    try:
        record = model.model_validate_json(content)
    except ValidationError as error:
        _refuse_later_format(name, (safe_read.parse_object(content) or {}).get("format"))
        first = error.errors(include_url=False, include_input=False)[0]
        where = safe_read.text(".".join(map(str, first["loc"])), 80)
        raise InputError(
            f"{name} is damaged ({f'{where}: ' if where else ''}{first['msg']}).", again
        ) from error
    _refuse_later_format(name, record.format)
    return record


def _refuse_later_format(name: str, found: object) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise InputError(f"{name} has format {found}, and this orch reads format {FORMAT}.", "Upgrade orch.")


def _launch_folders(folder: Path, problems: list[str]) -> list[str]:
    """Return the launch folders that may hold a result. Each folder that can't be listed adds a problem."""
    parents = _subfolders(folder, problems)
    names = (f"{parent}/{name}" for parent in parents for name in _subfolders(folder / parent, problems))
    return [name for name in names if not safe_read.is_absent(folder / name / RESULT)]


def _subfolders(folder: Path, problems: list[str]) -> list[str]:
    try:
        names = [entry.name for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
    except OSError as error:
        if folder.name != "lost+found":  # a run may be written to the top of a file system
            problems.append(f"The folder {safe_read.text(folder.name)} can't be read ({error.strerror}).")
        return []
    return sorted(name for name in names if not archive.is_os_metadata(name))


def _nearby_runs(folder: Path) -> str:
    if (folder / STARTING).exists():
        return "A run was stopped here before it began. Start it again, into the same folder."
    runs = [name for name in _subfolders(folder, []) if os.path.lexists(folder / name / PLAN)]
    if runs:
        return f"It holds runs. Name one, such as {folder / runs[-1]}."
    return "Give the folder that `orch run` printed, or an archive of it."
