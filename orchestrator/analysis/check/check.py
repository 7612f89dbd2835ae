"""Accept or reject a run by a contract. `orch check` and `orch compare` both judge through this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.analysis.check import conditions, inventory, performance
from orchestrator.analysis.check.attempts import attempts_clauses
from orchestrator.analysis.check.clauses import (
    WORST_FIRST,
    Acceptance,
    Clause,
    Part,
    clause,
    fact,
    unknown,
    worst,
)
from orchestrator.analysis.check.failed_nodes import without_failures
from orchestrator.analysis.check.health import health_clauses
from orchestrator.analysis.check.metrics import metric_clauses
from orchestrator.analysis.check.rates import BenchmarkRates, rates_of
from orchestrator.analysis.check.slow_links import (
    device_link_benchmarks,
    device_link_clauses,
    fabric_clauses,
    paired_benchmarks,
)
from orchestrator.analysis.verify.verify import (
    KIT_AUDIT,
    SIGNATURE_AUDIT,
    AuditedRun,
    Verification,
)
from orchestrator.results.condition import machines_under_load
from orchestrator.results.outliers import place
from orchestrator.results.reader import Run
from orchestrator.schema.contract import Contract
from orchestrator.schema.launch import FAILURES
from orchestrator.terminal import some

NO_BASELINE = unknown("No baseline was given.")


def check_audited(audited: AuditedRun, contract: Contract, baseline: AuditedRun | None = None) -> Acceptance:
    """Judge a run that has been audited, by the figures that its samples give and today's scoring rules."""
    run, quoted = audited.run.rescored(), baseline.run.rescored() if baseline else None
    names = conditions.covered_benchmarks(contract, run.plan, quoted)
    judged = {*names, *paired_benchmarks(contract, run.plan), *device_link_benchmarks(contract, run.plan)}
    completed = without_failures(run)
    machines, rates = machines_under_load(run.env, run.results), rates_of(completed)
    used = (device for result in run.results for device in result.devices)
    clauses = [
        *audit_clauses(audited.verification),
        *(audit_clauses(baseline.verification, "the baseline") if baseline else ()),
        *conditions.plan_clauses(contract, run.plan, names),
        *conditions.image_clauses(contract, run),
        *inventory.device_clauses(contract.devices, machines, quoted, used),
        *(inventory.unmeasured_clauses(run) if contract.needs_baseline else ()),
        *conditions.absence_clauses(run.env.absent_nodes),
        *health_clauses(contract, run),
        *fabric_clauses(contract, run),
        *device_link_clauses(contract, run),
        *_completion_clauses(contract, run, names),
        *attempts_clauses(run, judged),
        *performance.score_clauses(contract, run, completed, rates),
        *_speed_clauses(contract, completed, {name: rates[name] for name in names if name in rates}, quoted),
        *conditions.device_terms_without_devices(
            contract, run.plan, names, sum(len(m.devices) for m in machines.values())
        ),
    ]
    notices = [*run.summary.notices, *conditions.notices(contract, run.plan, names, len(machines))]
    failed = [benchmark.name for benchmark in run.summary.benchmarks if benchmark.status in FAILURES]
    if uncovered := [name for name in failed if name not in judged]:
        notices.append(f"The contract does not cover {some(uncovered)}, which failed.")
    if partly := [name for name in failed if name in names and name in rates]:
        notices.append(f"The speed of {some(partly)} is judged on the nodes that did not fail.")
    if quoted and quoted.plan.run_id == run.plan.run_id:
        notices.append("The run and its baseline are one and the same run.")
    return Acceptance(
        outcome=worst(each.outcome for each in clauses),
        run_id=run.plan.run_id,
        run_sha256=audited.verification.run_sha256,
        signer=audited.verification.signer,
        description=contract.description,
        baseline_run_id=baseline.verification.run_id if baseline else None,
        baseline_sha256=baseline.verification.run_sha256 if baseline else None,
        baseline_signer=baseline.verification.signer if baseline else None,
        notices=tuple(notices),
        clauses=tuple(sorted(clauses, key=lambda each: WORST_FIRST.index(each.outcome))),
    )


def audit_clauses(verification: Verification, subject: str | None = None) -> Iterator[Clause]:
    """Yield a run's audits as clauses: that it is as orch wrote it, followed the kit, and is signed."""
    audits = {audit.name: audit for audit in verification.audits}
    kit, signature = audits.pop(KIT_AUDIT, None), audits.pop(SIGNATURE_AUDIT, None)
    failed = next((audit for audit in audits.values() if not audit.passed), None)
    is_unfinished = all(d.unfinished for audit in audits.values() for d in audit.deviations if d.fatal)
    found = "agrees" if failed is None else "unfinished" if is_unfinished else "altered"
    reason = " ".join(failed.reasons) if failed else None
    yield clause("audit", subject, "agrees with its samples", fact(failed is None, found, reason))
    if signature:
        reason = " ".join(signature.reasons) or "Its files are not those that were signed."
        found = verification.signer or "none that holds"
        yield clause("signature", subject, "a listed signer", fact(bool(verification.signer), found, reason))
    if kit:
        found = "followed" if kit.passed else "not followed"
        yield clause("kit", subject, "followed", fact(kit.passed, found, " ".join(kit.reasons)))


def _completion_clauses(contract: Contract, run: Run, names: Sequence[str]) -> Iterator[Clause]:
    """Yield one clause for each benchmark that lacks a result, or one for all if none does."""
    lacking = conditions.absent_benchmarks(contract, run.plan, names)
    failures: dict[str, dict[str, Part]] = defaultdict(dict)
    for result in run.counted:
        if result.status in FAILURES:
            where = place(result, several_nodes=len(run.env.nodes) > 1)
            failures[result.benchmark][where] = Part(name=where, outcome="fail", found=result.status)
    for benchmark in run.summary.benchmarks:
        if benchmark.name in names and benchmark.status not in ("ok", "skipped"):
            parts = failures[benchmark.name].values()
            lacking[benchmark.name] = fact(False, benchmark.status, benchmark.reason, parts)
    yield from (clause("benchmarks", name, "ok", evidence) for name, evidence in lacking.items())
    if not lacking:
        yield clause("benchmarks", None, "all ok", fact(bool(names), f"{len(names)} ok"))


def _speed_clauses(
    contract: Contract, run: Run, rates: Mapping[str, BenchmarkRates], baseline: Run | None
) -> Iterator[Clause]:
    quoted = rates_of(baseline) if baseline else {}
    for benchmark in run.summary.benchmarks:
        name, terms = benchmark.name, contract.terms_of(benchmark.name)
        if name not in rates:
            continue
        yield from performance.benchmark_clauses(terms, benchmark, rates[name], len(rates))
        if terms.metrics:
            yield from metric_clauses(terms, run.plan.benchmark(name), benchmark, rates[name], len(rates))
        if terms.device_baseline_pct:
            obstacle = conditions.baseline_obstacle(name, run.plan, baseline) if baseline else NO_BASELINE
            if baseline and not obstacle:
                obstacle = conditions.other_cases(benchmark, baseline)
            if obstacle:
                yield performance.undecided_baseline_clause(name, terms, obstacle)
            else:
                yield from performance.baseline_clauses(name, terms, rates[name], quoted[name], len(rates))
        if terms.max_device_spread_pct and (rates[name].is_per_device or len(rates[name].copies) > 1):
            yield performance.spread_clause(name, terms.max_device_spread_pct, rates[name])
