"""Simulated and recorded launches, run through the real stopping rule, for accuracy.py and the tests."""

import json
import math
import random
import re
import zipfile
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, harmonic_mean, pstdev
from typing import Self

from orchestrator.harness import Measure
from orchestrator.harness.meter import OVERDUE_GROUPS
from orchestrator.harness.sample_checks import flags
from orchestrator.harness.statistics import Sample, estimate, estimate_after
from orchestrator.harness.stopping import StoppingRule

SCENARIOS = ("steady", "stalls", "random-stalls")
WANTED_EVENTS = rb'"rate"|"event": "(start|end)"'


def log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


@dataclass(frozen=True)
class SimulatedProgram:
    """A source of step times whose long-run mean is known, so that the true rate is too."""

    step_seconds: float
    noise: float
    correlation: float
    warmup_steps: int
    warmup_slowdown: float
    warmup_fades: bool
    compile_seconds: float
    stall_period: int | None
    """The number of steps between stalls, which take a fifth of the time."""
    stalls_at_random: bool

    @classmethod
    def draw(cls, scenario: str, rng: random.Random) -> Self:
        return cls(
            step_seconds=log_uniform(rng, 0.02, 0.3),
            noise=log_uniform(rng, 0.003, 0.03),
            correlation=rng.uniform(0, 0.9),
            warmup_steps=rng.randint(1, 200),
            warmup_slowdown=log_uniform(rng, 0.05, 1),
            warmup_fades=rng.random() < 0.5,
            compile_seconds=log_uniform(rng, 0.1, 30),
            stall_period=rng.randint(5, 100) if scenario != "steady" else None,
            stalls_at_random=scenario == "random-stalls",
        )

    @property
    def true_rate(self) -> float:
        return (0.8 if self.stall_period else 1) / self.step_seconds

    def slowdown(self, step: int) -> float:
        left = max(0, 1 - step / self.warmup_steps)
        return self.warmup_slowdown * (left if self.warmup_fades else math.ceil(left))

    def steps(self, rng: random.Random) -> Iterator[float]:
        wander, step = rng.gauss(0, 1), 0
        offset = rng.randrange(self.stall_period or 1)
        while True:
            wander = self.correlation * wander + math.sqrt(1 - self.correlation**2) * rng.gauss(0, 1)
            seconds = self.step_seconds * (1 + self.noise * wander) * (1 + self.slowdown(step))
            if period := self.stall_period:
                place = rng.randrange(period) if self.stalls_at_random else step % period
                seconds += (place == offset) * period * self.step_seconds / 4
            yield seconds + (self.compile_seconds if step == 0 else 0)
            step += 1


def grouped(
    step_seconds: Iterable[float], rule: StoppingRule, heard: Container[str] = ()
) -> Iterator[Sample]:
    """Group steps of one unit into samples as the meter does, until the rule stops or the steps run out."""
    steps, seconds = 0, 0.0
    for step in step_seconds:
        steps, seconds = steps + 1, seconds + step
        if steps >= rule.group_steps or seconds > OVERDUE_GROUPS * rule.group_seconds:
            yield rule.observe(Sample(steps, seconds, steps), heard)
            steps, seconds = 0, 0.0
            if not rule.running:
                return


def take_samples(
    step_seconds: Iterable[float], measure: Measure, pause_seconds: float = math.inf
) -> list[Sample]:
    return list(grouped(step_seconds, StoppingRule(measure, pause_seconds=pause_seconds)))


@dataclass(frozen=True)
class SimulatedLaunch:
    """How close one simulated launch came to the true rate."""

    miss: float
    """The rate's distance from the truth, as a fraction."""
    covered: bool
    early: bool
    flagged: bool
    width_ratio: float
    """The interval's width over that from an estimator that is told where warm-up ends."""


def simulate(scenario: str, seed: int) -> SimulatedLaunch:
    rng = random.Random(f"{scenario}-{seed}")
    program = SimulatedProgram.draw(scenario, rng)
    measure = Measure()  # Heating would hide the warm-up from the estimator.
    samples = take_samples(program.steps(rng), measure)
    found = estimate(samples)
    steps = told = 0
    while steps < program.warmup_steps and told < len(samples) - 2:
        steps, told = steps + samples[told].steps, told + 1
    told_error = estimate_after(samples, told).error
    assert found and found.ci95 and found.error and told_error
    return SimulatedLaunch(
        miss=abs(found.rate / program.true_rate - 1),
        covered=found.ci95[0] <= program.true_rate <= found.ci95[1],
        early=sum(sample.seconds for sample in samples[1:]) < measure.max_seconds,
        flagged=bool(flags(found, measure)),
        width_ratio=found.error / told_error,
    )


@dataclass(frozen=True)
class Trace:
    """The rates that one process of a milabench run recorded."""

    rates: list[float]
    wall_seconds: float

    @property
    def tail(self) -> list[float]:
        return self.rates[len(self.rates) // 3 :]

    @property
    def is_steady(self) -> bool:
        return pstdev(self.tail) < 0.05 * fmean(self.tail)

    def steps(self, step_seconds: float) -> list[float]:
        """Return the length of each step, scaled so that those of the last two thirds take `step_seconds`."""
        truth = harmonic_mean(self.tail)
        return [step_seconds * truth / rate for rate in self.rates]

    def replay_whole(self) -> float:
        """Return the rate estimated from every step, as a ratio to the true rate of the last two thirds."""
        return _rate([Sample(1, seconds) for seconds in self.steps(1)])

    def replay_stopping(self, step_seconds: float | None = None) -> tuple[float, bool]:
        """Return that ratio when the stopping rule ends the launch, and whether it did so before the end.

        The recording has no step lengths. By default the steps fill the whole life of the process, which
        overstates them and so makes the rule stop sooner than it would have.
        """
        step_seconds = step_seconds or self.wall_seconds / sum(self.steps(1))
        samples = take_samples(self.steps(step_seconds), Measure())
        return _rate(samples) * step_seconds, sum(sample.steps for sample in samples) < len(self.rates)


def _rate(samples: list[Sample]) -> float:
    found = estimate(samples)
    assert found
    return found.rate


def recorded_traces(archive: str | Path) -> dict[str, Trace]:
    """Return the trace of each process in a zipped milabench run, by the name of its file."""
    traces = {}
    with zipfile.ZipFile(archive) as files:
        for name in files.namelist():
            lines = [line for line in files.read(name).splitlines() if re.search(WANTED_EVENTS, line)]
            events = [json.loads(line)["data"] for line in lines]
            if rates := [data["rate"] for data in events if data.get("task") == "train" and "rate" in data]:
                traces[name.rpartition("/")[2].removesuffix(".data")] = Trace(
                    rates, events[-1]["time"] - events[0]["time"]
                )
    return traces
