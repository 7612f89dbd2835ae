"""result.json: a launch, with the verdict and the figures that the host derived from its files."""

from __future__ import annotations

from pydantic import Field

from orchestrator.record import Record
from orchestrator.results.flags import Flag
from orchestrator.results.launch import Launch, Status
from orchestrator.results.telemetry import Telemetry

Interval = tuple[float, float]


class Check(Record):
    name: str
    passed: bool
    detail: str = ""


class Facts(Record):
    """What the workload said of itself in facts.json, less whatever had the wrong type."""

    checks: tuple[Check, ...] = ()
    parameters: int | None = None
    flops_per_unit: float | None = None
    precision: str | None = None
    peak_memory_mib: float | None = None
    first_loss: float | None = None
    startup_seconds: float | None = None
    compile_seconds: float | None = None
    transport: str | None = None
    """What carried a multi-node job's traffic, such as `infiniband` or `sockets`."""
    versions: dict[str, str] = Field(default_factory=dict)


class Measurement(Record):
    """The samples after warm-up, summed up."""

    rate: float
    """Total units over total seconds."""
    ci95: Interval | None
    """By batch means. Null with too few samples."""
    sem_pct: float | None
    std_pct: float | None
    """The spread of the samples' own rates."""
    units: float
    seconds: float
    steps: int
    samples: int
    warmup_samples: int
    """Those that were left out at the start."""
    window_unix_seconds: Interval | None = None
    """When measuring began and ended, where the samples say."""
    cold_rate: float | None = None
    """Before the device heated up, where the launch began on a cold one."""
    final_loss: float | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    """The workload's further figures, each a mean weighted by time."""


class LaunchResult(Launch):
    method: int
    """The version of the statistics that judged it."""
    status: Status
    reason: str | None = None
    failed_check: str | None = None
    """The check that made it `invalid`."""
    flags: tuple[Flag, ...] = ()
    measurement: Measurement | None = None
    """Null unless the launch is `ok` and reports."""
    facts: Facts = Field(default_factory=Facts)
    telemetry: Telemetry = Field(default_factory=Telemetry)

    @property
    def rate(self) -> float | None:
        return self.measurement.rate if self.measurement else None

    @property
    def path(self) -> str:
        """Its folder, within the run's."""
        return f"{self.benchmark}/{self.launch}"
