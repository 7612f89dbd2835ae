"""Read the contract of `orch run --contract`, say what it needs of the run, and print its verdict."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestrator.analysis import text
from orchestrator.analysis.check.check import check_audited
from orchestrator.analysis.check.conditions import absence_clauses
from orchestrator.analysis.check.contract_file import read_contract
from orchestrator.analysis.check.forecast import forecast
from orchestrator.analysis.check.requirements import requirements
from orchestrator.analysis.compare.loading import load_audited
from orchestrator.analysis.verify.verify import AuditedRun, audit_run
from orchestrator.cli import output
from orchestrator.errors import refuse_if
from orchestrator.execution.sources import Schedule
from orchestrator.results.reader import Run
from orchestrator.schema.contract import Contract
from orchestrator.schema.requirements import Requirements


@dataclass(frozen=True)
class RunContract:
    """A contract's terms, and the baseline run that they quote."""

    terms: Contract
    baseline: AuditedRun | None

    @classmethod
    def read(cls, path: Path, baseline: Path | None) -> Self:
        """Read a contract. Raise InputError now, and not after the run, if its baseline fails the audit."""
        file = read_contract(path, baseline)
        quoted = load_audited(file.baseline) if file.baseline else None
        failures = quoted.failures if quoted else ()
        refuse_if(failures, f"The baseline {file.baseline} fails its audit", "Ask for the run again.")
        return cls(file.terms, quoted)

    @property
    def needs(self) -> Requirements:
        return requirements(self.terms, self.baseline.run if self.baseline else None)

    def forecast(self, schedule: Schedule) -> str:
        """Return the lines that say which clauses the run can't pass, whatever it measures."""
        baseline = self.baseline.run if self.baseline else None
        clauses = [
            *absence_clauses(schedule.absent),
            *forecast(self.terms, schedule.plan, schedule.machines, baseline),
        ]
        return text.of_forecast(clauses).strip() or "Every clause of the contract can be decided here."

    def judge(self, finished: Run) -> int:
        """Print the contract's verdict, and return the run's exit code, or if that is 0 the verdict's."""
        acceptance = check_audited(audit_run(finished), self.terms, self.baseline)
        output.deliver(f"\n{text.of_acceptance(acceptance)}", "text", None)
        return finished.summary.exit_code or acceptance.exit_code
