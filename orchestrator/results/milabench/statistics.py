"""Compute milabench's statistics as of autumn 2024, flaws included, so that its users see familiar figures."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from orchestrator.results.milabench.events import Process
from orchestrator.results.score import geometric_mean

PASSING_FAILURE_RATE = 0.01
TRIM_FROM = 5


@dataclass(frozen=True)
class Figures:
    """The columns of milabench's table that follow from a benchmark's rates."""

    perf: float | None = None
    sem_pct: float | None = None
    std_pct: float | None = None
    score: float | None = None


def trimmed(values: Iterable[float]) -> list[float]:
    """Return the values in order, without the lowest and the highest if there are `TRIM_FROM` or more."""
    ordered = sorted(values)
    return ordered[1:-1] if len(ordered) >= TRIM_FROM else ordered


def figures(processes: Sequence[Process]) -> Figures:
    """Return a benchmark's figures from all its rates, including those of warm-up and of failed processes."""
    rates = trimmed(rate for process in processes for rate in process.rates)
    if not rates:
        return Figures()
    perf = fmean(rates)
    by_device: dict[str, list[float]] = defaultdict(list)
    for process in processes:
        if process.config and process.config.device is not None:
            by_device[str(process.config.device)] += process.rates
    total = sum(fmean(trimmed(own)) for own in by_device.values() if own) or perf
    score = total * fmean(process.succeeded for process in processes)
    if perf == 0:
        return Figures(perf=perf, score=score)
    std_pct = 100 * math.sqrt(fmean((rate / perf - 1) ** 2 for rate in rates))
    return Figures(perf, std_pct / math.sqrt(len(rates)), std_pct, score)


def peak_memory_mib(processes: Sequence[Process]) -> float | None:
    """Return the most memory that any device used, after trimming its polls."""
    by_device: dict[str, list[float]] = defaultdict(list)
    for process in processes:
        for device, polls in process.memory_mib.items():
            by_device[device] += polls
    return max((trimmed(polls)[-1] for polls in by_device.values()), default=None)


def total_score(scores_and_weights: Iterable[tuple[float | None, float]]) -> float | None:
    """Return the weighted geometric mean, in which a benchmark with no score counts as 1."""
    weighted = [(1.0 if score is None else score, weight) for score, weight in scores_and_weights if weight]
    if any(score == 0 for score, _ in weighted):
        return 0.0
    return geometric_mean(weighted)
