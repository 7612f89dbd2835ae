"""From samples to a rate and its interval. The meter stops on these figures, and the host reports them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.harness.student import t_quantile

METHOD = 1
"""The version of these rules, which a run records so that its figures can be recomputed."""

BATCHES = 10
COLD_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Sample:
    """A line of samples.jsonl: one step, or a group of short ones."""

    units: float
    seconds: float
    steps: int = 1
    phase: str = "measure"
    """Only `measure` counts. The others are `heat` and `hold`."""
    loss: float | None = None


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A launch's rate, from the window: its measured samples after warm-up. Spreads are fractions of the rate."""

    rate: float
    error: float | None
    """Half the width of the 95% interval."""
    sem: float | None
    std: float | None
    """Of the rates of single samples."""
    drift: float | None
    """The rate of the window's second half less that of its first."""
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


def rate(samples: Sequence[Sample]) -> float:
    return math.fsum(sample.units for sample in samples) / math.fsum(sample.seconds for sample in samples)


def split(samples: Sequence[Sample], parts: int) -> list[Sequence[Sample]]:
    """Into consecutive parts whose lengths differ by one at most."""
    return [
        samples[len(samples) * part // parts : len(samples) * (part + 1) // parts] for part in range(parts)
    ]


def estimate(samples: Sequence[Sample]) -> Estimate | None:
    """None if nothing was measured. Units and seconds must be positive and finite: see `plausibility`."""
    measured = [sample for sample in samples if sample.phase == "measure"]
    if not measured:
        return None
    warmup = warmup_length(measured)
    window = measured[warmup:]
    overall = rate(window)
    error = sem = std = drift = None
    if len(window) > 1:
        batches = split(window, min(BATCHES, len(window)))
        sem = _spread(batches, overall) / math.sqrt(len(batches))
        error = sem * t_quantile(0.975, len(batches) - 1)
        std = _spread(split(window, len(window)), overall)
        first, second = split(window, 2)
        drift = (rate(second) - rate(first)) / overall
    return Estimate(
        rate=overall,
        error=error,
        sem=sem,
        std=std,
        drift=drift,
        warmup_samples=warmup,
        warmup_seconds=math.fsum(sample.seconds for sample in measured[:warmup]),
        samples=len(window),
        steps=sum(sample.steps for sample in window),
        units=math.fsum(sample.units for sample in window),
        seconds=math.fsum(sample.seconds for sample in window),
    )


def _spread(batches: Sequence[Sequence[Sample]], overall: float) -> float:
    seconds = [sum(s.seconds for s in batch) for batch in batches]
    residuals = [t - sum(s.units for s in batch) / overall for t, batch in zip(seconds, batches, strict=True)]
    return math.sqrt(sum(r * r for r in residuals) / (len(batches) - 1)) / (sum(seconds) / len(batches))


def warmup_length(samples: Sequence[Sample]) -> int:
    def score(cut: int) -> float:
        rest = samples[cut:]
        return round(_spread(split(rest, len(rest)), rate(rest)) ** 2 / len(rest), 12)

    if len(samples) < 3:
        return 0
    return min(range(0, len(samples) // 2 + 1, 1 + len(samples) // 100), key=score)


def cold_rate(samples: Sequence[Sample]) -> float | None:
    """The rate of devices that were still cold. None if the launch did not heat them."""
    heat = [sample for sample in samples if sample.phase == "heat"][1:]
    return rate(heat[:20]) if heat else None
