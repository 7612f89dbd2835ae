"""Collect a run's failures, skips and warnings, stating each once for all the benchmarks that share it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.report.severity import tone, warnings_of, worst_first
from orchestrator.results.reader import Run
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.launch import FAILURES, Status
from orchestrator.terminal import some

MAX_EVIDENCE = 8
MAX_ALIKE = 2
_FIGURE = re.compile(r"(?<![CG]PU )(?<!Node )(?<![\w.-])\d[\d.]*")  # a number, unless it is part of a name
_SEVERITY = ("bad", "warn", "quiet")
Evidence = tuple[tuple[tuple[str, ...], str], ...]


class Caveat(NamedTuple):
    """One entry of the report's "Needs attention" section: a failure, a skip or a warning."""

    kind: str
    tone: str
    evidence: Evidence
    """The evidence, as pairs of the benchmarks concerned and what was seen."""
    advice: str = ""
    log: str = ""

    @property
    def paragraphs(self) -> list[str]:
        """Return each piece of evidence as plain text, after the benchmarks that it concerns."""
        return [f"{some(names)}: {text}" if names else text for names, text in self.evidence]


def caveats(run: Run) -> list[Caveat]:
    """Return all that needs attention in a run, the gravest first."""
    found = []
    if run.problems:
        problems = _evidence(("", problem) for problem in run.problems)
        found.append(Caveat("left out", "bad", problems, "`orch verify` audits the whole folder."))
    absent: dict[Status, list[tuple[str, str]]] = defaultdict(list)
    warnings = []
    for benchmark in worst_first(run):
        name, status, reason = benchmark.name, benchmark.status, benchmark.reason or ""
        if status in FAILURES:
            found.append(Caveat(status, "bad", (((name,), reason),), log=benchmark.logs[0]))
        elif status != "ok":
            absent[status].append((name, reason))
        warnings += [(name, warning) for warning in warnings_of(benchmark, run)]
    found += [
        *_hardware_caveats(run.summary.hardware),
        *warning_caveats(warnings),
        *_declared_host_bound(run),
    ]
    found += [Caveat(status, tone(status), _evidence(reasons)) for status, reasons in absent.items()]
    return sorted(
        found, key=lambda caveat: (_SEVERITY.index(caveat.tone), caveat.kind != FlagKind.OUTLIER.word)
    )


def warning_caveats(warnings: Iterable[tuple[str, Flag]]) -> list[Caveat]:
    """Return the caveats for (benchmark name, flag) pairs, merging the flags that are alike."""
    alike: dict[tuple[str, str], dict[str, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
    for name, warning in warnings:
        evidence = warning.evidence.rstrip(".")
        alike[warning.kind, warning.advice][_FIGURE.sub("", evidence)].append((name, evidence))
    return [
        Caveat(kind, "warn", _evidence(seen for group in groups.values() for seen in _folded(group)), advice)
        for (kind, advice), groups in alike.items()
    ]


def _declared_host_bound(run: Run) -> list[Caveat]:
    """Return a note on the benchmarks that the catalog declares host-bound, with what was measured of it."""
    kind, seen = FlagKind.HOST_BOUND.word, []
    for benchmark in run.summary.benchmarks:
        if benchmark.status == "ok" and (reason := run.plan.benchmark(benchmark.name).host_bound):
            measured = (f" Here, {flag.evidence}." for flag in benchmark.warnings if flag.kind == kind)
            seen.append((benchmark.name, f"by its nature, since {reason.rstrip('.')}.{''.join(measured)}"))
    advice = "Such a figure measures the host more than the accelerator."
    return [Caveat(kind, "quiet", _evidence(seen), advice)] if seen else []


def _hardware_caveats(flags: Iterable[Flag]) -> list[Caveat]:
    alike = defaultdict(list)
    for flag in flags:
        alike[flag.kind, flag.advice].append(("", f"{flag.evidence}."))
    grave = (FlagKind.DEVICE_LOST.word, FlagKind.WORN_MEMORY.word)
    return [
        Caveat(kind, "bad" if kind in grave else "warn", _evidence(seen), advice)
        for (kind, advice), seen in alike.items()
    ]


def _folded(group: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return a group's evidence. If many texts differ only in their numbers, the first stands for all."""
    if len({text for _, text in group}) <= MAX_ALIKE:
        return [(name, f"{text}.") for name, text in group]
    first, example = group[0]
    return [
        (name, f"{example}. That is {first}; the others differ only in the figures.") for name, _ in group
    ]


def _evidence(seen: Iterable[tuple[str, str]]) -> Evidence:
    names_by_text: dict[str, list[str]] = defaultdict(list)
    for name, text in seen:
        names_by_text[text] += [name] if name else []
    evidence = [(tuple(names), text) for text, names in names_by_text.items()]
    if len(evidence) > MAX_EVIDENCE:
        rest = evidence[MAX_EVIDENCE - 1 :]
        others = tuple(dict.fromkeys(name for names, _ in rest for name in names))
        evidence[MAX_EVIDENCE - 1 :] = [(others, f"{len(rest)} more like these.")]
    return tuple(evidence)
