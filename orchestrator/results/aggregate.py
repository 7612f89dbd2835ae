"""Compute a run's summary from its plan and results. This opens no file, so an audit can redo it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from orchestrator.errors import InputError
from orchestrator.results import condition, outliers
from orchestrator.results.device_links import link_faults, link_flags, node_links
from orchestrator.results.estimates import failures_of, figures, measurements_of, reporting
from orchestrator.results.evaluate import require_method
from orchestrator.results.fabric import fault_flag, faults_of
from orchestrator.results.layout import LOG
from orchestrator.results.pooling import Pool, ValueReader
from orchestrator.results.ranking import device_standings, node_standings
from orchestrator.results.score import named_score, score
from orchestrator.results.trials import Trial, by_repeat, collect_trials
from orchestrator.results.warnings import launch_warnings, smaller_job_warnings, trial_warnings
from orchestrator.schema.facts import MAX_ITEMS, Facts
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.metric import Cases, MetricEstimate, merit
from orchestrator.schema.plan import SCORING, Plan, PlannedBenchmark, Provenance
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.summary import (
    DEBUG_NOTICE,
    TUNED_NOTICE,
    BenchmarkSummary,
    Scaling,
    Summary,
    Verdict,
)

MAX_LOGS = 64
_AS_PLANNED = (
    "name",
    "workload",
    "layout",
    "primary",
    "weight",
    "size",
    "fingerprint",
    "ngpu",
    "changed_args",
    "variant",
)
"""The fields that a benchmark's summary copies from its plan."""


def summarize(plan: Plan, env: Provenance, results: Iterable[LaunchResult], read: ValueReader) -> Summary:
    """Return a run's summary, given the results of every attempt. Results of another run are ignored.

    `read` gives a launch's raw values, and is called only to pool a percentile over several launches.
    """
    require_method(plan.method)
    if not 1 <= plan.scoring <= SCORING:
        raise InputError(f"The run has scoring rules {plan.scoring}, which this orch lacks.", "Upgrade orch.")
    own = [result for result in results if result.run_id == plan.run_id]
    trials, wall_seconds = collect_trials(plan, own), _wall_seconds(plan, own)
    by_name = {
        planned.name: _benchmark(
            Pool(planned, read), trials[planned.name], plan, env, wall_seconds.get(planned.name, 0.0)
        )
        for planned in plan.benchmarks
    }
    benchmarks = tuple(
        by_name[planned.name].model_copy(update={"scaling": _scaling(planned, by_name)})
        for planned in {planned.name: planned for planned in plan.benchmarks}.values()
    )
    tuned = any(benchmark.tuned for benchmark in benchmarks)
    debug = plan.size == "debug" or any(benchmark.size == "debug" for benchmark in benchmarks)
    return Summary(
        **dict(score(benchmarks, scoring=plan.scoring)),
        scoring=plan.scoring,
        scores=tuple(named_score(definition, benchmarks) for definition in plan.scores),
        run_id=plan.run_id,
        method=plan.method,
        verdict="FAIL" if env.absent_nodes else _verdict(benchmarks),
        failure_rate=sum(b.fail for b in benchmarks) / max(1, sum(b.n for b in benchmarks)),
        suite=plan.suite,
        size=plan.size,
        seed=plan.seed,
        repeats=plan.repeats,
        tuned=tuned,
        notices=(
            *(f"Node {name} was not tested. {why}" for name, why in env.absent_nodes.items()),
            *(notice for notice, due in [(DEBUG_NOTICE, debug), (TUNED_NOTICE, tuned)] if due),
        ),
        hardware=tuple(condition.flags(condition.machines_under_load(env, own))),
        benchmarks=benchmarks,
        nodes=node_standings(benchmarks),
        devices=device_standings(benchmarks),
    )


def _verdict(benchmarks: Sequence[BenchmarkSummary]) -> Verdict:
    statuses = {benchmark.status for benchmark in benchmarks}
    if statuses & FAILURES:
        return "FAIL"
    return "INCOMPLETE" if "interrupted" in statuses else "PASS" if "ok" in statuses else "SKIPPED"


def _wall_seconds(plan: Plan, results: Sequence[LaunchResult]) -> dict[str, float]:
    """Return each benchmark's wall time. An attempt takes as long as its longest launch."""
    longest: dict[str, dict[tuple[int, int, int], float]] = {}
    turns = {trial.key: trial.turn[2] for trial in plan.trials}
    for result in results:
        attempts = longest.setdefault(result.benchmark, {})
        key = result.repeat, turns.get(result.trial_key, result.group), result.attempt
        attempts[key] = max(attempts.get(key, 0.0), result.wall_seconds)
    return {name: math.fsum(attempts.values()) for name, attempts in longest.items()}


def _benchmark(
    pool: Pool, trials: Sequence[Trial], plan: Plan, env: Provenance, wall_seconds: float
) -> BenchmarkSummary:
    planned, better = pool.planned, pool.primary.better or "higher"
    batch_size, environment = planned.args.get("batch_size"), env.environments.get(planned.workload)
    identity: dict[str, Any] = {key: getattr(planned, key) for key in _AS_PLANNED} | {
        "unit": pool.primary.unit,
        "better": better,
        "batch_size": batch_size if type(batch_size) is int else None,
        "nodes_per_job": plan.nodes_per_job(planned.name) if planned.layout == "multi-node" else None,
        "tuned": bool(environment and environment.tuned),
    }
    if planned.skipped is not None:
        return BenchmarkSummary(**identity, status="skipped", reason=planned.skipped)
    results = [result for trial in trials for result in trial.results]
    where = partial(outliers.place, several_nodes=len(env.nodes) > 1)
    repeats = by_repeat(trials)
    own, failures = figures(repeats, where, pool), failures_of(results)
    nodes = outliers.node_figures(trials, pool) if planned.layout != "multi-node" else ()
    groups = outliers.group_figures(trials, pool) if planned.layout == "multi-node" else ()
    devices = outliers.device_figures(trials, pool) if planned.layout == "per-device" else ()
    faults = faults_of(groups, [node.name for node in env.nodes], better) if planned.paired else ()
    if planned.paired:  # a slow pair may hold a healthy node, so the fabric faults name the culprits instead
        groups = tuple(group.model_copy(update={"outlier": False, "cause": None}) for group in groups)
    slow_links = link_faults(node_links(planned, results))
    warnings = (
        *map(fault_flag, faults),
        *link_flags(slow_links, several_nodes=len(env.nodes) > 1),
        *outliers.outlier_flags(nodes, groups, devices, plan.target.arch, better),
        *launch_warnings(results, where),
        *smaller_job_warnings(trials, pool.primary.unit),
        *trial_warnings(trials, own, planned.measure.target_error),
    )
    logs = dict.fromkeys(f"{result.path}/{LOG}" for result in [*failures, *results])
    return BenchmarkSummary(
        **identity,
        **dict(own),
        **(_details(results) | _metrics(pool, repeats) if own.status == "ok" else {}),
        flags=tuple(dict.fromkeys(warning.kind for warning in warnings)),
        warnings=warnings,
        failed_check=failures[0].failed_check if failures else None,
        wall_seconds=wall_seconds,
        nodes=nodes,
        groups=groups,
        fabric_faults=faults,
        link_faults=slow_links,
        devices=devices,
        logs=tuple(logs)[:MAX_LOGS],
    )


def _details(results: Sequence[LaunchResult]) -> dict[str, Any]:
    """Return the further figures, such as memory and power, of a benchmark that is `ok`."""
    measured = measurements_of(results)
    reporters = [result for result in results if result.measurement]
    facts, readings = [result.facts for result in reporters], [result.telemetry for result in reporters]
    # The allocator's peak is exact. Telemetry is a poll that can miss it, and counts what a framework reserves.
    memory = [result.facts.peak_memory_mib or result.telemetry.peak_memory_mib for result in results]
    steps = sum(m.steps for m in measured if m.samples)  # a tool has no samples, and no steps
    return {
        "precision": facts[0].precision,
        "tuning": _tuning(facts),
        "parameters": facts[0].parameters,
        "transport": facts[0].transport,
        "peak_memory_mib": max(filter(None, memory), default=None),
        "cold_perf": _mean(m.cold_rate for m in measured),
        "startup_seconds": _mean(fact.startup_seconds for fact in facts),
        "compile_seconds": _mean(fact.compile_seconds for fact in facts),
        "measured_seconds": min(m.seconds for m in measured),
        "steps": steps or None,
        "step_seconds": math.fsum(m.seconds for m in measured) / steps if steps else None,
        "final_loss": _mean(m.final_loss for m in measured),
        "share_of_peak": _mean(reading.share_of_peak for reading in readings),
        "mfu": _mean(reading.mfu for reading in readings),
        "power_watts": _mean(reading.mean_power_watts for reading in readings),
        "joules_per_unit": _mean(reading.joules_per_unit for reading in readings),
    }


def _tuning(facts: Sequence[Facts]) -> dict[str, str]:
    seen: dict[str, set[str]] = {}
    for each in facts:
        for name, value in each.tuning.items():
            seen.setdefault(name, set()).add(value if isinstance(value, str) else "on" if value else "off")
    return {name: " or ".join(sorted(seen[name])) for name in sorted(seen)[:MAX_ITEMS]}


def _metrics(pool: Pool, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return the metrics and cases of a benchmark that is `ok`."""
    measured = measurements_of(result for trial in trials for result in trial.results)
    estimates = {
        name: MetricEstimate(**dict(metric), **dict(pool.estimate(metric, reporting(trials))))
        for name, metric in pool.planned.all_metrics.items()
        if name in measured[0].estimates
    }
    values = {name: _mean(m.metrics.get(name) for m in measured) for name in measured[0].metrics}
    values |= {m.name: estimates[m.name].value for m in pool.planned.metrics if m.name in estimates}
    return {
        "metrics": {name: value for name, value in values.items() if value is not None},
        "estimates": estimates,
        "cases": pool.planned.cases or (Cases() if measured[0].cases else None),
    }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _scaling(planned: PlannedBenchmark, others: dict[str, BenchmarkSummary]) -> Scaling | None:
    benchmark = others[planned.name]
    baseline = others.get(planned.scales_from or "")
    if not (benchmark.nodes_per_job and benchmark.perf and baseline and baseline.perf):
        return None
    if (baseline.primary, baseline.unit) != (benchmark.primary, benchmark.unit):
        return None
    # Perfect scaling leaves a bus bandwidth or a latency unchanged.
    ideal = benchmark.ngpu / baseline.ngpu if planned.primary_metric.across_devices == "sum" else 1
    efficiency = merit(benchmark.perf / (baseline.perf * ideal), benchmark.better)
    return Scaling(baseline=baseline.name, nodes=benchmark.nodes_per_job, efficiency=efficiency)
