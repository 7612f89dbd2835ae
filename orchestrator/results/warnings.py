"""Collect a benchmark's warnings: one for each kind of launch flag, and those that only its trials show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from orchestrator.results.estimates import Namer
from orchestrator.results.trials import Trial
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.summary import Figures
from orchestrator.terminal import some

NAMED_PLACES = 4
TRIAL_SPREAD = 2
"""Trials are noisy when their standard deviation is over this many times the target error."""


def launch_warnings(results: Sequence[LaunchResult], where: Namer) -> Iterator[Flag]:
    """Yield a flag of each kind, with the first launch's evidence, how many launches had it, and where."""
    everywhere = {where(result) for result in results}
    for kind in dict.fromkeys(flag.kind for result in results for flag in result.flags):
        flagged = [result for result in results if any(flag.kind == kind for flag in result.flags)]
        flags = [flag for flag in flagged[0].flags if flag.kind == kind]
        evidence = "; ".join(flag.evidence.rstrip(".") for flag in flags[:NAMED_PLACES])
        places = list(dict.fromkeys(map(where, flagged)))
        if len(results) > 1:
            evident = len(places) == len(everywhere) or (len(places) == 1 and evidence.startswith(places[0]))
            on = "" if evident else f", on {some(places, NAMED_PLACES)}"
            evidence += f" ({len(flagged)} of {len(results)} launches{on})"
        yield flags[0].model_copy(update={"evidence": evidence})


def smaller_job_warnings(trials: Sequence[Trial], unit: str) -> Iterator[Flag]:
    """Yield the result of each job that went on without a lost node, since no table has it."""
    found: dict[tuple[str, int], list[float]] = defaultdict(list)
    for trial in trials:
        for result in trial.results:
            if result.smaller_job and result.perf:
                lost = ", ".join(node for node in trial.nodes if node not in result.smaller_job)
                found[lost, len(result.smaller_job)].append(result.perf)
    for (lost, nodes), rates in found.items():
        yield FlagKind.SMALLER_JOB(f"without {lost}, the other {nodes} nodes gave {fmean(rates):.5g} {unit}")


def trial_warnings(trials: Sequence[Trial], figures: Figures, target_error: float) -> Iterator[Flag]:
    """Yield a flag if a trial had to be retried, and one if the trials' rates disagree."""
    if earlier := [failure for trial in trials for failure in trial.earlier_failures]:
        first = earlier[0]
        reason = (first.reason or "no reason is recorded").rstrip(".")
        yield FlagKind.RETRIED(f"an earlier attempt, {first.path}, ended as {first.status}: {reason}")
    rates = [trial.perf for trial in figures.trials if trial.perf]
    is_noisy = len(rates) > 1 and stdev(rates) > TRIAL_SPREAD * target_error * fmean(rates)
    if figures.status == "ok" and is_noisy:
        yield FlagKind.NOISY(f"its {len(rates)} trials range from {min(rates):.5g} to {max(rates):.5g}")
