"""Judge a contract's limits on a benchmark's metrics, for the fleet as a whole and for each copy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from orchestrator.analysis.check.clauses import Clause, Evidence, Part, clause, fact, unknown, with_parts
from orchestrator.analysis.check.fleet import judge_against_floor
from orchestrator.analysis.check.performance import bounded, with_fleet
from orchestrator.analysis.check.rates import BenchmarkRates
from orchestrator.analysis.significance import MIN_TRIALS
from orchestrator.errors import suggestion
from orchestrator.harness.t_distribution import mean_interval
from orchestrator.report.table_layout import figure
from orchestrator.schema.contract import BenchmarkTerms
from orchestrator.schema.metric import Direction, Estimate, Interval, Metric, merit
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.summary import BenchmarkSummary
from orchestrator.terminal import some


class _Limit(NamedTuple):
    metric: Metric
    case: str | None
    better: Direction
    """The side of the limit that passes."""
    value: float
    meant: Metric
    """The metric with the statistic and the source that the contract names, if it does."""

    @property
    def unit(self) -> str:
        return f" {self.metric.unit}".rstrip()

    def clause(self, benchmark: str, evidence: Evidence) -> Clause:
        key, words = ("max", "at most") if self.better == "lower" else ("min", "at least")
        at = "" if self.case is None else f"@{self.case}"
        statistic = f" ({_definition(self.meant)})" if self.meant.quantile or self.meant.of else ""
        required = f"{words} {self.value:.15g}{self.unit}{statistic}"
        return clause(f"metrics.{self.metric.name}{at}.{key}", benchmark, required, evidence)

    def judge(self, value: float, ci95: Interval | None, trials: int) -> Evidence:
        if self.better == "lower":
            return bounded(value, ci95, trials, self.unit, most=self.value)
        return bounded(value, ci95, trials, self.unit, least=self.value)


def undeclared_metrics(terms: BenchmarkTerms, planned: PlannedBenchmark) -> Iterator[Clause]:
    """Yield a failed clause for each limit on a metric that the benchmark doesn't declare, or declares otherwise."""
    for limit in _limits(terms, planned):
        if limit.metric.name not in planned.all_metrics:
            hint = suggestion(limit.metric.name, planned.all_metrics, "Add it under `metrics` there.")
            reason = f"The benchmark's workload.yaml doesn't declare it. {hint}"
            yield limit.clause(planned.name, fact(False, "no such metric", reason))
        elif limit.meant != limit.metric:
            reason = "The benchmark's workload.yaml defines it otherwise than the contract."
            yield limit.clause(planned.name, fact(False, _definition(limit.metric), reason))


def metric_clauses(
    terms: BenchmarkTerms,
    planned: PlannedBenchmark,
    benchmark: BenchmarkSummary,
    rates: BenchmarkRates,
    benchmarks: int,
) -> Iterator[Clause]:
    """Yield the limits on the metrics of a benchmark that is `ok`. A limit that names no case holds in each."""
    yield from undeclared_metrics(terms, planned)
    for limit in _limits(terms, planned):
        if limit.metric.name not in planned.all_metrics or limit.meant != limit.metric:
            continue
        whole = _whole(benchmark, limit.metric.name)
        if limit.case is not None and limit.case not in whole.cases:
            reason = f"Its cases are {some(list(whole.cases))}." if whole.cases else "It has no cases."
            yield limit.clause(planned.name, fact(False, "no such case", reason))
            continue
        # A search measures overloaded cases on purpose, so there it holds in the case that was scored.
        cases = () if planned.seeks_best_case and limit.case is None else whole.cases
        each = [limit._replace(case=case) for case in cases if limit.case in (None, case)] or [limit]
        for one in each:
            evidence = _evidence(one, _in_case(whole, one.case), rates.launches, benchmarks * len(each))
            yield one.clause(planned.name, evidence)


def _limits(terms: BenchmarkTerms, planned: PlannedBenchmark) -> Iterator[_Limit]:
    for name, bounds in terms.metrics.items():
        metric = planned.all_metrics.get(name, Metric(name=name))
        for bound in bounds:
            source = metric.of if bound.of in (None, metric.source) else bound.of
            meant = metric.model_copy(update={"statistic": bound.statistic or metric.statistic, "of": source})
            if bound.min is not None:
                yield _Limit(metric, bound.case, "higher", bound.min, meant)
            if bound.max is not None:
                yield _Limit(metric, bound.case, "lower", bound.max, meant)


def _definition(metric: Metric) -> str:
    return f"{metric.statistic} of {metric.of}" if metric.of else metric.statistic


def _whole(benchmark: BenchmarkSummary, name: str) -> Estimate:
    """Return a metric's estimate. A rate that is all that is scored has none but `perf`."""
    if name in benchmark.estimates:
        return benchmark.estimates[name]
    if name != benchmark.primary:
        return Estimate(reason="it was not reported")
    trials = tuple(trial.perf for trial in benchmark.trials if trial.perf)
    return Estimate(value=benchmark.perf, ci95=benchmark.ci95, trials=trials)


def _in_case(found: Estimate, case: str | None) -> Estimate:
    return found if case is None else found.cases.get(case, Estimate(reason="it lacks the case"))


def _of_launch(result: LaunchResult, limit: _Limit) -> Estimate:
    estimates = result.measurement.estimates if result.measurement else {}
    return _in_case(estimates.get(limit.metric.name, Estimate(value=result.rate)), limit.case)


def _evidence(
    limit: _Limit, whole: Estimate, launches: Mapping[str, Sequence[LaunchResult]], clauses: int
) -> Evidence:
    if whole.value is None:
        return unknown(f"It is withheld: {whole.reason}.")
    found = {name: [_of_launch(result, limit) for result in own] for name, own in launches.items()}
    overall = limit.judge(whole.value, whole.ci95, min(map(len, found.values())))
    # The slowest copy has the fewest observations, so it must not pass on the strength of the others'.
    lacking = ((name, each.reason) for name, own in found.items() for each in own if each.value is None)
    if overall.outcome != "fail" and (first := next(lacking, None)):
        reason = f"It is withheld for a launch on {first[0]}: {first[1]}. Measure for longer with --duration."
        return overall.model_copy(update={"outcome": "inconclusive", "reason": reason})
    values = {name: [each.value for each in own if each.value is not None] for name, own in found.items()}
    if len(values) < 2 or min(map(len, values.values())) < max(MIN_TRIALS, *map(len, found.values())):
        return overall
    if min(limit.value, *map(min, values.values())) <= 0:  # such as a count of errors, which has no logarithm
        return with_parts(overall, (_alone(name, own, limit) for name, own in values.items()))
    merits = {name: [merit(value, limit.better) for value in own] for name, own in values.items()}
    fleet = judge_against_floor(merits, merit(limit.value, limit.better), benchmarks=clauses)
    return with_fleet(overall, fleet, limit.unit, limit.better)


def _alone(name: str, values: Sequence[float], limit: _Limit) -> Part:
    mean = fmean(values)
    outcome = limit.judge(mean, mean_interval(values), len(values)).outcome
    return Part(name=name, outcome=outcome, found=f"{figure(mean)}{limit.unit}", value=mean)
