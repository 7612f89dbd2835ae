"""Convert a run of orch or of milabench to the one form that a comparison reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from orchestrator.analysis.compare.differences import describe, packages
from orchestrator.analysis.significance import TrialFigures
from orchestrator.analysis.verify.verify import AuditedRun
from orchestrator.results.fingerprints import changed_parts
from orchestrator.results.milabench.reader import MilabenchRun
from orchestrator.results.reader import Run
from orchestrator.results.telemetry import derive
from orchestrator.schema.contract import Basis
from orchestrator.schema.flags import FlagKind
from orchestrator.schema.metric import Cases, Direction, MetricEstimate, merit
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.summary import BenchmarkSummary, NamedScore

Source = Literal["orch", "milabench"]
MAX_ARGUMENTS_NAMED = 3
TIME_AS_A_RATE = (
    "its rate is a time, so the slowest would come first. Declare it under `metrics`, and run it again"
)
UNCHECKED_NOTICE = "Made with --no-checks: nothing shows that the work was done right."


@dataclass(frozen=True, kw_only=True)
class ComparedBenchmark:
    """One benchmark of one bid."""

    unit: str
    rate_unit: str
    better: Direction = "higher"
    weight: float
    status: str
    reason: str | None = None
    fingerprint: str
    fingerprint_parts: Mapping[str, str] = field(default_factory=dict)
    size: str | None = None
    args: Mapping[str, Any] = field(default_factory=dict)
    variant: tuple[str, ...] = ()
    nodes_per_job: int | None = None
    altered: bool = False
    """Whether it departs from the catalog's definition."""
    score: TrialFigures | None = None
    """For each node, and as its reciprocal if lower is better. None unless it is `ok`."""
    devices: float = 1
    """Those of one node that share the score."""
    per_joule: TrialFigures | None = None
    is_time_as_a_rate: bool = False
    meaning: Mapping[str, object] = field(default_factory=dict)
    estimates: Mapping[str, MetricEstimate] = field(default_factory=dict)
    cases: Cases | None = None
    case_names: frozenset[str] = frozenset()
    host_bound: str | None = None
    """The evidence that its device waited for the host."""
    host_bound_by_nature: str | None = None


@dataclass(frozen=True, kw_only=True)
class ComparedRun:
    """One run in a comparison, which is also called a bid."""

    name: str
    run_id: str
    source: Source
    benchmarks: Mapping[str, ComparedBenchmark]
    facts: Mapping[str, str]
    """Its hardware, software and settings, by label."""
    packages: Mapping[str, str] = field(default_factory=dict)
    tuned: bool = False
    notices: tuple[str, ...] = ()
    price: float | None = None
    """Of one node."""
    named_scores: tuple[NamedScore, ...] = ()
    audited: AuditedRun | None = None
    """None for a run of milabench, which has nothing to audit."""

    def figures(self, benchmark: str, basis: Basis) -> TrialFigures | None:
        """Return a benchmark's figure on a basis, with its trials. None if the run lacks it."""
        result = self.benchmarks.get(benchmark)
        if result is None or result.score is None:
            return None
        if basis == "joule":
            return result.per_joule
        divisor = {"node": 1.0, "device": result.devices, "price": self.price}[basis]
        return result.score.per(divisor) if divisor else None


def bid_of_run(name: str, audited: AuditedRun) -> ComparedRun:
    """Return a run of orch, with the figures that its samples give under today's scoring rules."""
    run, results = audited.run.rescored(), defaultdict(list)
    for result in run.counted:
        results[result.benchmark].append(result)
    return ComparedRun(
        name=name,
        run_id=run.plan.run_id,
        source="orch",
        benchmarks={b.name: _compared_benchmark(run, b, results[b.name]) for b in run.summary.benchmarks},
        facts=describe(run),
        packages=packages(run),
        tuned=run.summary.tuned,
        notices=(
            *run.summary.notices,
            *([] if run.plan.request.checks else [UNCHECKED_NOTICE]),
            *_outliers_in_percentiles(run),
        ),
        named_scores=run.summary.scores,
        audited=audited,
    )


def _outliers_in_percentiles(run: Run) -> Iterator[str]:
    """Yield the outliers that a score need not show. A slow device lowers a sum, but may not move a percentile."""
    pooled = {planned.name for planned in run.plan.benchmarks if planned.primary_metric.quantile}
    for benchmark in run.summary.benchmarks:
        slow = [flag.evidence for flag in benchmark.warnings if flag.kind == FlagKind.OUTLIER.word]
        if slow and benchmark.name in pooled:
            yield f"In {benchmark.name}, {slow[0].rstrip('.')}. A percentile of all devices together may hide that."


def bid_of_milabench(name: str, run: MilabenchRun) -> ComparedRun:
    """Return a run of milabench, whose figures have no trials behind them."""
    benchmarks = {
        row.name: ComparedBenchmark(
            unit=row.unit or "items/s",
            rate_unit=row.unit or "items/s",
            weight=row.weight * row.enabled,
            status=row.status,
            reason=row.reason,
            fingerprint="milabench",
            args={"argv": row.arguments_sha256},
            nodes_per_job=row.nodes if row.nodes > 1 else None,
            score=TrialFigures(row.score / row.nodes) if row.status == "ok" and row.score else None,
            devices=row.devices / row.nodes,
        )
        for row in run.benchmarks
    }
    warnings = [
        f"{row.name}: {flag}" for row in run.benchmarks if row.status == "ok" for flag in row.warnings
    ]
    notices = (run.label, *warnings, *run.dropped_files)
    return ComparedRun(
        name=name,
        run_id=run.name,
        source="milabench",
        benchmarks=benchmarks,
        facts=run.machine,
        notices=notices,
    )


def mismatch(ours: ComparedBenchmark, theirs: ComparedBenchmark) -> str | None:
    """Return what keeps two results from being compared, or None if they compare."""
    if not (ours.score and theirs.score):
        return definition_mismatch(ours, theirs)
    if ours.nodes_per_job != theirs.nodes_per_job:
        return f"jobs of {ours.nodes_per_job or 1} nodes, against {theirs.nodes_per_job or 1}"
    return definition_mismatch(ours, theirs) or case_mismatch(ours.case_names, theirs.case_names)


def case_mismatch(ours: frozenset[str], theirs: frozenset[str]) -> str | None:
    """Return how the cases that two results measured differ, or None if they are the same."""
    if lacking := sorted(theirs - ours):
        return f"no case {lacking[0]}"
    return f"the further case {min(ours - theirs)}" if ours - theirs else None


def definition_mismatch(
    ours: ComparedBenchmark | PlannedBenchmark, theirs: ComparedBenchmark | PlannedBenchmark
) -> str | None:
    """Return how one benchmark's definition differs from another's, or None if they agree."""
    meanings = [
        f"{key} {ours.meaning.get(key) or 'unset'}, against {theirs.meaning.get(key) or 'unset'}"
        for key in ours.meaning  # a further metric that only one of them has is simply not compared
        if ours.meaning[key] != theirs.meaning.get(key, ours.meaning[key])
    ]
    if ours.fingerprint == theirs.fingerprint:
        return next(iter(meanings), None)
    if ours.size is None or theirs.size is None:
        return "milabench's code and statistics on one side, and orch's on the other"
    if ours.size != theirs.size:
        return f"the size {ours.size}, against {theirs.size}"
    changes = [
        f"{key} {ours.args.get(key, 'unset')}, against {theirs.args.get(key, 'unset')}"
        for key in sorted({*ours.args, *theirs.args})
        if ours.args.get(key) != theirs.args.get(key)
    ][:MAX_ARGUMENTS_NAMED]
    if ours.variant != theirs.variant:
        variants = ("+".join(result.variant) or "none" for result in (ours, theirs))
        changes.append(f"the variant {', against '.join(variants)}")
    changes = changes or meanings[:1]
    if parts := changed_parts(ours.fingerprint_parts, theirs.fingerprint_parts):
        changes.append(f"another fingerprint ({parts})")
    return "; ".join(changes) or "other code, libraries or data (another fingerprint)"


def _compared_benchmark(
    run: Run, benchmark: BenchmarkSummary, results: Sequence[LaunchResult]
) -> ComparedBenchmark:
    nodes = max(len({(result.trial_key, result.node) for result in results}), 1)
    devices = sum(len(result.devices) for result in results)
    planned = run.plan.benchmark(benchmark.name)
    score = None
    if benchmark.score is not None:
        error = benchmark.score_ci95[1] / benchmark.score - 1 if benchmark.score_ci95 else None
        trials = tuple(merit(t.score, benchmark.better) for t in benchmark.trials if t.score)
        score = TrialFigures(
            merit(benchmark.score, benchmark.better), trials, error, benchmark.unsettled_pct / 100
        )
    # A latency, or a collective's bus bandwidth, is already that of each device, however many take part.
    is_shared = planned.primary_metric.across_devices == "sum"
    # Without a primary case, the energy is that of a mix of cases, which differs from run to run.
    has_one_rate = all(r.rate for r in results if r.reports) and (
        not benchmark.cases or benchmark.cases.primary or benchmark.cases.limits
    )
    return ComparedBenchmark(
        unit=benchmark.unit,
        rate_unit=planned.unit,
        better=benchmark.better,
        weight=benchmark.weight,
        status=benchmark.status,
        reason=benchmark.reason,
        fingerprint=benchmark.fingerprint,
        size=benchmark.size,
        fingerprint_parts=planned.fingerprint_parts,
        args=planned.args,
        nodes_per_job=benchmark.nodes_per_job,
        variant=benchmark.variant,
        altered=bool(benchmark.changed_args or benchmark.variant),
        score=score,
        devices=devices / nodes if is_shared else 1,
        per_joule=_per_joule(run, results) if score and has_one_rate else None,
        is_time_as_a_rate=planned.scores_a_time_as_a_rate,
        meaning=planned.meaning,
        estimates=benchmark.estimates,
        cases=benchmark.cases,
        case_names=benchmark.case_names,
        host_bound=next((f.evidence for f in benchmark.warnings if f.kind == FlagKind.HOST_BOUND.word), None),
        host_bound_by_nature=planned.host_bound or None,
    )


def _per_joule(run: Run, results: Sequence[LaunchResult]) -> TrialFigures | None:
    """Return each trial's work over its energy: the rates of its launches over the power of all their devices."""
    rates: dict[int, float] = defaultdict(float)
    watts: dict[int, float] = defaultdict(float)
    windows = {
        result.trial_key: result.measurement.window_unix_seconds for result in results if result.measurement
    }
    for result in results:
        readings = result.telemetry
        if not result.reports:  # another node of the job holds the samples, and so the window
            readings = derive(
                run.telemetry(result), result.devices, windows[result.trial_key], None, False, {}, {}
            )
        if not readings.mean_power_watts or readings.mean_power_watts < 0:
            return None
        rates[result.repeat] += result.rate or 0.0
        watts[result.repeat] += readings.mean_power_watts
    trials = tuple(rates[repeat] / watts[repeat] for repeat in rates)
    return TrialFigures(fmean(trials), trials)
