"""Collect each trial's last attempt, and check its launches against each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from orchestrator.schema.launch import FAILURES
from orchestrator.schema.plan import Plan, PlannedTrial
from orchestrator.schema.result import LaunchResult

FIRST_LOSS_TOLERANCE = 0.02
"""The relative gap allowed between first losses. It covers a few bf16 roundings, of 0.4% to 0.8% each."""
FIRST_LOSS_FLOOR = 1e-3
"""The absolute gap allowed between first losses, which matters when they are near zero."""


@dataclass(frozen=True)
class Trial:
    """The launches that count in one planned trial, or in all the groups of one repeat."""

    repeat: int
    results: tuple[LaunchResult, ...]
    missing: tuple[str, ...]
    """The node of each planned launch that has no result."""
    earlier_failures: tuple[LaunchResult, ...]
    group: int = 0
    nodes: tuple[str, ...] = ()
    """The nodes on which the trial was planned to run."""
    score_divisor: int = 1
    """The number that turns the rate of one of its multi-node jobs into the rate of one node."""

    def by_node(self) -> dict[str, Trial]:
        results: dict[str, list[LaunchResult]] = {node: [] for node in self.missing}
        for result in self.results:
            results.setdefault(result.node, []).append(result)
        return {
            node: replace(self, results=tuple(found), missing=(node,) * self.missing.count(node))
            for node, found in results.items()
        }


def collect_trials(plan: Plan, results: Iterable[LaunchResult]) -> dict[str, list[Trial]]:
    """Return each benchmark's trials, in the plan's order."""
    attempts = defaultdict(list)
    for result in results:
        attempts[result.trial_key].append(result)
    trials: dict[str, list[Trial]] = {benchmark.name: [] for benchmark in plan.benchmarks}
    layouts = {benchmark.name: benchmark.layout for benchmark in plan.benchmarks}
    for planned in sorted(plan.trials, key=lambda trial: (trial.repeat, trial.group)):
        if layout := layouts.get(planned.benchmark):
            trial = _last_attempt(planned, attempts[planned.key])
            if layout == "multi-node" and plan.scoring > 1:
                trial = replace(trial, score_divisor=len(planned.launches))
            if layout == "per-device":
                trial = replace(trial, results=check_first_losses(trial.results))
            trials[planned.benchmark].append(trial)
    searches = {benchmark.name for benchmark in plan.benchmarks if benchmark.seeks_best_case}
    # A benchmark that is scored by its best case gains nothing by leaving one out.
    return {name: own if name in searches else _check_cases(own) for name, own in trials.items()}


def by_repeat(trials: Sequence[Trial]) -> list[Trial]:
    """Merge the groups of each repeat, so that intervals are over repeats and not over groups."""
    merged: dict[int, Trial] = {}
    for trial in trials:
        if (first := merged.setdefault(trial.repeat, trial)) is not trial:
            merged[trial.repeat] = replace(
                first,
                results=first.results + trial.results,
                missing=first.missing + trial.missing,
                earlier_failures=first.earlier_failures + trial.earlier_failures,
            )
    return list(merged.values())


def check_first_losses(copies: Sequence[LaunchResult]) -> tuple[LaunchResult, ...]:
    """Mark as invalid each copy whose first loss stands apart, since copies with one seed take the same step.

    Random streams differ between device models, so only copies on one model are compared. Where there is no
    majority to tell the sound from the faulty, all are invalid.
    """
    losses: dict[tuple[str, ...], dict[int, float]] = defaultdict(dict)
    for position, copy in enumerate(copies):
        if copy.status == "ok" and copy.facts.first_loss is not None:
            losses[tuple(device.name for device in copy.devices)][position] = copy.facts.first_loss
    checked = list(copies)
    for group in losses.values():
        middle, low, high = median(group.values()), min(group.values()), max(group.values())
        tolerance = max(FIRST_LOSS_TOLERANCE * abs(middle), FIRST_LOSS_FLOOR)
        if high - low <= tolerance:
            continue
        apart = [position for position, loss in group.items() if abs(loss - middle) > tolerance / 2]
        for position in apart if 2 * len(apart) < len(group) else group:
            reason = (
                f"The check first-loss failed: this copy began at a loss of {group[position]:.5g}, and copies "
                f"with the same seed range from {low:.5g} to {high:.5g}."
            )
            checked[position] = _invalid(copies[position], "first-loss", reason)
    return tuple(checked)


def _check_cases(trials: list[Trial]) -> list[Trial]:
    """Mark as invalid each launch that lacks a case of another's, since it could gain by leaving out a slow one."""
    found = (result.measurement for trial in trials for result in trial.results if result.measurement)
    if not (every := dict.fromkeys(case for measurement in found for case in measurement.cases)):
        return trials

    def checked(result: LaunchResult) -> LaunchResult:
        own = set(result.measurement.cases if result.measurement else every)
        if not (lacking := [case for case in every if case not in own]):
            return result
        reason = (
            f"The check same-cases failed: it lacks the case {lacking[0]}, which another launch measured."
        )
        return _invalid(result, "same-cases", reason)

    return [replace(trial, results=tuple(map(checked, trial.results))) for trial in trials]


def _invalid(result: LaunchResult, check: str, reason: str) -> LaunchResult:
    verdict = {"status": "invalid", "reason": reason, "failed_check": check, "measurement": None}
    return result.model_copy(update=verdict)


def _last_attempt(planned: PlannedTrial, attempts: Sequence[LaunchResult]) -> Trial:
    last = max((result.attempt for result in attempts), default=0)
    by_slot = {result.slot: result for result in attempts if result.attempt == last}
    return Trial(
        repeat=planned.repeat,
        results=tuple(by_slot[slot] for slot in range(len(planned.launches)) if slot in by_slot),
        missing=tuple(launch.node for slot, launch in enumerate(planned.launches) if slot not in by_slot),
        earlier_failures=tuple(r for r in attempts if r.attempt < last and r.status in FAILURES),
        group=planned.group,
        nodes=tuple(dict.fromkeys(launch.node for launch in planned.launches)),
    )
