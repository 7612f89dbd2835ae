"""Define the record of one thing that an audit finds wrong with a run."""

from __future__ import annotations

from orchestrator.schema.base import Record


class Deviation(Record):
    """One way in which a run differs from what orch would have written."""

    path: str | None = None
    """The file or launch, within the run."""
    detail: str
    fatal: bool = True
    """False for what an honest run can also show. That is reported, and does not fail the audit."""
    unfinished: bool = False
    """True where the cause may be only that the run was stopped, or is still going."""

    def __str__(self) -> str:
        return f"{self.path}: {self.detail}" if self.path else self.detail
