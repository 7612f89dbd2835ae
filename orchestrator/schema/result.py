"""Define result.json, which holds a launch with the status and figures that the host derived for it."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from orchestrator.schema.base import Record
from orchestrator.schema.facts import Facts
from orchestrator.schema.flags import Flag
from orchestrator.schema.launch import Launch, Status
from orchestrator.schema.metric import Estimate, Interval
from orchestrator.schema.telemetry import Telemetry


class Measurement(Record):
    """The statistics of a launch's samples after warm-up."""

    rate: float | None = Field(gt=0)
    """The total units divided by the total seconds. It is null for a program that counts no units."""
    ci95: Interval | None
    """The rate's 95% interval, by batch means. It is null if there are too few samples."""
    sem_pct: float | None
    unsettled_pct: float = 0.0
    """The part of the interval's half-width that allows for thermal drift still to come, as a percentage."""
    std_pct: float | None
    """The standard deviation of the samples' own rates, as a percentage."""
    units: float
    seconds: float
    steps: int = Field(gt=0)
    samples: int
    warmup_samples: int = Field(ge=0)
    """The number of samples that were left out as warm-up."""
    case_warmup_samples: dict[str, int] = Field(default_factory=dict)
    """The same for each case, if the launch has cases."""
    window_unix_seconds: Interval | None = None
    """The times at which measuring began and ended, if the samples give them."""
    cold_rate: float | None = None
    """The rate before the device heated up, if the launch began on a cold device."""
    final_loss: float | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    """The workload's further figures, each a mean over steps. Method 1 weighted them by time."""
    estimates: dict[str, Estimate] = Field(default_factory=dict)
    """The estimate of each declared metric, and that of the rate unless it is all that is scored."""
    primary: Estimate | None = None
    """The estimate that is scored. It is null where that is `rate`."""

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        if self.perf <= 0:
            raise ValueError("its primary metric is not positive")
        return self

    @property
    def perf(self) -> float:
        """Return the value of the primary metric."""
        return (self.primary.value if self.primary else self.rate) or 0.0

    @property
    def cases(self) -> list[str]:
        """Return the cases that the launch measured, in their order."""
        return list(dict.fromkeys(case for found in self.estimates.values() for case in found.cases))

    @property
    def best_case(self) -> str | None:
        """Return the fastest case within the cases' limits, if they have any."""
        return next((case for found in self.estimates.values() for case in found.best_cases), None)

    @property
    def warmups(self) -> dict[str | None, int]:
        """Return the number of warm-up samples in each case. A launch without cases has the case None."""
        return dict(self.case_warmup_samples.items() or [(None, self.warmup_samples)])


class LaunchResult(Launch):
    """The contents of result.json: a launch with its status, flags and figures."""

    method: int
    """The version of the statistics that judged it."""
    status: Status
    reason: str | None = None
    failed_check: str | None = None
    """The name of the check that made the launch `invalid`."""
    flags: tuple[Flag, ...] = ()
    measurement: Measurement | None = None
    """The launch's figures. They are null unless it is `ok` and is one that writes samples."""
    facts: Facts = Field(default_factory=Facts)
    telemetry: Telemetry = Field(default_factory=Telemetry)

    @model_validator(mode="after")
    def _measured_only_if_ok(self) -> Self:
        if (self.measurement is not None) != (self.status == "ok" and self.reports):
            raise ValueError(f"its measurement does not fit its status, {self.status}")
        return self

    @property
    def rate(self) -> float | None:
        return self.measurement.rate if self.measurement else None

    @property
    def perf(self) -> float | None:
        """Return the value of the primary metric, or None if the launch has no measurement."""
        return self.measurement.perf if self.measurement else None

    @property
    def trial_key(self) -> tuple[str, int, int]:
        """Return the `key` of the planned trial that it belongs to."""
        return self.benchmark, self.repeat, self.group

    @property
    def path(self) -> str:
        """Return the path of the launch's folder, relative to the run's."""
        return f"{self.benchmark}/{self.launch}"
