"""Predict which scores a plan will give, and how long it will take."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from orchestrator.schema.plan import Plan, PlannedBenchmark, PlannedTrial

LIKELY_STARTUP_SECONDS = 45.0
"""An allowance for imports, building the model and the checks. It was not measured on an accelerator."""
LIKELY_DEBUG_STARTUP_SECONDS = 10.0
LIKELY_COMPILE_SECONDS = 120.0
LIKELY_HEAT_SECONDS = 122.0
LIKELY_NODE_HEAT_SECONDS = 144.0
"""The mean heating of one L40S, and of eight that wait for each other, as `benchmarks.accuracy` simulates it."""
WARM_UP_FACTOR = 1.5
"""The likely measuring time of a steady benchmark, warm-up included, as a multiple of its shortest window."""


class ScoreForecast(NamedTuple):
    """A prediction of whether a run will get a score, if all that it runs succeeds."""

    name: str
    """The name of a named score, or `score` for the run's own."""
    obstacle: str | None = None
    """The reason that the run will not get the score, in whole sentences."""


class TimeForecast(NamedTuple):
    """A prediction of how long some trials will take, one after another. It leaves out building images."""

    likely_seconds: float
    worst_seconds: float
    """The time if every launch and every retry runs to its time limit."""


def forecast_scores(plan: Plan) -> list[ScoreForecast]:
    """Return the run's own score and then each named score, with the reason if it will be absent."""
    weighted = [benchmark.name for benchmark in plan.benchmarks if benchmark.weight > 0]
    own = ScoreForecast("score", obstacle(plan, weighted) if weighted else "No benchmark has a weight.")
    return [own, *(ScoreForecast(score.name, obstacle(plan, score.weights)) for score in plan.scores)]


def obstacle(plan: Plan, needed: Iterable[str]) -> str | None:
    """Return why the plan will not run all these benchmarks, or None if it will."""
    skips = {benchmark.name: benchmark.skipped for benchmark in plan.benchmarks}
    if not (lacking := [name for name in needed if name not in skips or skips[name]]):
        return None
    first, others = lacking[0], len(lacking) - 1
    subject = f"{first} and {others} more are" if others else f"{first} is"
    if not (reason := skips.get(first)):
        return f"{subject} not {'run' if others else 'selected'}."
    cause = reason.partition(". ")[0].rstrip(".")  # without the remedy, which the skip itself shows
    return f"{subject} skipped ({cause[0].lower()}{cause[1:]})."


def forecast_time(plan: Plan, trials: Sequence[PlannedTrial]) -> TimeForecast:
    """Return the likely time and the worst case of some of a plan's trials."""
    turns = [(plan.benchmark(each.benchmark), each) for each in {each.turn: each for each in trials}.values()]
    return TimeForecast(
        likely_seconds=sum(_likely_seconds(benchmark, trial) for benchmark, trial in turns),
        worst_seconds=sum(b.limits.total_seconds for b, _ in turns) * (1 + plan.request.retries),
    )


def _likely_seconds(benchmark: PlannedBenchmark, trial: PlannedTrial) -> float:
    measure, likely = benchmark.measure, benchmark.likely
    usual = LIKELY_DEBUG_STARTUP_SECONDS if benchmark.size == "debug" else LIKELY_STARTUP_SECONDS
    startup = likely.startup_seconds or usual
    if benchmark.tool:  # it decides itself how long it measures
        return min(startup + likely.cases * (likely.case_seconds or 0), benchmark.limits.total_seconds)
    compiling = likely.compile_seconds or (LIKELY_COMPILE_SECONDS if "compile" in benchmark.variant else 0)
    is_alone = sum(len(launch.positions) for launch in trial.launches) == 1
    heating = min(measure.max_heat_seconds, LIKELY_HEAT_SECONDS if is_alone else LIKELY_NODE_HEAT_SECONDS)
    window = likely.case_seconds or min(WARM_UP_FACTOR * measure.min_seconds, measure.max_seconds)
    measuring = likely.cases * (measure.duration_seconds or window)
    return min(startup + compiling + heating + measuring, benchmark.limits.total_seconds)
