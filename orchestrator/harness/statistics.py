"""Turn samples into a rate and its confidence interval.

The meter stops on these figures, and orch reports the same ones.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, dropwhile, takewhile
from statistics import median_low

from orchestrator.harness.heating import rate_gap
from orchestrator.harness.sample import Sample, rate, split, total
from orchestrator.harness.t_distribution import t_quantile
from orchestrator.harness.warmup import stall_cycles, warmup_length

__all__ = ["METHOD", "RateEstimate", "Sample", "cold_rate", "estimate", "rate", "split"]

METHOD = 3
"""The version of these rules, which a run records so that its figures can be recomputed.

Version 2 took a freeze in the first half for warm-up, and its interval left out thermal drift. Version 1 gave the
same rates as 2. It knew no cases or observations, and weighted a plain metric by time.
"""

ALWAYS_HEATS_METHOD = 3
"""Before this version, a launch was not heated if another had ended within a minute."""

BATCH_COUNTS = (5, 20)
"""The numbers of batches that the interval is computed from; the wider interval counts.

Few long batches see slow noise. Many short ones keep a lucky few from passing for precision.
"""
MIN_CYCLES = 3
GAP_DEVIATIONS = 1.3
COLD_SECONDS = 5.0
WARM_FACTOR = 1.05


@dataclass(frozen=True, kw_only=True)
class RateEstimate:
    """A launch's rate over its window, which is its measured samples after warm-up.

    `error`, `sem`, `std`, `drift` and `unsettled` are fractions of the rate.
    """

    rate: float
    error: float | None
    """Half the width of the 95% interval."""
    sem: float | None
    std: float | None
    """The standard deviation of single samples."""
    drift: float | None
    """The rate of the window's second half less that of its first."""
    unsettled: float = 0.0
    """The part of `error` that allows for the devices not having reached their final temperature."""
    warmup_samples: int
    warmup_seconds: float
    samples: int
    steps: int
    units: float
    seconds: float

    @property
    def ci95(self) -> tuple[float, float] | None:
        if self.error is None:
            return None
        return max(0.0, self.rate * (1 - self.error)), self.rate * (1 + self.error)


def estimate(
    samples: Sequence[Sample], method: int = METHOD, *, began_cold: bool = False
) -> RateEstimate | None:
    """Return the rate after warm-up, or None if nothing was measured. `samples` are those of all phases.

    The interval allows for thermal drift if the launch was heated, or if it `began_cold` and was not. Units and
    seconds must be positive and finite, which `sample_checks` tests.
    """
    if not (measured := [sample for sample in samples if sample.phase == "measure"]):
        return None
    if method < 3:
        return estimate_after(measured, warmup_length(measured, keeps_freezes=False))
    before = list(takewhile(lambda sample: sample.phase != "measure", samples))
    found = estimate_after(measured, warmup_length(measured, before=before))
    if len(cycles := stall_cycles(measured[found.warmup_samples :])) >= MIN_CYCLES:
        found = _with_error_of_cycles(found, estimate_after(cycles, 0))
    if found.error is None or not (began_cold or any(sample.phase == "heat" for sample in before)):
        return found
    loaded = [*before, *measured]
    end_seconds = total(loaded[1:]).seconds
    gap = rate_gap(loaded, (max(0.0, end_seconds - found.seconds), end_seconds))
    unsettled = abs(gap.mean) + GAP_DEVIATIONS * gap.deviation
    return replace(found, error=found.error + unsettled, unsettled=unsettled)


def estimate_after(measured: Sequence[Sample], warmup_samples: int) -> RateEstimate:
    """Return the rate of the samples that follow the first `warmup_samples`."""
    window = measured[warmup_samples:]
    whole = total(window)
    error = sem = std = drift = None
    if len(window) > 1:
        error, sem = max(_batch_error(window, count) for count in BATCH_COUNTS)
        std = _spread(window)
        first, second = split(window, 2)
        drift = (rate(second) - rate(first)) * whole.pace
    return RateEstimate(
        rate=whole.units / whole.seconds,
        error=error,
        sem=sem,
        std=std,
        drift=drift,
        warmup_samples=warmup_samples,
        warmup_seconds=total(measured[:warmup_samples]).seconds,
        samples=len(window),
        steps=whole.steps,
        units=whole.units,
        seconds=whole.seconds,
    )


def cold_rate(samples: Sequence[Sample]) -> float | None:
    """Return the rate in the first seconds of heating, after software warm-up, or None without heating."""
    heated = [sample for sample in samples if sample.phase == "heat"][1:]
    if not heated:
        return None
    slow = WARM_FACTOR * median_low(sample.pace for sample in heated[len(heated) // 2 :])
    warm = list(dropwhile(lambda sample: sample.pace > slow, heated))
    return rate(warm[: 1 + bisect_left(list(accumulate(sample.seconds for sample in warm)), COLD_SECONDS)])


def _with_error_of_cycles(found: RateEstimate, cycles: RateEstimate) -> RateEstimate:
    """Return the estimate with the interval of its whole cycles of stalls, which are a pattern and not noise."""
    error = (cycles.error or 0) + abs(found.rate / cycles.rate - 1)  # The window's ends are in no cycle.
    if found.error is None or found.error <= error:
        return found
    return replace(found, error=error, sem=cycles.sem, drift=cycles.drift)


def _batch_error(window: Sequence[Sample], count: int) -> tuple[float, float]:
    """Return the half-width of the interval by the method of batch means, and its standard error."""
    batches = [total(batch) for batch in split(window, count)]
    sem = _spread(batches) / math.sqrt(len(batches))
    return sem * t_quantile(0.975, len(batches) - 1), sem


def _spread(samples: Sequence[Sample]) -> float:
    """Return the samples' relative standard deviation, allowing for their different amounts of work."""
    whole = total(samples)
    pace, mean_seconds = whole.pace, whole.seconds / len(samples)
    squares = math.fsum([((sample.seconds - sample.units * pace) / mean_seconds) ** 2 for sample in samples])
    return math.sqrt(squares / (len(samples) - 1))
