"""Define the result of one check of a machine's readiness."""

from __future__ import annotations

from typing import Literal

from orchestrator.schema.base import Record

Check = Literal[
    "nodes", "devices", "driver", "engine", "gpu runtime", "access", "images", "disk", "busy", "passthrough"
]


class Finding(Record):
    check: Check
    status: Literal["ok", "warning", "problem"]
    """The check's outcome. A problem keeps a run from starting, and a warning does not."""
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.detail} {self.remedy}".strip()


def ok(check: Check, detail: str) -> Finding:
    return Finding(check=check, status="ok", detail=detail)


def warning(check: Check, detail: str, remedy: str) -> Finding:
    return Finding(check=check, status="warning", detail=detail, remedy=remedy)


def problem(check: Check, detail: str, remedy: str) -> Finding:
    return Finding(check=check, status="problem", detail=detail, remedy=remedy)
