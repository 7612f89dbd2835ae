"""A benchmark's warnings: its launches' flags, one of each kind, and those that only its trials can show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from orchestrator.results.figures import Namer
from orchestrator.results.flags import Flag, FlagKind
from orchestrator.results.result import LaunchResult
from orchestrator.results.summary import Figures
from orchestrator.results.trials import Trial

NAMED_PLACES = 4
TRIAL_SPREAD = 2
"""Trials are noisy when their standard deviation is over this many times the target error."""


def launch_warnings(results: Sequence[LaunchResult], where: Namer) -> Iterator[Flag]:
    """The first of each kind, with how many launches had one, and where."""
    flagged: dict[str, dict[str, tuple[LaunchResult, Flag]]] = defaultdict(dict)
    for result in results:
        for flag in result.flags:
            flagged[flag.kind].setdefault(result.launch, (result, flag))
    everywhere = {where(result) for result in results}
    for launches in flagged.values():
        _, first = next(iter(launches.values()))
        if len(results) == 1:
            yield first
            continue
        places = list(dict.fromkeys(where(result) for result, _ in launches.values()))
        more = f" and {len(places) - NAMED_PLACES} more" if len(places) > NAMED_PLACES else ""
        on = "" if len(places) == len(everywhere) else f", on {', '.join(places[:NAMED_PLACES])}{more}"
        evidence = f"{first.evidence.rstrip('.')} ({len(launches)} of {len(results)} launches{on})"
        yield first.model_copy(update={"evidence": evidence})


def trial_warnings(trials: Sequence[Trial], figures: Figures, target_error: float) -> Iterator[Flag]:
    if earlier := [failure for trial in trials for failure in trial.earlier_failures]:
        first = earlier[0]
        reason = (first.reason or "no reason is recorded").rstrip(".")
        yield FlagKind.RETRIED(f"an earlier attempt, {first.path}, ended as {first.status}: {reason}")
    rates = [trial.perf for trial in figures.trials if trial.perf]
    if (
        figures.status == "ok"
        and len(rates) > 1
        and stdev(rates) > TRIAL_SPREAD * target_error * fmean(rates)
    ):
        yield FlagKind.NOISY(f"its {len(rates)} trials range from {min(rates):.5g} to {max(rates):.5g}")
