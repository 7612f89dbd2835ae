"""Whole runs on simulated cards, which cool between launches, through the code that decides on heating."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean, median

from benchmarks.simulation import SimulatedProgram, grouped, log_uniform
from orchestrator.execution.temperatures import Temperatures
from orchestrator.harness import Measure
from orchestrator.harness.sample_checks import flags
from orchestrator.harness.statistics import Sample, estimate
from orchestrator.harness.stopping import StoppingRule

GAP_SECONDS = (5, 120)
LAUNCHES_A_RUN = 10
IDLE_CELSIUS = 26.0
CHIP_SECONDS = 2.0
L40S_COOLING_SECONDS = 21 / math.log((51 - 26) / (28 - 26))
"""A recorded L40S that idles at 26 °C fell from 51 to 28 °C in 21 s."""
Range = tuple[float, float]


@dataclass(frozen=True)
class CardModel:
    """A kind of card. Its chip heats within seconds, its heat sink slowly, and its rate follows the heat sink."""

    droop: Range = (0.02, 0.05)
    """How much faster it is when cold."""
    heating_seconds: Range = (30, 60)
    cooling_seconds: float = L40S_COOLING_SECONDS
    noise: Range = (0.001, 0.008)
    chip_celsius: float = 10.0
    sink_celsius: float = 24.0
    """The rise at full load. With the chip's, it takes a recorded L40S from 26 to 60 °C."""
    flat_share: float = 0.0
    """The share of that rise before the rate begins to fall, as it does at a limit of power or temperature."""
    software: str = "steady"
    """The scenario of `simulation` that gives the warm-up and any stalls."""


CARDS = {
    "L40S": CardModel(),
    "strong droop, noisy": CardModel(droop=(0.03, 0.1), heating_seconds=(10, 60), noise=(0.003, 0.03)),
    "no droop, noisy": CardModel(droop=(0, 0), noise=(0.003, 0.03)),
    "cold plate": CardModel(droop=(0.005, 0.02), heating_seconds=(4, 15), cooling_seconds=5, sink_celsius=12),
    "large heat sink": CardModel(heating_seconds=(70, 120), cooling_seconds=90, sink_celsius=35),
    "flat, then throttled": CardModel(flat_share=0.7, sink_celsius=45),
    "L40S, loader stalls": CardModel(software="stalls"),
}


@dataclass
class Card:
    """A card's temperature, as the shares of their rise at full load that its chip and its heat sink have."""

    model: CardModel
    heating_seconds: float
    chip: float = 0.0
    sink: float = 0.0

    def work(self, seconds: float, load: float) -> None:
        tau = self.heating_seconds if load else self.model.cooling_seconds
        self.chip = load + (self.chip - load) * math.exp(-seconds / CHIP_SECONDS)
        self.sink = load + (self.sink - load) * math.exp(-seconds / tau)

    def reading(self, rng: random.Random) -> int:
        rise = self.chip * self.model.chip_celsius + self.sink * self.model.sink_celsius
        return round(IDLE_CELSIUS + rise + rng.gauss(0, 0.8))

    def steps(
        self, program: SimulatedProgram, droop: float, load: float, rng: random.Random
    ) -> Iterator[float]:
        """Yield the lengths of a program's steps. Compiling leaves the card idle, and warm-up loads it less."""
        for number, seconds in enumerate(program.steps(rng)):
            coldness = min(1.0, (1 - self.sink / load) / (1 - self.model.flat_share))
            seconds /= 1 + droop * coldness
            self.work(seconds, load / (1 + program.slowdown(number)) if number else 0)
            yield seconds


@dataclass(frozen=True)
class Outcome:
    """How one card's launch went."""

    error: float
    """How far its rate was above the sustained one, as a fraction."""
    half_width: float
    flagged: bool
    seconds: float
    """All the time in its samples: compiling, heating, waiting for the other cards, and measuring."""
    heating_seconds: float


class _Launch:
    def __init__(
        self, card: Card, program: SimulatedProgram, steps: Iterator[float], handshake: bool
    ) -> None:
        self.card, self.program = card, program
        self.rule = StoppingRule(Measure.for_size("standard", accelerator=True), handshake=handshake)
        self.heard: set[str] = set()
        self.temperatures = Temperatures()
        self.samples: list[Sample] = []
        self._source = grouped(steps, self.rule, self.heard)
        self._seconds = 0.0

    def advance(self, until_seconds: float) -> None:
        while self.rule.running and self._seconds < until_seconds:
            self.samples.append(next(self._source))
            self._seconds += self.samples[-1].seconds

    def read_sensor(self, now_seconds: float, rng: random.Random) -> None:
        """Do what orch does once a second."""
        first = self.samples[0].seconds if self.samples else math.inf
        loaded = now_seconds - math.ceil(first) if now_seconds >= first else None
        self.temperatures.note(
            "node", [{"device": "0", "temperature_celsius": self.card.reading(rng)}], loaded
        )
        if loaded is not None and (signal := self.temperatures.signal(1, loaded)):
            self.heard.add(signal)

    def outcome(self) -> Outcome:
        found = estimate(self.samples)
        assert found and found.error
        first = next(index for index, sample in enumerate(self.samples) if sample.phase == "measure")
        return Outcome(
            error=found.rate / self.program.true_rate - 1,
            half_width=found.error * found.rate / self.program.true_rate,
            flagged=bool(flags(found, Measure())),
            seconds=self._seconds,
            heating_seconds=sum(sample.seconds for sample in self.samples[1:first]),
        )


@dataclass(frozen=True)
class Accuracy:
    """How many launches went: the median of their half-widths, the worst error, and the mean of all else."""

    bias: float
    within_1_pct: float
    worst: float
    covered: float
    half_width: float
    flagged: float
    heating_seconds: float
    seconds: float


def simulate_runs(model: CardModel, runs: int, *, cards: int = 1, sensors: bool = True) -> Accuracy:
    """Simulate runs on machines whose time constants are spread evenly over the model's range."""
    low, high = model.heating_seconds
    outcomes: list[Outcome] = []
    for run in range(runs):
        rng, usual_seconds = random.Random(f"run-{run}"), low + (high - low) * (run + 0.5) / runs
        machine = [Card(model, usual_seconds * rng.uniform(0.9, 1.1)) for _ in range(cards)]
        outcomes += _run(machine, rng, sensors)
    return Accuracy(
        bias=fmean(each.error for each in outcomes),
        within_1_pct=fmean(abs(each.error) < 0.01 for each in outcomes),
        worst=max(abs(each.error) for each in outcomes),
        covered=fmean(abs(each.error) <= each.half_width for each in outcomes),
        half_width=median(each.half_width for each in outcomes),
        flagged=fmean(each.flagged for each in outcomes),
        heating_seconds=fmean(each.heating_seconds for each in outcomes),
        seconds=fmean(each.seconds for each in outcomes),
    )


def _run(machine: list[Card], rng: random.Random, sensors: bool) -> Iterator[Outcome]:
    """Yield the launches of one run of several benchmarks, each with a copy on every card."""
    model = machine[0].model
    for _ in range(LAUNCHES_A_RUN):
        program = replace(SimulatedProgram.draw(model.software, rng), noise=log_uniform(rng, *model.noise))
        droop, load, gap_seconds = rng.uniform(*model.droop), rng.uniform(0.7, 1), rng.uniform(*GAP_SECONDS)
        launches = []
        for card in machine:
            card.work(gap_seconds, 0)
            launches.append(
                _Launch(card, program, card.steps(program, droop, load, rng), handshake=len(machine) > 1)
            )
        _run_trial(launches, random.Random(gap_seconds) if sensors else None)
        yield from (launch.outcome() for launch in launches)


def _run_trial(launches: list[_Launch], sensor_noise: random.Random | None) -> None:
    now_seconds = 0
    while any(launch.rule.running for launch in launches):
        for launch in launches:
            launch.advance(now_seconds)
            if sensor_noise and launch.rule.phase in ("", "heat"):
                launch.read_sensor(now_seconds, sensor_noise)
        for said, answer in (("ready", "go"), ("enough", "stop")):
            if all(said in launch.rule.said for launch in launches):
                for launch in launches:
                    launch.heard.add(answer)
        now_seconds += 1
