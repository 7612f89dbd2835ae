"""Format a comparison, a contract's verdict or an audit for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from orchestrator.analysis.check import sections as check_sections
from orchestrator.analysis.compare import sections
from orchestrator.analysis.verify.signatures import CAVEAT
from orchestrator.analysis.verify.verify import KIT_AUDIT, SIGNATURE_AUDIT
from orchestrator.report import escape
from orchestrator.report.text import section, wrap
from orchestrator.terminal import count, some

if TYPE_CHECKING:
    from orchestrator.analysis.check.clauses import Acceptance, Clause
    from orchestrator.analysis.compare.model import Comparison
    from orchestrator.analysis.verify.verify import Verification

MAX_DEVIATIONS = 20
MAX_PARTS = 40


def of_comparison(comparison: Comparison) -> str:
    """Return a comparison as text, with its verdict last."""
    baseline = escape.line(comparison.baseline)
    tables = {
        **{
            f"{escape.line(sections.label(run))} against {baseline}": sections.pair_table(comparison, run)
            for run in sections.challengers(comparison)
        },
        **{
            f"Metrics of {escape.line(run.name)} against {baseline}": sections.metrics_table(comparison, run)
            for run in sections.challengers(comparison)
        },
        **{escape.line(title): table for title, table in sections.cases_tables(comparison).items()},
        **sections.work_tables(comparison),
        "What differs": sections.differences_table(comparison),
        "Named scores": sections.named_scores_table(comparison),
        f"Scores against {baseline}": sections.scores_table(comparison),
    }
    left_out = _paragraphs(f"{run}: {text}" for run, text in sections.left_out(comparison))
    return _blocks(
        *(section(title, table.text()) for title, table in tables.items() if table.rows),
        left_out and section("Left out", left_out),
        comparison.leader and section("Ranks", sections.ranks_table(comparison).text()),
        comparison.leader and _paragraphs([f"{sections.coverage(comparison)} {sections.RULE}"], indent=""),
        _paragraphs([*comparison.notices, CAVEAT if any(run.signer for run in comparison.runs) else ""]),
        _paragraphs(f"{run}: {reason}" for run, reason in sections.exclusions(comparison)),
        _paragraphs(
            [
                sections.host_bound_note(comparison),
                sections.headline(comparison),
                sections.robustness(comparison),
            ]
        ),
    )


def of_acceptance(acceptance: Acceptance) -> str:
    """Return a contract's verdict as text: the clauses, the nodes and devices at fault, and the reasons."""
    parts = check_sections.parts_table(acceptance, MAX_PARTS)
    return _blocks(
        _paragraphs([acceptance.description]),
        check_sections.clauses_table(acceptance.clauses).text(),
        _paragraphs(_reasons(acceptance.clauses)),
        section("Nodes and devices that don't pass", parts.text()) if parts.rows else None,
        _paragraphs([*acceptance.notices, CAVEAT if acceptance.signer else "", verdict_line(acceptance)]),
    )


def verdict_line(acceptance: Acceptance) -> str:
    """Return a contract's verdict in one line."""
    return f"Contract: {acceptance.outcome.upper()} ({check_sections.tally(acceptance)})"


def of_forecast(clauses: Sequence[Clause]) -> str:
    """Return the lines that say which clauses a run can't pass, or nothing if there are none."""
    titles = {"fail": "Will fail", "inconclusive": "Can't be decided", "not applicable": "Does not apply"}
    explained = [
        each
        if each.reason
        else each.model_copy(update={"reason": f"It needs {each.required}, and has {each.found}."})
        for each in clauses
    ]
    return _paragraphs(
        f"{title}: {line}"
        for outcome, title in titles.items()
        for line in _reasons([each for each in explained if each.outcome == outcome])
    )


def _reasons(clauses: Sequence[Clause]) -> list[str]:
    """Return the clauses' reasons. Benchmarks that share one share a line."""
    subjects: dict[tuple[str, str], list[str]] = {}
    for clause in clauses:
        if clause.reason:
            subjects.setdefault((clause.clause, clause.reason), []).extend(filter(None, [clause.subject]))
    return [f"{key}{f' of {some(of)}' if of else ''}: {reason}" for (key, reason), of in subjects.items()]


def of_verification(verification: Verification) -> str:
    """Return an audit as text: each deviation, and then the verdict."""
    lines = []
    for audit in verification.audits:
        lines.append(f"{audit.name:<10} {'ok' if audit.passed else 'FAILED'}")
        deviations = sorted(audit.deviations, key=lambda deviation: not deviation.fatal)
        shown = deviations if audit.name == KIT_AUDIT else deviations[:MAX_DEVIATIONS]
        for each in shown:
            text = f"{'' if each.fatal else 'Note: '}{each}"
            lines.append(textwrap.indent(_paragraphs([text]), "  "))
        if len(deviations) > len(shown):
            lines.append(f"  And {len(deviations) - len(shown)} more: see --json.")
    run = f"the run {verification.run_id}, with {count(verification.launches, 'launch', 'launches')}"
    failed = {audit.name for audit in verification.audits if not audit.passed}
    if failed - {KIT_AUDIT, SIGNATURE_AUDIT}:
        verdict = f"FAIL: {run}, is not a finished run as orch wrote it."
    elif SIGNATURE_AUDIT in failed:
        verdict = f"FAIL: {run}, is whole, but no listed signer has signed it."
    elif failed:
        verdict = f"FAIL: {run}, is whole, but did not follow the kit."
    else:
        verdict = (
            f"PASS: {run}, is whole and agrees with its raw samples. "
            "That does not prove where the samples came from: choose the seed, and rerun at delivery."
        )
    signed = f"It is signed by {verification.signer}. {CAVEAT}" if verification.signer else ""
    return _blocks("\n".join(lines), _paragraphs([signed, verdict], indent=""))


def _paragraphs(texts: Iterable[str], indent: str = "  ") -> str:
    return "\n".join(wrap(text, "", indent) for text in texts if text)


def _blocks(*blocks: str | None) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
