"""`--time-budget`: what to run first, and when to stop."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.nodes import slurm
from orchestrator.results.plan import Plan, PlannedTrial

CLOSING_SECONDS = 45.0
"""Kept back from a job's time, for stopping the launches and writing the report."""


@dataclass(frozen=True)
class Budget:
    deadline: float = float("inf")
    """On the monotonic clock."""

    @classmethod
    def of(cls, seconds: float | None) -> Budget:
        """By default, the time that the Slurm job has left."""
        if seconds is None and (left := slurm.seconds_left(os.environ)) is not None:
            seconds = left - min(CLOSING_SECONDS, left / 4)
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def ordered(self, plan: Plan, trials: Sequence[PlannedTrial]) -> list[PlannedTrial]:
        """Against a deadline, each pass begins with the benchmarks that the score needs."""
        if self.deadline == float("inf"):
            return list(trials)
        return sorted(trials, key=lambda trial: (trial.repeat, plan.benchmark(trial.benchmark).weight == 0))
