"""Define the records that `orch history --json` prints."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from orchestrator.schema.base import Document, Record

FindingKind = Literal["failure", "missing", "step", "drift", "improvement", "change"]
FindingState = Literal["standing", "acknowledged", "mended", "noted"]
Scope = Literal["fleet", "node", "device"]


class PassedOver(Record):
    """A run that is left out of the history, and why."""

    path: str
    reason: str
    unreadable: bool = False
    run: str | None = None
    unix_seconds: float | None = None


class Cause(Record):
    """Something that changed at the same time as a figure. That is a lead, not a proof."""

    what: str
    before: str
    after: str
    share: float = 1.0
    """The fraction of the affected devices or nodes on which it changed."""
    rolled_out: bool = False
    """Whether it reached them one by one, from before the finding's date until after it."""

    def __str__(self) -> str:
        some = f" (on {self.share:.0%} of them)" if self.share < 0.995 else ""
        return f"{self.what} {self.before} -> {self.after}{some}" + " (being rolled out)" * self.rolled_out


class Effect(Record):
    """What a finding did to one metric of one benchmark. Figures are medians over the affected subjects."""

    benchmark: str
    metric: str
    case: str
    unit: str
    model: str
    setting: str
    before: float | None = None
    after: float | None = None
    change: float | None = None
    """As a fraction: -0.05 is 5% lower."""
    remaining: float | None = None
    """The part of `change` that has not been regained since."""
    series: int | None = Field(default=None, exclude=True)


class HistoryFinding(Record):
    """A regression, a failure, an absence or a harmless change, at one time and in one part of the fleet."""

    id: str = ""
    """What `--acknowledge` takes."""
    kind: FindingKind
    state: FindingState
    scope: Scope
    where: str
    nodes: tuple[str, ...]
    subjects: tuple[str, ...]
    """The ids of the affected devices, or the names of the nodes."""
    run: str
    """The first run that shows it. For an absent node, the last run that had it."""
    since_unix_seconds: float
    until_unix_seconds: float | None = None
    """When it was mended."""
    effects: tuple[Effect, ...] = ()
    causes: tuple[Cause, ...] = ()
    detail: str = ""
    noise_assumed: bool = False
    """Whether the history was too short to show its own noise."""
    note: str = ""
    """From its acknowledgement."""
    parts: tuple[tuple[str, str], ...] = Field(default=(), exclude=True)
    """What an acknowledgement of it covers: pairs of a series and a part of the fleet."""


class FleetEvent(Record):
    """A change in the hardware, the software or a benchmark, whether or not any figure moved."""

    unix_seconds: float
    run: str
    what: str
    """`break` where figures stop being comparable. Otherwise such as `driver` or `card moved`."""
    text: str
    values: tuple[str, str] | None = None
    """The old and the new value, where one fact changed."""
    nodes: tuple[str, ...]
    benchmarks: tuple[str, ...] = ()
    """Empty if it concerns them all."""


@dataclass(frozen=True, slots=True)
class Row:
    """One metric of one benchmark, on one device or node, in one run. `time` is when the run began, in UTC."""

    time: str
    run: str
    node: str
    device: str | None
    model: str
    benchmark: str
    setting: str
    metric: str
    case: str | None
    value: float | None
    ci95_low: float | None
    ci95_high: float | None
    unit: str
    better: Literal["higher", "lower"] | None
    status: str
    reason: str | None
    fingerprint: str
    image: str | None
    driver: str | None
    firmware: str | None
    kernel: str | None
    power_limit: str | None
    temperature_celsius: float | None


class HistoryReport(Document):
    """What `orch history --json` prints."""

    findings: tuple[HistoryFinding, ...]
    """Those that stand come first."""
    events: tuple[FleetEvent, ...]
    passed_over: tuple[PassedOver, ...]
    rows: tuple[Row, ...]


def date_text(unix_seconds: float) -> str:
    """Return a time in UTC, to the minute, as run ids have it."""
    return f"{datetime.fromtimestamp(unix_seconds, UTC):%Y-%m-%d %H:%M}"
