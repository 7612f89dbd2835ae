"""Decide which runs can be ranked and which can win, by the same judgement as `orch check`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.analysis.check.attempts import attempts_clauses
from orchestrator.analysis.check.check import audit_clauses, check_audited
from orchestrator.analysis.check.clauses import Clause
from orchestrator.analysis.check.heating import is_heated_less
from orchestrator.analysis.compare.inputs import ComparedBenchmark, ComparedRun
from orchestrator.analysis.compare.scope import Scope
from orchestrator.analysis.verify.verify import AuditedRun
from orchestrator.harness.statistics import ALWAYS_HEATS_METHOD
from orchestrator.schema.contract import Contract
from orchestrator.schema.launch import FAILURES
from orchestrator.terminal import some

_AUDIT_FAILURES = {
    "audit": "it fails its audit",
    "signature": "it has no valid signature",
    "kit": "it departs from the kit",
}
MAX_CLAUSES_NAMED = 3


@dataclass(frozen=True)
class Eligibility:
    """Why a run can't be ranked or can't win, if so, and its verdict under the contract."""

    unranked: str | None = None
    cannot_win: str | None = None
    contract: Literal["pass", "fail", "inconclusive"] | None = None


def eligibility(bid: ComparedRun, contract: Contract | None, quoted: AuditedRun | None) -> Eligibility:
    """Judge a run by its audits, and by the contract if there is one."""
    if bid.audited is None:
        if contract:
            return Eligibility(
                cannot_win="no contract can be checked on a run of milabench", contract="inconclusive"
            )
        return Eligibility()
    for each in audit_clauses(bid.audited.verification):
        if each.outcome == "fail":
            what = "it is unfinished" if each.found == "unfinished" else _AUDIT_FAILURES[each.clause]
            return Eligibility(unranked=f"{what}. {each.reason}", contract="fail" if contract else None)
    if contract is None:
        return Eligibility()
    acceptance = check_audited(bid.audited, contract, quoted)
    deciding = [each for each in acceptance.clauses if each.outcome == acceptance.outcome]
    if acceptance.outcome == "fail":
        unnamed = len(deciding) - MAX_CLAUSES_NAMED
        more = f" `orch check` lists {unnamed} more." if unnamed > 0 else ""
        reasons = " ".join(map(_explained, deciding[:MAX_CLAUSES_NAMED]))
        return Eligibility(unranked=f"it fails the contract. {reasons}{more}", contract="fail")
    if acceptance.outcome == "inconclusive":
        titles = some([each.title for each in deciding], MAX_CLAUSES_NAMED)
        return Eligibility(
            cannot_win=f"the contract is inconclusive for it, on {titles}", contract="inconclusive"
        )
    return Eligibility(contract="pass")


def conflicting_signers(bid: ComparedRun, bids: Sequence[ComparedRun]) -> str | None:
    """Return why a run can't win, if another signer sent it too. orch can't tell whose machine it measured."""
    signers = {
        signer
        for each in bids
        if each.run_id == bid.run_id and each.audited and (signer := each.audited.verification.signer)
    }
    return f"{' and '.join(sorted(signers))} signed one and the same run" if len(signers) > 1 else None


def heated_less(bid: ComparedRun, bids: Sequence[ComparedRun], scope: Scope) -> str | None:
    """Return why a run can't win, if a rival heated its devices for longer in a benchmark that is scored."""
    if bid.audited is None or (plan := bid.audited.run.plan).target.arch == "cpu":
        return None
    rivals = [
        (rival, rival.audited.run.plan)
        for rival in bids
        # Runs of earlier methods keep the winner that they had among themselves.
        if rival.audited and max(plan.method, rival.audited.run.plan.method) >= ALWAYS_HEATS_METHOD
    ]
    cool = [
        name
        for name in scope.scored
        if name in bid.benchmarks
        and any(name in rival.benchmarks and is_heated_less(name, plan, theirs) for rival, theirs in rivals)
    ]
    if not cool:
        return None
    return (
        f"it was heated less than another run in {some(cool, MAX_CLAUSES_NAMED)}, and a cool device is faster"
    )


def unfair_advantage(
    bid: ComparedRun, bids: Sequence[ComparedRun], scope: Scope, is_fixed: bool
) -> str | None:
    """Return why a run can't win without a contract. `is_fixed` says that a named score chose the benchmarks."""
    failed, avoided = [], []
    for name in dict.fromkeys(name for rival in bids for name in rival.benchmarks):
        own = bid.benchmarks.get(name)
        passed = [
            rival.benchmarks[name] for rival in bids if rival is not bid and rival.figures(name, "node")
        ]
        if not passed or not any(each and each.weight for each in (own, *passed)):
            continue
        if own and own.status in FAILURES:
            failed.append(name)
        elif not is_fixed and name not in scope.scored and (own is None or _changed_alone(own, passed)):
            avoided.append(name)
    if failed:
        return f"it failed {some(failed, MAX_CLAUSES_NAMED)}, which another run passed"
    if avoided:
        return f"it left out or changed {some(avoided, MAX_CLAUSES_NAMED)}, which another run has"
    if bid.audited is None:
        return None
    run, rivals = bid.audited.run, [rival.audited.run for rival in bids if rival.audited]
    if not run.plan.request.checks and any(rival.plan.request.checks for rival in rivals):
        return "it was made with --no-checks, and another run was checked"
    faults = (each for each in attempts_clauses(run, scope.scored) if each.outcome == "fail")
    return next(
        (f"a retry hides a fault: {each.parts[0].name} {each.parts[0].found}" for each in faults), None
    )


def _changed_alone(own: ComparedBenchmark, others: Sequence[ComparedBenchmark]) -> bool:
    return own.altered and any(not other.altered and other.fingerprint != own.fingerprint for other in others)


def _explained(clause: Clause) -> str:
    return f"{clause.title}: {clause.reason or f'{clause.found}, where it needs {clause.required}.'}"
