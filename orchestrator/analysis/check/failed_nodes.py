"""Remove the failed nodes from a run, so that the speed of the others can still be judged."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from orchestrator.results.reader import Run
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.plan import PlannedTrial, TrialKey


def without_failures(run: Run) -> Run:
    """Return the run as if each failed benchmark had been planned only on the nodes or groups that finished it."""
    sound = {
        b.name: {part.node for part in b.nodes if part.status == "ok"}
        | {part.group for part in b.groups if part.status == "ok"}
        for b in run.summary.benchmarks
        if b.status in FAILURES
    }
    if not (sound := {name: parts for name, parts in sound.items() if parts}):
        return run
    trials: list[PlannedTrial] = []
    slots: dict[TrialKey, dict[int, int]] = defaultdict(dict)
    for trial in run.plan.trials:
        parts = sound.get(trial.benchmark)
        kept = [
            slot
            for slot, launch in enumerate(trial.launches)
            if parts is None or trial.group in parts or launch.node in parts
        ]
        if kept:
            slots[trial.key] = {old: new for new, old in enumerate(kept)}
            trials.append(trial.model_copy(update={"launches": tuple(trial.launches[at] for at in kept)}))
    results = tuple(
        result.model_copy(update={"slot": slots[result.trial_key][result.slot]})
        for result in run.results
        if result.slot in slots[result.trial_key]
    )
    plan = run.plan.model_copy(update={"trials": tuple(trials)})
    return replace(run, plan=plan, results=results, _source=run)
