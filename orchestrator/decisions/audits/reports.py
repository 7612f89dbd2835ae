"""Whether the reports in the folder, which are what people read, say what its records say."""

from __future__ import annotations

import re
from collections.abc import Iterator

from orchestrator.decisions.audits.deviation import Deviation
from orchestrator.report import render
from orchestrator.report.publish import REPORTS
from orchestrator.report.table import figure
from orchestrator.results import untrusted
from orchestrator.results.run import MAX_RECORD_BYTES, SUMMARY, Run

_WORDS = re.compile(r"[\w.+-]*\w")


def audit(run: Run) -> Iterator[Deviation]:
    """Another release lays a report out otherwise, so only a missing figure is fatal."""
    summary = run.summary
    figures = {"the score": summary.score} | {f"the score of {b.name}": b.score for b in summary.benchmarks}
    due = {"the verdict": summary.verdict} | {what: figure(value) for what, value in figures.items() if value}
    for name, format in REPORTS.items():
        if name == SUMMARY or (content := untrusted.read_bytes(run.folder / name, MAX_RECORD_BYTES)) is None:
            continue  # the other audits cover these
        stored = content.decode(errors="replace").replace("\r\n", "\n")
        if stored == render(run, format):
            continue
        words = set(_WORDS.findall(stored))
        if lacking := [f"{what}, {text}" for what, text in due.items() if text not in words]:
            yield Deviation(
                path=name, detail=f"It does not show {lacking[0]}. Make your own with `orch report`."
            )
        else:
            detail = "It was edited, or written by another release. Make your own with `orch report`."
            yield Deviation(path=name, detail=detail, fatal=False)
