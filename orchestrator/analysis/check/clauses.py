"""Define the records of a contract's verdict, and build its clauses from evidence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from orchestrator.schema.base import Document, Record
from orchestrator.schema.metric import Interval
from orchestrator.terminal import some

Outcome = Literal["pass", "fail", "inconclusive", "not applicable"]
WORST_FIRST: tuple[Outcome, ...] = ("fail", "inconclusive", "pass", "not applicable")
_EXIT_CODES: dict[Outcome, int] = {"pass": 0, "fail": 1, "inconclusive": 4}


class Part(Record):
    """A node, a group of nodes or a device that does not pass a clause."""

    name: str
    outcome: Outcome
    found: str
    value: float | None = None
    shortfall_pct: float = 100
    """How far it is under the limit. A crash or a fault counts as 100."""


class Evidence(Record):
    """What a run shows of one requirement."""

    outcome: Outcome
    found: str
    value: float | None = None
    """For a fleet, the mean. Each node or device is held to the clause too."""
    ci95: Interval | None = None
    reason: str | None = None
    """Why it is not a pass, where `found` does not say."""
    parts: tuple[Part, ...] = ()
    """Every node, group or device that does not pass, worst first."""


class Clause(Evidence):
    """One requirement of a contract, and whether the run meets it."""

    clause: str
    """Its key in the contract. `audit`, `signature`, `kit`, `checks` and `heating` are implied by every contract."""
    subject: str | None = None
    """The benchmark or workload that it is about."""
    required: str

    @property
    def title(self) -> str:
        return f"{self.clause} of {self.subject}" if self.subject else self.clause


class Acceptance(Document):
    """What `orch check --json` prints."""

    outcome: Literal["pass", "fail", "inconclusive"]
    """A fail if any clause fails; else inconclusive if any is. A clause that can't apply blocks nothing."""
    run_id: str
    run_sha256: str | None = None
    """The digest of the run's SHA256SUMS."""
    signer: str | None = None
    description: str = ""
    contract_sha256: str | None = None
    """The digest of the contract's file."""
    baseline_run_id: str | None = None
    baseline_sha256: str | None = None
    baseline_signer: str | None = None
    notices: tuple[str, ...] = ()
    clauses: tuple[Clause, ...]
    """Worst first."""

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.outcome]


def clause(key: str, subject: str | None, required: str, evidence: Evidence) -> Clause:
    """Return the clause with this key, as the evidence decides it."""
    return Clause(clause=key, subject=subject, required=required, **dict(evidence))


def fact(holds: bool, found: str, otherwise: str | None = None, parts: Iterable[Part] = ()) -> Evidence:
    """Return a pass or a fail for what needs no statistics. `otherwise` and `parts` explain a fail."""
    if holds:
        return Evidence(outcome="pass", found=found)
    return Evidence(outcome="fail", found=found, reason=otherwise, parts=tuple(parts))


def unknown(reason: str, parts: Iterable[Part] = ()) -> Evidence:
    """Return the evidence for a clause that the run should be able to decide, and can't."""
    return Evidence(outcome="inconclusive", found="unknown", reason=reason, parts=tuple(parts))


def not_applicable(reason: str) -> Evidence:
    """Return the evidence for a clause that means nothing on this machine."""
    return Evidence(outcome="not applicable", found="", reason=reason)


def with_parts(evidence: Evidence, parts: Iterable[Part]) -> Evidence:
    """Return the evidence with the parts that don't pass, which it then names and is no better than."""
    unmet = sorted((p for p in parts if p.outcome != "pass"), key=lambda p: WORST_FIRST.index(p.outcome))
    if not unmet:
        return evidence
    outcome = worst([evidence.outcome, unmet[0].outcome])
    named = some([f"{part.name} ({part.found})" for part in unmet if part.outcome == unmet[0].outcome], 4)
    reason = f"Not met by {named}." if unmet[0].outcome == "fail" else f"Too close to tell for {named}."
    if outcome == "inconclusive":
        reason += " More trials would narrow the intervals."
    return evidence.model_copy(update={"outcome": outcome, "reason": reason, "parts": tuple(unmet)})


def worst(outcomes: Iterable[Outcome]) -> Literal["pass", "fail", "inconclusive"]:
    """Return the verdict that several outcomes add up to."""
    seen = set(outcomes)
    return "fail" if "fail" in seen else "inconclusive" if "inconclusive" in seen else "pass"
