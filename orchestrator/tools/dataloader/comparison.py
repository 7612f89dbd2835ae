"""Compare data loaders. One is named the best only if its interval is clear of every other's."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from orchestrator.harness.t_distribution import mean_interval
from orchestrator.schema.metric import Interval
from orchestrator.tools.dataloader.result import BenchmarkResult

QUALITIES = {"fastest": "speed", "leanest": "memory", "quickest_to_build": "construction time"}
SINGLE_RUN_FACTOR = 1.25
"""One run gives no interval for its memory or construction time, so each may be off by this factor."""
MEMORY_RESOLUTION_MB = 2.0
BUILD_RESOLUTION_SECONDS = 0.01


@dataclass(frozen=True)
class LoaderStanding:
    """One config's figures, over its runs."""

    name: str
    runs: int
    samples_per_second: float | None
    samples_per_second_ci95: Interval | None
    """The rate's 95% interval, by Student's t over runs, or by batch means within a single run."""
    peak_memory_mb: float
    peak_memory_range_mb: Interval | None
    instantiation_time_seconds: float | None
    instantiation_time_range_seconds: Interval | None
    cache_state: str


def standings(results: Iterable[BenchmarkResult]) -> list[LoaderStanding]:
    """Return a standing for each config, the highest rate first."""
    configs: list[list[BenchmarkResult]] = []
    for result in results:
        # Configs may share a name, so only a later run joins the one before it.
        if result.run_number > 1 and configs and configs[-1][-1].config_name == result.config_name:
            configs[-1].append(result)
        else:
            configs.append([result])
    return sorted(map(_standing, configs), key=lambda row: -(row.samples_per_second or 0))


def winners_and_ties(rows: Iterable[LoaderStanding]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return the clear winner of each title that has one, and the leaders of each that is too close to call.

    A leader is a loader that no other clearly beats. One with no rate takes no part.
    """
    measured = [row for row in rows if row.samples_per_second]
    costs: dict[str, Callable[[LoaderStanding], Interval | None]] = {
        "fastest": _negated_rate,
        "leanest": lambda row: row.peak_memory_range_mb,
        "quickest_to_build": lambda row: row.instantiation_time_range_seconds,
    }
    leaders = {}
    for title, cost_of in costs.items():
        if entrants := [(row.name, cost) for row in measured if (cost := cost_of(row))]:
            best_high = min(high for _, (_, high) in entrants)
            leaders[title] = [name for name, (low, _) in entrants if low <= best_high]
    winners = {title: names[0] for title, names in leaders.items() if len(names) == 1}
    return winners, {title: names for title, names in leaders.items() if title not in winners}


def _negated_rate(row: LoaderStanding) -> Interval:
    low, high = row.samples_per_second_ci95 or (0, math.inf)  # with no interval, it could be anything
    return -high, -low


def _standing(runs: Sequence[BenchmarkResult]) -> LoaderStanding:
    rates = [rate for run in runs if (rate := run.samples_per_second)]
    builds = [seconds for run in runs if (seconds := run.instantiation_time_seconds) is not None]
    interval = mean_interval(rates) if len(runs) > 1 else runs[0].samples_per_second_ci95
    return LoaderStanding(
        name=runs[0].config_name if len(runs) > 1 else runs[0].name,
        runs=len(runs),
        samples_per_second=fmean(rates) if rates else None,
        samples_per_second_ci95=(max(0.0, interval[0]), interval[1]) if interval else None,
        peak_memory_mb=max(run.peak_memory_mb for run in runs),
        peak_memory_range_mb=_likely_range([run.peak_memory_mb for run in runs], MEMORY_RESOLUTION_MB),
        instantiation_time_seconds=fmean(builds) if builds else None,
        instantiation_time_range_seconds=_likely_range(builds, BUILD_RESOLUTION_SECONDS),
        cache_state=", ".join(dict.fromkeys(run.cache_state for run in runs)),
    )


def _likely_range(values: Sequence[float], resolution: float) -> Interval | None:
    """Return the 95% interval of a cost's mean, widened by the least difference that can be measured."""
    if not values:
        return None
    low, high = mean_interval(values) or (values[0] / SINGLE_RUN_FACTOR, values[0] * SINGLE_RUN_FACTOR)
    return max(0.0, low - resolution), high + resolution
