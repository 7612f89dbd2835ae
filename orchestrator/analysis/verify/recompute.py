"""Check that the stored figures are those that the raw samples give, by the run's own method."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from orchestrator import safe_read
from orchestrator.analysis.verify.deviation import Deviation
from orchestrator.results.evaluate import judge
from orchestrator.results.layout import RESULT, SUMMARY
from orchestrator.results.reader import MAX_RECORD_BYTES, Run
from orchestrator.results.writer import TIMINGS, timings_text
from orchestrator.schema.base import Document
from orchestrator.schema.result import LaunchResult

TOLERANCE = 1e-9
"""Relative. Logarithms can differ in their last digit from one C library to another."""
MAX_NAMED = 3
_WORDING = {"reason", "evidence", "advice", "cause", "notices", "busy_before"}
"""A later release may say these in other words."""
_ALWAYS_THERE = {
    "score",
    "status",
    "flags",
    "perf",
    "benchmarks",
    "verdict",
    "failure_rate",
    "measurement",
    "rate",
}


def audit(run: Run) -> Iterator[Deviation]:
    """Yield each stored figure, in any result, the summary or the timings, that the samples don't give."""
    recomputed, deviations = recompute(run, run.results)
    yield from deviations
    yield from _against(run, SUMMARY, recomputed.summary)
    yield from _timings(recomputed)


def recompute(run: Run, results: Sequence[LaunchResult]) -> tuple[Run, list[Deviation]]:
    """Return the run with `results` worked out again from their raw files, and where the stored ones differ."""
    fresh = {r.path: judge(run.plan, run.env, r, run.folder / r.path) for r in results}
    deviations = [each for path, r in fresh.items() for each in _against(run, f"{path}/{RESULT}", r)]
    return replace(run, results=tuple(fresh.get(r.path, r) for r in run.results), _source=run), deviations


def audit_summary(recomputed: Run) -> Iterator[Deviation]:
    """Yield where summary.json differs in the figures of the run or of a whole benchmark."""
    parts = {"nodes": True, "devices": True}
    return _against(recomputed, SUMMARY, recomputed.summary, parts | {"benchmarks": {"__all__": parts}})


def _against(run: Run, name: str, recomputed: Document, exclude: Any = None) -> Iterator[Deviation]:
    stored = safe_read.parse_object(safe_read.read_bytes(run.folder / name, MAX_RECORD_BYTES) or b"")
    if stored is None:
        yield Deviation(path=name, detail="It is missing or unreadable.")
    elif found := list(_mismatches("", stored, recomputed.model_dump(mode="json", exclude=exclude))):
        more = f"; and {len(found) - MAX_NAMED} more" if len(found) > MAX_NAMED else ""
        yield Deviation(path=name, detail=f"{'; '.join(found[:MAX_NAMED])}{more}.")


def _mismatches(at: str, stored: Any, recomputed: Any) -> Iterator[str]:
    """Yield each value that differs. Most keys that only one side has belong to another release."""
    if isinstance(stored, dict) and isinstance(recomputed, dict):
        for key, value in recomputed.items():
            if key in stored and key not in _WORDING:
                yield from _mismatches(f"{at}.{key}".lstrip("."), stored[key], value)
            elif key in _ALWAYS_THERE or (key not in _WORDING and _is_of_a_metric(at, key, value)):
                yield f"{at}.{key} is missing".lstrip(".")
        if at.endswith((".estimates", ".cases")):
            yield from (f"{at}.{key} is not in the samples" for key in stored if key not in recomputed)
    elif isinstance(stored, list) and isinstance(recomputed, list) and len(stored) == len(recomputed):
        for index, (said, value) in enumerate(zip(stored, recomputed, strict=True)):
            label = value["name"] if at == "benchmarks" else index
            yield from _mismatches(f"{at}[{label}]", said, value)
    elif not _same(stored, recomputed):
        yield f"{at} is {_shown(stored)}, but the samples give {_shown(recomputed)}"


def _is_of_a_metric(at: str, key: str, value: Any) -> bool:
    """Return whether a value is part of a declared metric. No release that has those leaves one out."""
    if (key, value) == ("standing", None):  # only the cases of a sweep with limits have one
        return False
    is_estimate = key in ("estimates", "primary") and isinstance(value, dict) and bool(value)
    return is_estimate or (key, value) == ("better", "lower") or ".estimates" in at or ".primary" in at


def _same(stored: object, recomputed: object) -> bool:
    said, value = safe_read.number(stored), safe_read.number(recomputed)
    if said is None or value is None:
        return stored == recomputed
    return math.isclose(said, value, rel_tol=TOLERANCE, abs_tol=1e-12)


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if isinstance(value, dict):
        return "a record"
    return (
        f"{value:.10g}"
        if isinstance(value, float)
        else safe_read.text("null" if value is None else value, 60)
    )


def _timings(run: Run) -> Iterator[Deviation]:
    """Compare timings.csv with the launches, in any order of rows and on the columns that both have."""
    content = safe_read.read_bytes(run.folder / TIMINGS, MAX_RECORD_BYTES) or b""
    try:
        stored = list(csv.DictReader(io.StringIO(content.decode(errors="replace"), newline="")))
    except csv.Error:
        stored = []
    recomputed = list(csv.DictReader(io.StringIO(timings_text(run.results), newline="")))
    columns = [key for key in recomputed[0] if key in stored[0]] if stored and recomputed else []
    said, given = (
        sorted([row[key] or "" for key in columns] for row in rows) for rows in (stored, recomputed)
    )
    if said != given:
        yield Deviation(
            path=TIMINGS, detail=f"Its {len(said)} rows are not those of the {len(given)} launches."
        )
