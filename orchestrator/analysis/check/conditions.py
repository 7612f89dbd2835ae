"""Judge the clauses about the machine and about how the run is made. Most can be judged before it starts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.analysis.check.clauses import Clause, Evidence, Part, clause, fact, not_applicable, unknown
from orchestrator.analysis.check.heating import heating_clauses, is_heated_less
from orchestrator.analysis.check.performance import NOT_PER_DEVICE, score_definition
from orchestrator.analysis.check.requirements import limits_speed, named_benchmarks
from orchestrator.analysis.compare.inputs import TIME_AS_A_RATE, case_mismatch, definition_mismatch
from orchestrator.catalog.releases import advice_on_pinned
from orchestrator.errors import suggestion
from orchestrator.results.reader import Run
from orchestrator.schema.contract import BenchmarkTerms, Contract, same_hash
from orchestrator.schema.environment import traits
from orchestrator.schema.metric import RATE
from orchestrator.schema.plan import Plan, PlannedBenchmark
from orchestrator.schema.requirements import assured_seconds
from orchestrator.schema.summary import BenchmarkSummary
from orchestrator.terminal import some


def covered_benchmarks(contract: Contract, plan: Plan, baseline: Run | None) -> list[str]:
    """Return the benchmarks that must have a result, and that the contract's shared terms apply to."""
    names = named_benchmarks(contract, baseline)
    if contract.score:
        plans = (plan, baseline.plan) if baseline else (plan,)  # or a delivery could redefine the score
        definitions = filter(None, (score_definition(contract, each) for each in plans))
        return list(dict.fromkeys([*names, *(name for each in definitions for name in each.weights)]))
    return names or [benchmark.name for benchmark in plan.benchmarks if benchmark.skipped is None]


def plan_clauses(contract: Contract, plan: Plan, names: Sequence[str]) -> Iterator[Clause]:
    """Yield the clauses about the run's settings. `names` are the benchmarks that are covered."""
    unchecked = "Results made with --no-checks satisfy no contract."
    yield clause(
        "checks", None, "on", fact(plan.request.checks, "on" if plan.request.checks else "off", unchecked)
    )
    if contract.size is not None:
        yield clause("size", None, contract.size, fact(plan.size == contract.size, plan.size))
    if contract.seed is not None:
        yield clause("seed", None, str(contract.seed), fact(plan.seed == contract.seed, str(plan.seed)))
    if contract.repeats is not None:
        enough = fact(plan.repeats >= contract.repeats, str(plan.repeats))
        yield clause("repeats", None, f"at least {contract.repeats}", enough)
    running = [b for b in plan.benchmarks if b.name in names and b.skipped is None]
    yield from heating_clauses(contract, plan, running)
    if contract.nodes_per_job is not None:
        sizes = sorted({size for b in running if not b.paired and (size := plan.nodes_per_job(b.name))})
        found = fact(sizes == [contract.nodes_per_job], " and ".join(map(str, sizes)))
        none = not_applicable("The contract covers no multi-node benchmark of this run.")
        yield clause("nodes_per_job", None, str(contract.nodes_per_job), found if sizes else none)
    for benchmark in running:
        if wanted := contract.terms_of(benchmark.name).fingerprint:
            is_same = same_hash(wanted, benchmark.fingerprint)
            advice = None if is_same else advice_on_pinned(benchmark.name, wanted)
            same = fact(is_same, benchmark.fingerprint[:16], advice)
            yield clause("fingerprint", benchmark.name, wanted[:16], same)


def absence_clauses(absent: Mapping[str, str]) -> Iterator[Clause]:
    """Yield a failing clause if the run goes on without some of its nodes, whatever the contract asks."""
    if absent:
        parts = (Part(name=name, outcome="fail", found=why) for name, why in absent.items())
        reason = f"The run leaves out {some(list(absent), 4)}."
        yield clause("nodes", None, "all tested", fact(False, f"{len(absent)} not tested", reason, parts))


def absent_benchmarks(contract: Contract, plan: Plan, names: Sequence[str]) -> dict[str, Evidence]:
    """Return the covered benchmarks that the plan lacks, skips or has changed, each with the evidence."""
    planned = {benchmark.name: benchmark for benchmark in plan.benchmarks}
    absent = {}
    for name in names:
        if (benchmark := planned.get(name)) is None:
            hint = suggestion(name, planned.keys() - set(names), "Add it to the run.")
            absent[name] = fact(False, "missing", f"It is not in the run. {hint}")
        elif benchmark.skipped is not None:
            absent[name] = fact(False, "skipped", benchmark.skipped)
        elif benchmark.scores_a_time_as_a_rate and limits_speed(contract):
            absent[name] = fact(
                False, f"a rate in {benchmark.unit}", f"It can't be judged: {TIME_AS_A_RATE}."
            )
        elif change := _change(contract, plan, benchmark):
            absent[name] = fact(False, "changed", f"It has {change}. To allow that, give its `fingerprint`.")
    return absent


def baseline_obstacle(name: str, plan: Plan, baseline: Run) -> Evidence | None:
    """Return why a planned benchmark can't be set against the baseline's, if it can't."""
    if (quoted := baseline.summary.benchmark(name)) is None or quoted.status != "ok":
        return unknown("The baseline has no result for it.")
    if difference := definition_mismatch(plan.benchmark(name), baseline.plan.benchmark(name)):
        return fact(False, "unlike the baseline", f"It has {difference}.")
    brief, full = (assured_seconds(each.benchmark(name).measure) for each in (plan, baseline.plan))
    if brief < full:
        return unknown(
            "It was measured for less time than the baseline, which can hide a device that slows as it heats. "
            "`orch run --contract` measures as the baseline did."
        )
    if is_heated_less(name, plan, baseline.plan):
        return unknown(
            "Its devices were heated less than the baseline's, and a cool device is faster. "
            "`orch run --contract` of this release heats as the baseline did."
        )
    if (ours := plan.nodes_per_job(name)) != (theirs := baseline.plan.nodes_per_job(name)):
        return unknown(
            f"Its jobs have {ours} nodes and the baseline's {theirs}, so they don't compare. "
            f"`orch run --contract` runs it in groups of {theirs}, and so does `--nodes-per-job {theirs}`."
        )
    return None


def other_cases(benchmark: BenchmarkSummary, baseline: Run) -> Evidence | None:
    """Return a failure if a benchmark measured other cases than the baseline's did."""
    quoted = baseline.summary.benchmark(benchmark.name)
    difference = quoted and case_mismatch(benchmark.case_names, quoted.case_names)
    return fact(False, "unlike the baseline", f"It has {difference}.") if difference else None


def device_terms_without_devices(
    contract: Contract, plan: Plan, names: Sequence[str], devices: int
) -> Iterator[Clause]:
    """Yield the terms for single devices that no covered benchmark can be held to."""
    covered = [benchmark for benchmark in plan.benchmarks if benchmark.name in names]
    is_buyers_choice = bool(contract.benchmarks or contract.score or contract.needs_baseline)
    first = [trial for trial in plan.trials if trial.repeat == 1]
    copies = Counter(
        b.name
        for b in covered
        for trial in first
        if trial.benchmark == b.name
        for _ in trial.launches[: 1 if b.layout == "multi-node" else None]
    )
    per_device = {benchmark.name for benchmark in covered if benchmark.layout == "per-device"}
    for key, words, held in (
        ("max_device_spread_pct", "at most", per_device | {b.name for b in covered if copies[b.name] > 1}),
        ("min_device_baseline_pct", "at least", per_device),
    ):
        for benchmark in covered:
            own = getattr(contract.benchmarks.get(benchmark.name), key, None)
            if own and benchmark.name not in held:
                yield clause(key, benchmark.name, f"{words} {own:g}%", NOT_PER_DEVICE)
        if (limit := getattr(contract, key)) and not held:
            # Where the vendor picks the benchmarks, picking none that shows a slow device must not pass.
            kind = not_applicable if is_buyers_choice or devices < 2 else unknown
            yield clause(key, None, f"{words} {limit:g}%", kind("No benchmark runs a copy on each device."))


def notices(contract: Contract, plan: Plan, names: Sequence[str], nodes: int) -> Iterator[str]:
    """Yield a notice for each thing that a pass does not prove, though a reader might assume it."""
    covered = [benchmark for benchmark in plan.benchmarks if benchmark.name in names]
    tests_links = contract.no_slow_links and nodes > 2
    if nodes > 1 and not tests_links and all(benchmark.layout != "multi-node" for benchmark in covered):
        yield f"The contract covers no multi-node benchmark, so the network between the {nodes} nodes is not judged."
    is_shared = any(benchmark.layout == "all-devices" and benchmark.ngpu > 1 for benchmark in plan.benchmarks)
    if (
        contract.no_slow_links
        and is_shared
        and not any(b.tests_device_pairs and not b.skipped for b in plan.benchmarks)
    ):
        yield "The links within a node are not judged one by one. Add device-to-device to the contract's benchmarks."
    if contract.score and not (contract.score_set or contract.needs_baseline):
        yield f"The contract pins no `score_set`, so {contract.score} is as this run defines it: {some([*names])}."
    floors = {
        b.name: terms for b in covered if (terms := contract.terms_of(b.name)).min_rate or terms.min_score
    }
    if contract.size is None and (loose := [name for name, terms in floors.items() if not terms.fingerprint]):
        yield (
            f"The contract fixes no `size` or `fingerprint`, so the floor of {some(loose)} could be met with "
            f"any arguments. This run has the size {plan.size}."
        )
    if redefinable := [name for b in covered for name in _redefinable(contract.terms_of(b.name), b)]:
        yield (
            f"The fingerprint doesn't cover how {some(redefinable)} is defined. Give each limit a `statistic` "
            "and an `of`, or verify the run against its kit."
        )


def _redefinable(terms: BenchmarkTerms, benchmark: PlannedBenchmark) -> Iterator[str]:
    """Yield the limited metrics that a vendor could define otherwise, though the contract pins the fingerprint."""
    for name, bounds in terms.metrics.items() if terms.fingerprint and not benchmark.tool else ():
        if name not in (benchmark.primary, RATE) and not all(each.statistic and each.of for each in bounds):
            yield f"{name} of {benchmark.name}"


def image_clauses(contract: Contract, run: Run) -> Iterator[Clause]:
    """Yield a clause for each workload whose image the contract pins."""
    for workload, allowed in contract.images.items():
        image = run.env.environments.get(workload)
        hashes = (image.content_hash, image.image_id) if image else ()
        same = any(same_hash(wanted, found) for wanted in allowed for found in hashes)
        evidence = fact(same, image.content_hash[:16] if image else "no image")
        if same and not traits(run.plan.runtime).locked:
            evidence = fact(False, "the host's own Python")
        yield clause("images", workload, " or ".join(wanted[:16] for wanted in allowed), evidence)


def _change(contract: Contract, plan: Plan, benchmark: PlannedBenchmark) -> str | None:
    """Return how a benchmark was changed. A required size would mean nothing if `--set` could shrink a benchmark."""
    terms, score = contract.terms_of(benchmark.name), score_definition(contract, plan)
    is_in_pinned_score = contract.score_set and score and benchmark.name in score.weights
    if contract.size is None or terms.fingerprint or terms.min_baseline_pct or is_in_pinned_score:
        return None
    if benchmark.size != plan.size:
        return f"the size {benchmark.size}"
    return f"{', '.join(benchmark.changed_args)} changed" if benchmark.changed_args else None
