"""Predict, before a run starts, which clauses of a contract it can't pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from orchestrator.analysis.check import conditions, inventory, performance
from orchestrator.analysis.check.clauses import WORST_FIRST, Clause, clause, fact, unknown
from orchestrator.analysis.check.health import health_terms
from orchestrator.analysis.check.metrics import undeclared_metrics
from orchestrator.analysis.check.requirements import limits_speed
from orchestrator.analysis.check.slow_links import fabric_forecast
from orchestrator.analysis.significance import MIN_TRIALS
from orchestrator.hardware.machine import Machine
from orchestrator.results.reader import Run
from orchestrator.schema.contract import Contract
from orchestrator.schema.environment import traits
from orchestrator.schema.plan import Plan, PlannedBenchmark
from orchestrator.terminal import some


def forecast(
    contract: Contract, plan: Plan, machines: Mapping[str, Machine], baseline: Run | None = None
) -> list[Clause]:
    """Return the clauses that will fail, stay inconclusive or not apply, whatever is measured. Worst first."""
    names = conditions.covered_benchmarks(contract, plan, baseline)
    absent = conditions.absent_benchmarks(contract, plan, names)
    devices = [device for machine in machines.values() for device in machine.devices]
    clauses = [
        *conditions.plan_clauses(contract, plan, names),
        *inventory.device_clauses(contract.devices, machines, baseline),
        *(clause("benchmarks", name, "ok", evidence) for name, evidence in absent.items()),
        *conditions.device_terms_without_devices(contract, plan, names, len(devices)),
        *(clause(t.key, None, "none", why) for t in health_terms(contract) if (why := t.forecast(machines))),
        *_score_clauses(contract, plan),
        *fabric_forecast(contract, plan, len(machines)),
    ]
    for benchmark in plan.benchmarks:
        if benchmark.name in names and benchmark.name not in absent:
            clauses += _benchmark_clauses(contract, plan, benchmark, len(devices), baseline)
    trials = min(plan.repeats, baseline.plan.repeats if baseline else plan.repeats)
    if limits_speed(contract) and trials < MIN_TRIALS:
        whose = "The baseline: " if trials < plan.repeats else ""
        reason = f"No clause about speed can be decided. {whose}{performance.too_few_trials(trials)}"
        clauses.append(clause("repeats", None, f"at least {MIN_TRIALS}", unknown(reason)))
    if contract.images and not traits(plan.runtime).locked:
        clauses.append(clause("images", None, "the pinned images", fact(False, "the host's own Python")))
    unmet = [each for each in clauses if each.outcome != "pass"]
    return sorted(unmet, key=lambda each: WORST_FIRST.index(each.outcome))


def _score_clauses(contract: Contract, plan: Plan) -> Iterator[Clause]:
    if (definition := performance.score_definition(contract, plan)) is None:
        yield performance.undefined_score(str(contract.score), plan)
    elif contract.score_set and not contract.score:
        skipped = [name for name in definition.weights if plan.benchmark(name).skipped is not None]
        yield clause(
            "score_set", None, contract.score_set, fact(not skipped, "no score", f"It skips {some(skipped)}.")
        )


def _benchmark_clauses(
    contract: Contract, plan: Plan, benchmark: PlannedBenchmark, devices: int, baseline: Run | None
) -> Iterator[Clause]:
    name, terms = benchmark.name, contract.terms_of(benchmark.name)
    yield from undeclared_metrics(terms, benchmark)
    for key in ("min_rate", "min_score"):
        if (floor := getattr(terms, key)) and benchmark.primary_metric.better == "lower":
            yield clause(key, name, f"at least {floor:g}", performance.no_floor(benchmark.primary))
    if (least := terms.min_duration_seconds) and least > (most := benchmark.longest_seconds):
        brief = fact(False, f"at most {most:g} s", "Give a longer --duration, which includes the warm-up.")
        yield clause("min_duration_seconds", name, f"at least {least:g} s", brief)
    if terms.max_device_spread_pct and benchmark.layout == "per-device" and devices < 2:
        yield clause(
            "max_device_spread_pct", name, f"at most {terms.max_device_spread_pct:g}%", performance.ONE_DEVICE
        )
    if baseline and terms.device_baseline_pct and (why := conditions.baseline_obstacle(name, plan, baseline)):
        yield performance.undecided_baseline_clause(name, terms, why)
