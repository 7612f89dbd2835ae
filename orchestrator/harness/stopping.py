"""Decide when a launch heats its devices, waits for other launches, measures and stops.

It reads no clock, only samples and signals, so a simulation can drive it.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Container, Mapping
from dataclasses import replace
from statistics import median_low

from orchestrator.harness.heating import Heating
from orchestrator.harness.sample_checks import flags, is_sound
from orchestrator.harness.spec import Measure
from orchestrator.harness.statistics import RateEstimate, Sample, estimate

MAX_PAUSE_SECONDS = 3.0
"""A launch's later case heats again if its first step ends more than this long after the case before it.

An idle L40S loses a third of its rise in temperature in this time.
"""
MIN_SAMPLES = 3
"""Measured even past the limit, so that a slow first step can't be the whole result."""
SAMPLES_AT_LIMIT = 720
GROUP_SECONDS = (0.15, 5.0)
GROUP_GROWTH = 8
LOOK_SPACING = 1.08
"""The rules are applied each time a phase has grown by this factor: few looks cost and bias little."""


class StoppingRule:
    """A state machine that gives each sample its phase (heat, hold or measure) and says when to stop."""

    def __init__(self, measure: Measure, *, pause_seconds: float = math.inf, handshake: bool = False) -> None:
        """Start the rule for one case. `pause_seconds` is the time since the previous case ended, if there was one."""
        self.phase = ""
        """The phase of the next sample, once there has been a first."""
        self.measured: list[Sample] = []
        self.said: set[str] = set()
        """The signals that are due to orch so far: `ready`, and later `enough`."""
        self.running = True
        self.group_steps = 1
        """How many steps the next sample should hold."""
        self.group_seconds = min(
            max(measure.limit_seconds / SAMPLES_AT_LIMIT, GROUP_SECONDS[0]), GROUP_SECONDS[1]
        )
        self._measure = measure
        self._pause_seconds = pause_seconds
        self._handshake = handshake
        self._observed: list[Mapping[str, int]] = []
        self._heating = Heating(measure)
        self._unmeasured: list[Sample] = []
        self._recent_step_seconds: deque[float] = deque(maxlen=5)
        self._phase_seconds = self._next_look = 0.0

    def observe(
        self, sample: Sample, heard: Container[str] = (), observed: Mapping[str, int] | None = None
    ) -> Sample:
        """Return the next sample with its phase, given orch's signals so far and its counts of observations."""
        first = not self.phase
        if first:
            self.phase = self._first_phase(sample)
        sample = replace(sample, phase=self.phase)
        if not is_sound(sample):  # The result is void, so neither this launch nor its siblings should wait.
            self.said |= {"ready", "enough"}
            self.running = False
            return sample
        if not first:  # The first step compiles, which uses up no limit.
            self._phase_seconds += sample.seconds
        if self._measure.steps is None:
            self._recent_step_seconds.append(sample.seconds / sample.steps)
            wanted = math.ceil(self.group_seconds / median_low(self._recent_step_seconds))
            self.group_steps = max(1, min(wanted, GROUP_GROWTH * sample.steps))
        if sample.phase == "measure":
            self._observed.append(observed or {})
        self._advance(sample, heard)
        return sample

    def estimate(self) -> RateEstimate | None:
        """Return the rate that orch will report if measuring ends now."""
        return estimate([*self._unmeasured, *self.measured])

    def _first_phase(self, sample: Sample) -> str:
        if self._measure.steps is not None:
            return "measure"
        if self._measure.max_heat_seconds and self._pause_seconds + sample.seconds > MAX_PAUSE_SECONDS:
            return "heat"
        return "hold" if self._handshake else "measure"

    def _advance(self, sample: Sample, heard: Container[str]) -> None:
        if not self.measured and self.phase != "measure":
            self._unmeasured.append(sample)
        if self.phase == "heat" and not self._heating.is_done(sample, heard):
            return
        self.said.add("ready")
        if self.phase == "measure":
            self.measured.append(sample)
            if self._is_enough():
                self.said.add("enough")
        if "enough" in self.said:
            self.phase = "hold"
            self.running = self.running and self._handshake and "stop" not in heard
        elif self.phase != "measure":
            self.phase = "hold" if self._handshake and "go" not in heard else "measure"
            self._phase_seconds = self._next_look = 0.0

    def _is_enough(self) -> bool:
        measure = self._measure
        if measure.steps is not None or len(self.measured) < MIN_SAMPLES:
            return False
        patience_seconds = max(measure.max_seconds, Measure.max_seconds)
        if self._phase_seconds >= measure.limit_seconds:
            return bool(measure.duration_seconds) or not self._awaits(
                measure.needed_observations, patience_seconds
            )
        if measure.duration_seconds or not self._time_to_look(measure.min_seconds):
            return False
        found = self.estimate()
        if found is None or found.error is None or flags(found, measure):
            return False
        return not (
            self._awaits(measure.wanted_observations, measure.max_seconds)
            or self._awaits(measure.needed_observations, math.inf)
        )

    def _awaits(self, counts: Mapping[str, int], within_seconds: float) -> bool:
        """Return whether observations are lacking that will have come, at their present pace, by that time."""
        if not counts or (found := self.estimate()) is None:
            return False
        window = self._observed[found.warmup_samples :]
        for name, count in counts.items():
            has = sum(observed.get(name, 0) for observed in window)
            if 0 < has < count and self._phase_seconds + found.seconds * (count / has - 1) <= within_seconds:
                return True
        return False

    def _time_to_look(self, not_before_seconds: float) -> bool:
        if self._phase_seconds < max(not_before_seconds, self._next_look):
            return False
        self._next_look = self._phase_seconds * LOOK_SPACING
        return True
