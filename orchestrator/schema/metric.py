"""Define a benchmark's metrics, its cases, and the estimate of a metric."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Literal

from pydantic import Field

from orchestrator.schema.base import Record

Interval = tuple[float, float]
Direction = Literal["higher", "lower"]
Statistic = Literal["mean", "p50", "p90", "p95", "p99", "p99.9", "max"]
AcrossDevices = Literal["sum", "mean"]
CaseStanding = Literal["best", "within", "beyond"]

RATE = "rate"
"""The name of the metric that needs no declaring: units over seconds."""
STEP_MICROSECONDS = "step_microseconds"
"""The values that no program needs to report, since the samples give them: the time of a step."""
RATE_PER_DEVICE = "rate_per_device"
JOULES_PER_UNIT = "joules_per_unit"
FROM_RATE = (RATE_PER_DEVICE, JOULES_PER_UNIT)
"""The values that a metric may be `of`, which the host derives from the rate and the devices' power."""
LARGEST_CASE = "largest"
"""As the primary case, it stands for the one whose name starts with the largest number."""
_TIME = re.compile(r"([mnpuμ]|milli|micro|nano)?(s|secs?|seconds?)|min(ute)?s?|h|hrs?|hours?|days?")
_INVERSE = re.compile(r"([^\W\d_]+) ?\^?(?:-1|⁻¹)")


class Metric(Record):
    """One figure that a benchmark reports, as its workload.yaml declares it."""

    name: str
    unit: str = ""
    better: Direction | None = None
    """Null for a figure that only informs, such as a reward."""
    statistic: Statistic | Literal["rate"] = "mean"
    of: str | None = None
    """The name under which the program reports its values, where that is not `name`."""
    across_devices: AcrossDevices = "mean"
    """Whether a node's figure is the sum of its copies' figures, or that of a typical copy."""

    @property
    def source(self) -> str:
        """Return the name under which the program reports its values."""
        return self.of or self.name

    @property
    def quantile(self) -> float | None:
        """Return the fraction of observations at or below the figure, or None for a mean or a rate."""
        if self.statistic == "max":
            return 1.0
        return float(self.statistic[1:]) / 100 if self.statistic.startswith("p") else None


class CurveAxes(Record):
    """Two metrics that are drawn against each other, with a point for each case."""

    x: str
    y: str


class Cases(Record):
    """The parameter that a launch sweeps, such as the size of a message. Each of its values is a case."""

    name: str = "case"
    unit: str = ""
    primary: str | None = None
    """The case that stands for all of them. Without one, their geometric mean does."""
    device_pairs: bool = False
    """Whether each is a transfer between two of a launch's devices, named by their positions, as in `0 to 1`."""
    limits: dict[str, float] = Field(default_factory=dict)
    """The worst value that each of some metrics may have. Each launch's fastest case within them is then scored."""
    curve: CurveAxes | None = None

    def has_one_figure(self, metric: Metric) -> bool:
        """Return whether a metric's figure for all the cases says which of two results is better.

        A faster machine is scored at a higher load, where its latencies may be longer.
        """
        return not self.limits or metric.name == RATE or metric.of in FROM_RATE

    def scored(self, measured: Collection[str | None]) -> str | None:
        """Return the primary case if it is among those measured, and otherwise None."""
        if self.primary != LARGEST_CASE or self.primary in measured:
            return self.primary if self.primary in measured else None
        sizes = {
            case: float(size[0]) for case in measured if (size := re.match(r"\d+(\.\d+)?(?!\S)", case or ""))
        }
        return max(sizes, key=sizes.__getitem__, default=None)


class Estimate(Record):
    """The figure of one metric in a launch, or in a set of launches."""

    value: float | None = None
    """Null if it is withheld."""
    ci95: Interval | None = None
    n: int = 0
    """The number of observations or samples behind it, after warm-up."""
    reason: str | None = None
    """Why it is withheld."""
    trials: tuple[float, ...] = ()
    """Its value in each trial. Empty for a launch, and unless every trial has one."""
    cases: dict[str, Estimate] = Field(default_factory=dict)
    """Its estimate in each case, in the order in which they were measured."""
    standing: CaseStanding | None = None
    """How its case stands against the cases' limits: the `best` within them in some launch, else `beyond` in any."""

    @property
    def best_cases(self) -> list[str]:
        """Return the cases that were scored as the fastest within the limits."""
        return [case for case, found in self.cases.items() if found.standing == "best"]


class MetricEstimate(Estimate, Metric):
    """A metric, with its estimate over all the launches of a benchmark."""

    @property
    def definition(self) -> Metric:
        """Return the metric without its estimate."""
        return Metric(**{key: getattr(self, key) for key in Metric.model_fields})

    @property
    def estimate(self) -> Estimate:
        """Return the estimate without the metric."""
        return Estimate(**{key: getattr(self, key) for key in Estimate.model_fields})


def merit(value: float, better: Direction | None) -> float:
    """Return a positive figure as one of which more is better. Applied twice, it gives the figure back."""
    return 1 / value if better == "lower" else value


def is_time(unit: str) -> bool:
    """Return whether a unit is a time, such as `ms` or `s/step`. `ns/day` is a rate, and so is not."""
    words = re.findall(r"/|[^\W\d_]+", _INVERSE.sub(r"/\1", unit.casefold()))
    cut = next((position for position, word in enumerate(words) if word in ("/", "per")), len(words))
    return any(map(_TIME.fullmatch, words[:cut])) and not any(map(_TIME.fullmatch, words[cut:]))
