"""Decide when a launch's devices are hot, and estimate the thermal drift that its rate still has."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from itertools import accumulate, pairwise
from statistics import median

from orchestrator.harness.sample import Sample, split, total
from orchestrator.harness.settling import Gap, remaining_gap
from orchestrator.harness.spec import Measure
from orchestrator.harness.warmup import recurring_stalls

WARMING, HOT = "warming", "hot"
"""orch's signals that it has temperature readings of the launch's devices, and that these have become level."""
MIN_SECONDS = 60.0
MIN_HOT_SECONDS = 20.0
"""The least heating if the readings show the devices hot."""
MIN_STEPS, MIN_STEPS_SECONDS = 200, 120.0
"""Software warms up by the step, and may do so at a flat rate. So heating lasts this many steps, or this long."""
LEVEL_SHARE = 0.25
"""The rate is level when its drift to come is under this share of the target error."""
DOUBT_DEVIATIONS = 0.7
LOOK_SECONDS = 3.0
BATCHES = 20
SKIPPED_SHARE = 0.15
"""The fit leaves out this much of the start, when the chip itself heats, far faster than its heat sink."""
USUAL_DROOP = 0.05
RESOLUTION = 1e-4
WARM_UP_SHORTFALL = 0.005


class Heating:
    """Follows the samples of the heating, and says when it may end."""

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._samples: list[Sample] = []
        self._seconds = self._next_look = 0.0
        self._steps = 0

    def is_done(self, sample: Sample, heard: Container[str]) -> bool:
        """Return whether heating ends with this sample, given orch's signals so far."""
        if self._samples:  # The first step compiles, which heats nothing.
            self._seconds, self._steps = self._seconds + sample.seconds, self._steps + sample.steps
        self._samples.append(sample)
        if self._seconds >= self._measure.max_heat_seconds:
            return True
        is_hot = HOT in heard
        if self._seconds < max(MIN_HOT_SECONDS if is_hot else MIN_SECONDS, self._next_look):
            return False
        # A rate can be flat until the chip reaches its limit of power or temperature, and only then fall.
        if (WARMING in heard and not is_hot) or (
            self._steps < MIN_STEPS and self._seconds < MIN_STEPS_SECONDS
        ):
            return False
        self._next_look = self._seconds + LOOK_SECONDS
        gap = rate_gap(self._samples, (self._seconds, self._seconds + self._measure.min_seconds))
        # Noise can hide a drift. If the temperature is level too, it gets the benefit of the doubt.
        doubt = 0 if is_hot else DOUBT_DEVIATIONS * gap.deviation
        return math.hypot(gap.mean, doubt) < LEVEL_SHARE * self._measure.target_error


def rate_gap(samples: Sequence[Sample], during: tuple[float, float]) -> Gap:
    """Return by what fraction the rate `during` a span is above the one that it will settle at.

    `samples` are all of a launch's so far, and time counts from the end of the first.
    """
    return remaining_gap(_levels(samples[1:]), during, usual_gap=USUAL_DROOP, resolution=RESOLUTION)


def _levels(samples: Sequence[Sample]) -> list[tuple[float, float]]:
    """Return the time and the logarithm of the rate of batches of samples, without stalls and software warm-up."""
    if not samples:
        return []
    ends = list(accumulate(sample.seconds for sample in samples))
    stalls = set(recurring_stalls(samples))  # They say nothing of heat, and would drown what does.
    smooth = [index for index in range(len(samples)) if index not in stalls]

    def batches(after_seconds: float) -> list[tuple[float, float]]:
        found = []
        for batch in split([index for index in smooth if ends[index] > after_seconds], BATCHES):
            middle = (ends[batch[0]] - samples[batch[0]].seconds + ends[batch[-1]]) / 2
            found.append((middle, -math.log(total([samples[index] for index in batch]).pace)))
        return found

    levels = batches(SKIPPED_SHARE * ends[-1])
    if slow := _slow_start(levels):
        return batches(levels[min(slow + 1, len(levels) - 1)][0])
    return levels


def _slow_start(levels: Sequence[tuple[float, float]]) -> int:
    """Return how many of the first batches are clearly slower than the fastest. Heat can't explain those."""
    if len(levels) < 3:
        return 0
    values = [value for _, value in levels]
    noise = median(abs(later - earlier) for earlier, later in pairwise(values))
    least = max(values) - max(WARM_UP_SHORTFALL, 4 * noise)
    return next(index for index, value in enumerate(values) if value >= least)
