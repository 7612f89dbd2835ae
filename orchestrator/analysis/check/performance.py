"""Judge the clauses about speed, for the fleet's mean and for each of its nodes and devices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from statistics import fmean

from orchestrator.analysis.check.clauses import (
    Clause,
    Evidence,
    Outcome,
    Part,
    clause,
    fact,
    not_applicable,
    unknown,
    with_parts,
)
from orchestrator.analysis.check.fleet import FleetResult, Rates, judge_against_floor
from orchestrator.analysis.check.rates import BenchmarkRates, score_rates
from orchestrator.analysis.check.spread import shortfalls
from orchestrator.analysis.significance import MIN_TRIALS
from orchestrator.errors import suggestion
from orchestrator.report.table_layout import figure
from orchestrator.results.reader import Run
from orchestrator.results.score import log_interval
from orchestrator.schema.contract import BenchmarkTerms, Contract, same_hash
from orchestrator.schema.metric import Direction, Interval, merit
from orchestrator.schema.plan import Plan, PlannedScore
from orchestrator.schema.summary import BenchmarkSummary
from orchestrator.terminal import some

ONE_DEVICE = not_applicable("There is only one device.")
NOT_PER_DEVICE = not_applicable("It runs as one job over several devices, which have no rates of their own.")


def score_definition(contract: Contract, plan: Plan) -> PlannedScore | None:
    """Return the score that a contract is about, as the plan defines it. None if the plan lacks it."""
    if contract.score:
        return next((score for score in plan.scores if score.name == contract.score), None)
    return PlannedScore(name="score", weights={b.name: b.weight for b in plan.benchmarks if b.weight})


def undefined_score(name: str, plan: Plan) -> Clause:
    """Return the failed clause for a named score that the run's suite does not define."""
    hint = suggestion(name, [score.name for score in plan.scores]) or "Run a suite that does."
    return clause(
        "score", None, name, fact(False, "no such score", f"The run's suite doesn't define it. {hint}")
    )


def score_clauses(
    contract: Contract, run: Run, completed: Run, rates: Mapping[str, BenchmarkRates]
) -> Iterator[Clause]:
    """Yield the clauses `score` and `score_set`, and `min_score` for the nodes that did not fail."""
    score, theirs = (
        each.summary.named_score(contract.score) if contract.score else each.summary
        for each in (run, completed)
    )
    if score is None or (definition := score_definition(contract, run.plan)) is None:
        yield undefined_score(str(contract.score), run.plan)
        return
    lacking = f"It lacks {some(score.missing)}." if score.missing else "No benchmark has a weight."
    if contract.score:
        found = "absent" if score.score is None else figure(score.score)
        yield clause("score", None, contract.score, fact(score.score is not None, found, lacking))
    if contract.score_set is None:
        return
    other = (
        "Its score covers other benchmarks, weights, fingerprints or job sizes. A `score_set` of built-in "
        "benchmarks that was copied from a run of orch 0.1.0 needs a run of that release."
    )
    covers = fact(same_hash(contract.score_set, score.score_set), str(score.score_set), other)
    covers = fact(False, "no score", lacking) if score.score is None else covers
    yield clause("score_set", None, contract.score_set, covers)
    if (least := contract.min_score) is not None:
        evidence = fact(False, "no score of that set")
        if theirs and theirs.score is not None and same_hash(contract.score_set, theirs.score_set):
            evidence = bounded(theirs.score, theirs.score_ci95, run.plan.repeats, least=least)
            if each := score_rates(rates, definition.weights, definition.per):
                evidence = with_fleet(evidence, judge_against_floor(each, least))
        yield clause("min_score", None, f"at least {figure(least)}", evidence)


def benchmark_clauses(
    terms: BenchmarkTerms, benchmark: BenchmarkSummary, rates: BenchmarkRates, benchmarks: int
) -> Iterator[Clause]:
    """Yield the floors and the least duration of an `ok` benchmark. `benchmarks` is the number that are judged."""
    name, trials, unit = benchmark.name, len(benchmark.trials), f" {benchmark.unit}"
    floors = (
        ("min_rate", terms.min_rate, benchmark.perf, benchmark.ci95, rates.copies),
        ("min_score", terms.min_score, benchmark.score, benchmark.score_ci95, rates.nodes),
    )
    for key, least, value, ci95, each in floors:
        if least is not None and benchmark.better == "lower":
            yield clause(key, name, f"at least {figure(least)}", no_floor(benchmark.primary))
        elif least is not None and value is not None:
            mean = bounded(value, ci95, trials, unit, least=least)
            evidence = with_fleet(mean, judge_against_floor(each, least, benchmarks=benchmarks))
            yield clause(key, name, f"at least {figure(least)}{unit}", evidence)
    if terms.min_duration_seconds is not None:
        seconds = benchmark.measured_seconds or 0.0
        evidence = fact(seconds >= terms.min_duration_seconds, f"{figure(seconds)} s")
        required = f"at least {terms.min_duration_seconds:g} s"
        yield clause("min_duration_seconds", name, required, evidence.model_copy(update={"value": seconds}))


def baseline_clauses(
    name: str, terms: BenchmarkTerms, ours: BenchmarkRates, theirs: BenchmarkRates, benchmarks: int
) -> Iterator[Clause]:
    """Yield the clauses that hold each node and device to a share of the baseline's rate."""
    if least := terms.min_baseline_pct:
        evidence = _share_of_baseline(ours.nodes, theirs.nodes, least, benchmarks)
        yield clause("min_baseline_pct", name, f"at least {least:g}%", evidence)
    has_own_devices = len(ours.copies) > len(ours.nodes) or not terms.min_baseline_pct
    if (least := terms.device_baseline_pct) and ours.is_per_device and has_own_devices:
        evidence = _share_of_baseline(ours.copies, theirs.copies, least, benchmarks)
        yield clause("min_device_baseline_pct", name, f"at least {least:g}%", evidence)


def undecided_baseline_clause(name: str, terms: BenchmarkTerms, obstacle: Evidence) -> Clause:
    """Return the clause for a benchmark that can't be set against the baseline's."""
    key = "min_baseline_pct" if terms.min_baseline_pct else "min_device_baseline_pct"
    return clause(key, name, f"at least {getattr(terms, key):g}%", obstacle)


def spread_clause(name: str, most_pct: float, rates: BenchmarkRates) -> Clause:
    """Return the clause that limits how far any copy, on a device, a node or a group, falls below the fastest."""
    evidence = ONE_DEVICE
    if len(rates.copies) > 1:
        found, trials = shortfalls(rates.copies), min(map(len, rates.copies.values()))
        evidence = bounded(found[0].pct, found[0].ci95, trials, "%", most=most_pct)
        parts = (
            Part(
                name=s.device,
                outcome=outcome,
                found=f"{figure(s.pct)}% under the fastest",
                value=s.pct,
                shortfall_pct=s.pct - most_pct,
            )
            for s in found
            if (outcome := _side(s.ci95, trials, most=most_pct)) != "pass" and trials >= MIN_TRIALS
        )
        evidence = with_parts(evidence, parts)
    return clause("max_device_spread_pct", name, f"at most {most_pct:g}%", evidence)


def no_floor(primary: str) -> Evidence:
    """Return the evidence for `min_rate` or `min_score` on a benchmark of which lower is better."""
    return unknown(
        f"It is scored by {primary}, of which lower is better. In its place write "
        f"`metrics: {{{primary}: {{max: ...}}}}`, or `metrics: {{rate: {{min: ...}}}}` for its rate."
    )


def too_few_trials(trials: int) -> str:
    """Return the reason that a clause about speed can't be decided."""
    return f"It needs {MIN_TRIALS} trials, and has {trials}. Run it with --repeat {MIN_TRIALS}."


def _share_of_baseline(ours: Rates, theirs: Rates, least_pct: float, benchmarks: int) -> Evidence:
    quoted = fmean(map(fmean, theirs.values()))
    shares = {name: [100 * rate / quoted for rate in own] for name, own in ours.items()}
    fleet = judge_against_floor(shares, least_pct, benchmarks=benchmarks, baseline=theirs)
    mean = fmean(part.value for part in fleet.parts)
    trials = min(map(len, (*ours.values(), *theirs.values())))
    ci95 = None if fleet.margin is None else log_interval(mean, fleet.margin)
    return with_fleet(bounded(mean, ci95, trials, "%", least=least_pct), fleet, "%")


def with_fleet(mean: Evidence, fleet: FleetResult, unit: str = "", better: Direction = "higher") -> Evidence:
    """Add the worst part to the evidence of the mean, and the parts that don't pass.

    Where lower is better, the fleet was judged on reciprocals, which are turned back here.
    """
    if len(fleet.parts) < 2:
        return mean
    worst = f"{'highest' if better == 'lower' else 'lowest'} {figure(merit(fleet.parts[0].value, better))}"
    shown = mean.model_copy(update={"found": f"{mean.found}; {worst}{unit}"})
    if fleet.margin is None:
        return shown
    unmet = (part for part in fleet.parts if part.outcome != "pass")
    return with_parts(
        shown,
        (
            Part(
                name=p.name,
                outcome=p.outcome,
                found=f"{figure(merit(p.value, better))}{unit}",
                value=merit(p.value, better),
                shortfall_pct=100 * (1 - p.value / fleet.floor),
            )
            for p in unmet
        ),
    )


def _side(ci95: Interval | None, trials: int, *, least: float = -math.inf, most: float = math.inf) -> Outcome:
    """Return a pass if the whole interval is within the limits, and a fail if none of it is."""
    if trials < MIN_TRIALS or ci95 is None:
        return "inconclusive"
    if least <= ci95[0] and ci95[1] <= most:
        return "pass"
    return "fail" if ci95[1] < least or most < ci95[0] else "inconclusive"


def bounded(
    value: float,
    ci95: Interval | None,
    trials: int,
    unit: str = "",
    *,
    least: float = -math.inf,
    most: float = math.inf,
) -> Evidence:
    """Return the evidence for a figure against its limits, which its whole interval must keep to."""
    outcome, reason = _side(ci95, trials, least=least, most=most), None
    if trials < MIN_TRIALS or ci95 is None:
        reason = too_few_trials(trials)
    elif outcome == "inconclusive":
        reason = "The limit lies within the interval. More trials would narrow it."
    found = f"{figure(value)}{unit}" + (f" ({figure(ci95[0])} to {figure(ci95[1])})" if ci95 else "")
    return Evidence(outcome=outcome, found=found, value=value, ci95=ci95, reason=reason)
