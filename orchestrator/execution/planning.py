"""Plan a run in two pure steps: what to measure, and then where."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from orchestrator.catalog.benchmark import Benchmark
from orchestrator.catalog.catalog import CatalogEntry, require_known_size
from orchestrator.catalog.command import require_values
from orchestrator.catalog.fingerprint import fingerprint, fingerprint_parts
from orchestrator.catalog.likely import LikelyDefinition
from orchestrator.catalog.selection import Selection
from orchestrator.catalog.suite import Defaults
from orchestrator.errors import InputError
from orchestrator.execution.pairing import pair_rounds
from orchestrator.execution.skips import devices_per_copy, why_skipped
from orchestrator.files import value_sha256
from orchestrator.hardware.machine import Machine
from orchestrator.harness.spec import Measure
from orchestrator.harness.statistics import METHOD
from orchestrator.schema.environment import RuntimeName, Target
from orchestrator.schema.experiment import Experiment, merged
from orchestrator.schema.options import ClusterOptions, MeasureOptions
from orchestrator.schema.plan import SCORING, Limits, Plan, PlannedBenchmark, PlannedLaunch, PlannedTrial

T = TypeVar("T")

STARTUP_SECONDS = 1800.0
"""Compiling a large model can be silent for 15 minutes."""
STALL_SECONDS = 600.0
PAIR_SECONDS = 15.0
"""The `brief_seconds` of a paired benchmark, which has many rounds."""
BRIEF_LIMIT_SECONDS = 15.0
"""However brief a benchmark is, a case with slow steps may take this long."""


def make_experiment(selection: Selection, options: MeasureOptions, target: Target) -> Experiment:
    """Return what to measure. An option wins over the suite's default, and that over orch's."""
    defaults = selection.defaults
    size = _given(
        options.size, defaults.size, otherwise="debug" if target.arch == "cpu" else "standard"
    ).lower()
    require_known_size(size, selection.entries)
    return Experiment(
        request=merged(selection.options, options),
        suite=selection.suite,
        size=size,
        seed=_given(options.seed, defaults.seed, otherwise=0),
        repeats=_given(options.repeats, defaults.repeats, otherwise=1),
        method=METHOD,
        scoring=SCORING,
        scores=selection.scores,
        benchmarks=tuple(
            _plan_benchmark(entry, entry.size_for(size), defaults, options, target)
            for entry in selection.entries
        ),
    )


def make_plan(
    experiment: Experiment,
    entries: Mapping[str, CatalogEntry],
    machines: Mapping[str, Machine],
    target: Target,
    runtime: RuntimeName,
    *,
    run_id: str,
    created_unix_seconds: float,
    command: Sequence[str] = (),
) -> Plan:
    """Return the trials that carry out an experiment on these machines, and which benchmarks must be skipped."""
    measure, where, nodes = (
        experiment.request.measure_options,
        experiment.request.cluster_options,
        list(machines.values()),
    )
    benchmarks = tuple(
        _placed(planned, entries[planned.name], nodes, target, runtime, where, measure.auto_batch)
        for planned in experiment.benchmarks
    )
    return Plan(
        **{**dict(experiment), "method": METHOD, "scoring": SCORING, "benchmarks": benchmarks},
        run_id=run_id,
        created_unix_seconds=created_unix_seconds,
        command=tuple(command),
        target=target,
        runtime=runtime,
        trials=plan_trials(benchmarks, experiment.repeats, machines, measure.all_pairs),
    )


def plan_trials(
    benchmarks: Sequence[PlannedBenchmark], repeats: int, machines: Mapping[str, Machine], all_pairs: bool
) -> tuple[PlannedTrial, ...]:
    """Return the trials with their repeats interleaved, so that a slow spell doesn't fall on one benchmark."""
    return tuple(
        PlannedTrial(
            benchmark=benchmark.name,
            repeat=repeat,
            group=group,
            round=turn,
            launches=_launches(benchmark, nodes),
        )
        for repeat in range(1, repeats + 1)
        for benchmark in benchmarks
        if not benchmark.skipped
        for group, (turn, nodes) in enumerate(_groups(benchmark, machines, all_pairs))
    )


def changed_args(entry: CatalogEntry, size: str) -> tuple[str, ...]:
    """Return the arguments that differ from the catalog's. As in a fingerprint, 1, 1.0 and true differ."""
    declared = {key: value_sha256(value) for key, value in entry.benchmark.args_at(size).items()}
    return tuple(
        key for key, value in entry.args_at(size).items() if declared.get(key) != value_sha256(value)
    )


def _placed(
    planned: PlannedBenchmark,
    entry: CatalogEntry,
    machines: Sequence[Machine],
    target: Target,
    runtime: RuntimeName,
    options: ClusterOptions,
    auto_batch: bool,
) -> PlannedBenchmark:
    if planned.paired:
        options = options.model_copy(update={"nodes_per_job": 2})
    job_size = (options.nodes_per_job or len(machines)) if planned.layout == "multi-node" else None
    nodes = machines[:job_size]
    ngpu, likely = devices_per_copy(entry.benchmark, nodes), planned.likely
    if planned.tests_device_pairs:
        likely = likely.model_copy(update={"cases": ngpu * (ngpu - 1)})
    return planned.model_copy(
        update={
            "nodes_per_job": job_size,
            "ngpu": ngpu,
            "likely": likely,
            "skipped": why_skipped(
                entry, planned.size, nodes, target, runtime, options, auto_batch=auto_batch
            ),
        }
    )


def _groups(
    benchmark: PlannedBenchmark, machines: Mapping[str, Machine], all_pairs: bool
) -> list[tuple[int | None, dict[str, Machine]]]:
    """Return each group of nodes that runs the benchmark, with its round if the groups are pairs.

    Other groups have one size. The last is filled up with nodes of the one before it.
    """
    nodes, size = list(machines.items()), benchmark.nodes_per_job or len(machines)
    if benchmark.paired:
        rounds = enumerate(pair_rounds(len(nodes), all_pairs=all_pairs))
        return [(turn, dict([nodes[a], nodes[b]])) for turn, pairs in rounds for a, b in pairs]
    return [(None, dict(nodes[: first + size][-size:])) for first in range(0, len(nodes), size)]


def _launches(benchmark: PlannedBenchmark, machines: Mapping[str, Machine]) -> tuple[PlannedLaunch, ...]:
    launches = []
    for node, machine in machines.items():
        positions = tuple(range(len(machine.devices)))
        groups = [(position,) for position in positions] if benchmark.layout == "per-device" else [positions]
        launches += [PlannedLaunch(node=node, positions=group) for group in groups]
    return tuple(launches)


def _plan_benchmark(
    entry: CatalogEntry, size: str, defaults: Defaults, options: MeasureOptions, target: Target
) -> PlannedBenchmark:
    benchmark = entry.benchmark
    _require_command(entry, size)
    measure = Measure.for_size(
        size,
        accelerator=target.arch != "cpu",
        target_error=options.target_error or defaults.target_error,
        duration_seconds=options.duration_seconds or entry.duration_seconds or defaults.duration_seconds,
    )
    if defaults.max_heat_seconds is not None:
        measure = replace(measure, max_heat_seconds=min(measure.max_heat_seconds, defaults.max_heat_seconds))
    if seconds := benchmark.brief_seconds or (PAIR_SECONDS if benchmark.paired else None):
        measure = replace(
            measure,
            min_seconds=min(measure.min_seconds, seconds),
            max_seconds=min(measure.max_seconds, max(3 * seconds, BRIEF_LIMIT_SECONDS)),
            max_heat_seconds=measure.max_heat_seconds if benchmark.heats and not benchmark.paired else 0.0,
        )
    variant = (
        *(["compile"] if options.compile and entry.workload.stack == "torch" else []),
        *(["pretrained"] if options.pretrained and size in benchmark.pretrained else []),
    )
    likely = benchmark.likely.get(size, LikelyDefinition()).planned(entry.args_at(size))
    return PlannedBenchmark(
        name=entry.name,
        workload=entry.workload.name,
        description=benchmark.description,
        tags=benchmark.tags,
        layout=benchmark.layout,
        paired=benchmark.paired,
        unit=benchmark.unit,
        host_bound=benchmark.host_bound,
        runs_kernels=entry.workload.stack != "python"
        if benchmark.runs_kernels is None
        else benchmark.runs_kernels,
        **_planned_metrics(entry, size),
        weight=benchmark.weight,
        size=size,
        args=entry.args_at(size),
        changed_args=changed_args(entry, size),
        variant=variant,
        fingerprint=fingerprint(entry, size, variant),
        fingerprint_parts=fingerprint_parts(entry, size),
        image_digest=entry.workload.image_digest,
        ngpu=1,
        measure=benchmark.with_observations(measure),
        limits=launch_limits(options, benchmark, measure, likely.cases),
        likely=likely,
    )


def _planned_metrics(entry: CatalogEntry, size: str) -> dict[str, Any]:
    """Return a benchmark's metrics and its cases, with the limits that its arguments give."""
    cases, args = entry.benchmark.cases, entry.args_at(size) if entry.benchmark.has_size(size) else None
    try:
        return entry.benchmark.planned_metrics | {"cases": cases.planned(args) if cases else None}
    except ValueError as error:
        raise InputError(f"For {entry.name}, {error}") from None


def _require_command(entry: CatalogEntry, size: str) -> None:
    """Raise InputError if a suite or `--set` gave an argument a value that the command can't take."""
    benchmark, words = entry.benchmark, [*entry.workload.command, entry.workload.workdir or ""]
    try:
        if benchmark.has_size(size):
            require_values(words, entry.args_at(size), benchmark.folders, has_data=bool(benchmark.dataset))
    except ValueError as error:
        raise InputError(f"For {entry.name}, {error}") from None


def launch_limits(options: MeasureOptions, benchmark: Benchmark, measure: Measure, cases: int) -> Limits:
    """Return how long a launch may take, if it measures this many cases."""
    total = options.timeout_seconds or benchmark.timeout_seconds
    if benchmark.tool:  # it writes no samples, and C holds back its output, so nothing shows its progress
        total = total or options.startup_timeout_seconds or STARTUP_SECONDS
        return Limits(startup_seconds=total, stall_seconds=total, total_seconds=total)
    if total and (measuring := cases * (measure.duration_seconds or 0)) >= total:
        raise InputError(
            f"A launch would be stopped after {total:g} s, before its {measuring:g} s of measuring.",
            "Raise --timeout, or lower --duration.",
        )
    # A program that reports only at its end is starting up all along, so a stated total covers that phase too.
    startup = options.startup_timeout_seconds or total or STARTUP_SECONDS
    stall = options.stall_timeout_seconds or STALL_SECONDS
    total = (
        total or startup + measure.worst_case_seconds + (cases - 1) * measure.limit_seconds + STALL_SECONDS
    )
    return Limits(startup_seconds=startup, stall_seconds=stall, total_seconds=total)


def _given(*values: T | None, otherwise: T) -> T:
    return next((value for value in values if value is not None), otherwise)
