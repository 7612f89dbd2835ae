"""Check that the reports in a run's folder show the figures of its records."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

from orchestrator import safe_read
from orchestrator.analysis.verify.deviation import Deviation
from orchestrator.report import render
from orchestrator.report.run_reports import REPORTS
from orchestrator.results.layout import SUMMARY
from orchestrator.results.reader import MAX_RECORD_BYTES, Run
from orchestrator.schema.summary import Summary

# An axis's labels count as markup: they are a release's layout, and no figure of the run.
_MARKUP = re.compile(r'<span(?: class="[xy]")? style="(?:left|bottom):[-0-9.]+%">[^<>]*</span>|<[^<>]*>')
_NUMBER = re.compile(r"[0-9]{1,20}(?:,[0-9]{3}){0,6}(?:\.[0-9]{1,20})?(?:e[+-][0-9]{1,2})?")
_ADVICE = "Make your own with `orch report`."


def audit(run: Run) -> Iterator[Deviation]:
    """Yield each report that differs. Another release may word it otherwise, so only a wrong figure is fatal."""
    for name, format in REPORTS.items():
        if name == SUMMARY or (content := safe_read.read_bytes(run.folder / name, MAX_RECORD_BYTES)) is None:
            continue  # the other audits cover these
        stored, ours = content.decode(errors="replace").replace("\r\n", "\n"), render(run, format)
        if stored == ours:
            continue
        stored, ours = _visible(stored), _visible(ours)
        if fault := _changed_figure(stored, ours) or _absent_figure(stored, run.summary):
            yield Deviation(path=name, detail=f"{fault} {_ADVICE}")
        else:
            yield Deviation(
                path=name, detail=f"It was edited, or another release wrote it. {_ADVICE}", fatal=False
            )


def _visible(report: str) -> str:
    return " ".join(_MARKUP.sub(" ", report.rpartition("<body>")[2].partition("<script>")[0]).split())


def _changed_figure(stored: str, ours: str) -> str | None:
    """Return the first number that differs, where two reports agree in all but their numbers."""
    if _NUMBER.split(stored) == _NUMBER.split(ours):
        for said, given in zip(_NUMBER.findall(stored), _NUMBER.findall(ours), strict=True):
            (low, high), (our_low, our_high) = _span(said), _span(given)
            if high <= our_low or our_high <= low:
                return f"It shows {said} where the records give {given}."
    return None


def _absent_figure(stored: str, summary: Summary) -> str | None:
    if summary.verdict not in stored:
        return f"It does not show the verdict, {summary.verdict}."
    spans = [_span(text) for text in set(_NUMBER.findall(stored))]
    scores = {"the run": summary.score} | {
        benchmark.name: benchmark.score for benchmark in summary.benchmarks
    }
    for owner, score in scores.items():
        if score and not any(low <= Decimal(score) <= high for low, high in spans):
            return f"It does not show the score of {owner}, {score:.6g}."
    return None


def _span(text: str) -> tuple[Decimal, Decimal]:
    """Return the range of values that round to a printed number."""
    value = Decimal(text.replace(",", ""))
    half = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1)
    return value - half, value + half
