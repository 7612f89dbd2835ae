"""Format a history for a terminal, with the findings first."""

from __future__ import annotations

import time
from collections.abc import Sequence

from orchestrator.analysis.history import sections
from orchestrator.analysis.history.analyze import History
from orchestrator.analysis.history.model import HistoryFinding, PassedOver
from orchestrator.report import escape
from orchestrator.report.text import section, wrap

MAX_STANDING, MAX_LISTED = 30, 10


def render(history: History) -> str:
    """Return a history as text. Long lists are cut short, since the page and the JSON have them whole."""
    standing = history.standing
    others = [each for each in history.findings if each.state != "standing" and each.kind != "change"]
    events, series = history.inventory.events[::-1], sections.series_table(history)
    parts = {
        "Standing": [*map(_finding, standing[:MAX_STANDING]), _more(standing, MAX_STANDING)],
        "Other findings": [*map(_summary, others[:MAX_LISTED]), _more(others)],
        "Changes": [sections.events_table(events[:MAX_LISTED]).text() if events else "", _more(events)],
        "Benchmarks": [series.text() if series.rows else ""],
        "Passed over": [*map(_wrap, passed_over_lines(history.passed_over))],
    }
    lead = [sections.headline(history), sections.coverage(history), sections.age_notice(history, time.time())]
    blocks = ["\n".join(filter(None, lead))]
    blocks += [section(title, "\n".join(filter(None, lines))) for title, lines in parts.items() if any(lines)]
    if standing:
        blocks.append(f"To accept a finding, add: --acknowledge {standing[0].id} --note 'the reason'")
    return "\n\n".join(blocks) + "\n"


def passed_over_lines(passed_over: Sequence[PassedOver]) -> list[str]:
    """Return a line for each of the last runs that were passed over."""
    lines = [escape.line(f"{each.path}: {each.reason}") for each in passed_over[-MAX_LISTED:]]
    return [*lines, more] if (more := _more(passed_over)) else lines


def _finding(finding: HistoryFinding) -> str:
    lines = [_wrap(line, "    ") for line in sections.evidence(finding)]
    return "\n".join(
        [_wrap(f"[{finding.id}] {finding.kind}: {finding.where}, {sections.period(finding)}"), *lines]
    )


def _summary(finding: HistoryFinding) -> str:
    kind = finding.kind if finding.state == "noted" else f"{finding.state} {finding.kind}"
    note = f". Note: {finding.note}" if finding.note else ""
    return "\n".join(
        [
            _wrap(f"{kind}: {finding.where}, {sections.period(finding)}"),
            _wrap(sections.evidence(finding)[0].rstrip(".") + note, "    "),
        ]
    )


def _more(items: Sequence[object], shown: int = MAX_LISTED) -> str:
    return f"And {len(items) - shown} more: see --json." if len(items) > shown else ""


def _wrap(text: str, indent: str = "") -> str:
    return wrap(text, indent, f"{indent}  ")
