"""Define the sample, a launch's raw record of some steps and their time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

LOADER_WAIT = "loader_wait_seconds"
"""The metric in which a step reports how long its device waited for a batch."""


@dataclass(frozen=True, slots=True)
class Sample:
    """A line of samples.jsonl: one step, or a group of short ones."""

    units: float
    seconds: float
    steps: int = 1
    phase: str = "measure"
    """Only `measure` counts. The others are `heat` and `hold`."""
    loss: float | None = None
    case: str | None = None
    """Which of a launch's cases it belongs to, such as a message size."""

    @property
    def pace(self) -> float:
        """Return the seconds that each unit took."""
        return self.seconds / self.units


def total(samples: Sequence[Sample]) -> Sample:
    return Sample(
        math.fsum([sample.units for sample in samples]),
        math.fsum([sample.seconds for sample in samples]),
        sum([sample.steps for sample in samples]),
    )


def rate(samples: Sequence[Sample]) -> float:
    whole = total(samples)
    return whole.units / whole.seconds


def split(samples: Sequence[T], parts: int) -> list[Sequence[T]]:
    """Split samples into consecutive parts whose lengths differ by one at most. Few samples give fewer parts."""
    count, parts = len(samples), min(parts, len(samples))
    return [samples[count * part // parts : count * (part + 1) // parts] for part in range(parts)]


def case_label(case: str | float) -> str:
    """Return a case as text, in which 8, 8.0 and "8" are the same."""
    return str(int(case) if isinstance(case, float) and case.is_integer() else case)
