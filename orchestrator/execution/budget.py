"""Decide what to run first under `--time-budget`, and when to stop."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.backends.nodes import slurm
from orchestrator.execution.resume import unfinished
from orchestrator.results.writer import RunFolder
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.plan import Plan, PlannedTrial
from orchestrator.terminal import Progress

CLOSING_SECONDS = 45.0
"""Kept back from a job's time, for stopping the launches and writing the report."""


@dataclass(frozen=True)
class Budget:
    """The time by which a run must have ended."""

    deadline: float = float("inf")
    """On the monotonic clock."""

    @classmethod
    def of(cls, seconds: float | None) -> Budget:
        """Return a budget that starts now. Without `seconds`, it is the time that the Slurm job has left."""
        if seconds is None and (left := slurm.seconds_left(os.environ)) is not None:
            seconds = left - min(CLOSING_SECONDS, left / 4)
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    @property
    def is_set(self) -> bool:
        return self.deadline < float("inf")

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def ordered(self, plan: Plan, trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
        """Return the trials in running order. Against a deadline, each repeat begins with those that are scored."""
        if not self.is_set:
            return list(trials)
        return sorted(trials, key=lambda trial: (trial.repeat, not plan.is_scored(trial.benchmark)))


UNLIMITED = Budget()


def drop_incomplete_repeats(folder: RunFolder, progress: Progress) -> None:
    """Remove the repeats that the time budget cut short, so that the run still gets a score.

    `--resume` restores them.
    """
    run = folder.read()
    if not (left := unfinished(run, retry_failed=False)):
        return
    cut = min(trial.repeat for trial in left)
    if cut > 1 and not any(r.repeat >= cut and r.status in FAILURES for r in (*run.results, *run.counted)):
        folder.write_plan(folder.plan.with_repeats(cut - 1))
        progress.say(f"Repeat {cut} could not be finished, so the run counts {cut - 1}.")
