"""Define what a contract requires of a run. `analysis` derives the requirements, and `execution` meets them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from orchestrator.harness.spec import Measure
from orchestrator.harness.warmup import MAX_SECONDS as MAX_WARMUP_SECONDS
from orchestrator.schema.contract import Contract
from orchestrator.schema.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """The settings of `orch run` that a contract fixes. None leaves a setting to the suite or the user."""

    benchmarks: tuple[str, ...]
    """Those that the contract names, or else the baseline's that have a result. Empty for the whole suite."""
    pair_test: str | None
    """The benchmark to add if the contract needs pairs of nodes tested, and none of the others does that."""
    score: str | None
    """A named score, whose benchmarks are needed too."""
    whole_score: bool
    """Whether the suite's weighted benchmarks are needed too, for a clause about the run's `score`."""
    size: str | None
    seed: int | None
    repeats: int | None
    """The least number of trials of each benchmark."""
    nodes_per_job: int | None
    like: Plan | None
    """The baseline's plan, whose arguments, variants and measuring rules each benchmark must keep."""
    like_release: str
    """The orch that made the baseline."""
    contract: Contract

    def duration_seconds(self, benchmark: str, measure: Measure) -> float | None:
        """Return the `--duration` that a benchmark needs, or None if `measure` already runs long enough."""
        least = self.contract.terms_of(benchmark).min_duration_seconds
        if least is None or least <= assured_seconds(measure):
            return None
        return math.ceil(least + min(least, MAX_WARMUP_SECONDS))


def assured_seconds(measure: Measure) -> float:
    """Return the time that a launch measures for at least, after the longest warm-up that can be cut."""
    if (duration := measure.duration_seconds) is None:
        return measure.min_seconds
    return duration - min(duration / 2, MAX_WARMUP_SECONDS)
