"""Print each trial's progress while `orch run` works."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from orchestrator.execution.launch import ActiveLaunch
from orchestrator.results.layout import LOG
from orchestrator.schema.plan import PlannedBenchmark, PlannedTrial
from orchestrator.schema.result import LaunchResult
from orchestrator.terminal import Progress, duration, some

_PHASES = {"heat": "heating", "hold": "holding for its siblings"}


class TrialProgress:
    """Prints a line when a trial starts and ends, and its live rate in between."""

    def __init__(self, progress: Progress, trials: int, repeats: int) -> None:
        self._progress = progress
        self._trials = trials
        self._repeats = repeats
        self._number = 0
        self._began = self._trial_began = time.monotonic()
        self._title = self._unit = self._primary_unit = ""

    def add_trial(self) -> None:
        self._trials += 1

    def begin(self, benchmark: PlannedBenchmark, trial: PlannedTrial) -> None:
        self._number += 1
        self._trial_began = time.monotonic()
        if self._number == 1:
            self._began = self._trial_began
        repeat = f" (repeat {trial.repeat} of {self._repeats})" if self._repeats > 1 else ""
        if trial.round is not None or trial.group:
            repeat += f" (group {trial.group + 1})" if trial.round is None else f" (round {trial.round + 1})"
        self._title, self._unit = f"[{self._number}/{self._trials}] {benchmark.name}{repeat}", benchmark.unit
        self._primary_unit = benchmark.primary_metric.unit

    def starting(self, folders: Sequence[Path]) -> None:
        self._progress.say(f"{self._title}: log in {some([str(folder / LOG) for folder in folders], 1)}")

    def tick(self, launches: Sequence[ActiveLaunch]) -> None:
        elapsed = duration(time.monotonic() - self._trial_began)
        self._progress.status(f"{self._title}: {self._state(launches)}, {elapsed}{self._eta(1)}")

    def ended(self, results: Sequence[LaunchResult]) -> None:
        took = duration(time.monotonic() - self._trial_began)
        if bad := [result for result in results if result.status != "ok"]:
            count = f" ({len(bad)} of {len(results)} launches)" if len(results) > 1 else ""
            self._progress.say(f"{self._title}: {bad[0].status}{count} after {took}. {bad[0].reason}")
        else:
            rate = self._rate([result.perf for result in results if result.perf], self._primary_unit)
            self._progress.say(f"{self._title}: ok, {rate}, in {took}{self._eta(0)}")

    def note(self, text: str) -> None:
        self._progress.say(f"{self._title}: {text}")

    def _state(self, launches: Sequence[ActiveLaunch]) -> str:
        recent = [launch.recent for launch in launches if launch.recent]
        if not recent:
            return "starting"
        rates = [sum(s.units for s in samples) / sum(s.seconds for s in samples) for samples in recent]
        last = recent[0][-1]
        loss = [] if last.loss is None else [f"loss {last.loss:.4g}"]
        return ", ".join(filter(None, [_PHASES.get(last.phase), self._rate(rates, self._unit), *loss]))

    def _rate(self, rates: Sequence[float], unit: str) -> str:
        mean = sum(rates) / len(rates)
        return f"{mean:,.0f} {unit}" if mean >= 1000 else f"{mean:.4g} {unit}"

    def _eta(self, unfinished: int) -> str:
        """Return the time that is left, from the mean time of the trials that have ended."""
        now, done = time.monotonic(), self._number - unfinished
        if done in (0, self._trials):
            return ""
        mean = ((self._trial_began if unfinished else now) - self._began) / done
        this_one = max(0.0, mean - (now - self._trial_began)) if unfinished else 0.0
        left = this_one + mean * (self._trials - self._number)
        return f"; ETA {duration(left)}" if left >= 1 else ""
