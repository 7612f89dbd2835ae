"""Parse a milabench .data file, in which a process logged one JSON event on each line."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, ValidationError
from pydantic_core import from_json

from orchestrator import safe_read
from orchestrator.schema.base import Record

_DATA = b'{"event": "data"'
_LINE = b'{"event": "line"'


class Scheduling(Record):
    """A benchmark's `plan`: `per_gpu` runs a process on each device, and `njobs` one job on several."""

    method: str = "per_gpu"


class Config(Record):
    """The part of a `config` event that the rules read."""

    name: str
    group: str | None = None
    tag: tuple[str | int, ...] = ()
    weight: Annotated[float, Field(ge=0, le=safe_read.LARGEST)] = 0
    enabled: bool = True
    plan: Scheduling = Field(default_factory=Scheduling)
    device: int | str | None = None
    devices: tuple[int | str, ...] = ()
    num_machines: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    argv: Any = None

    @property
    def ngpu(self) -> int:
        return self.num_machines * (len(self.devices) if self.plan.method == "njobs" else 1)


@dataclass
class Process:
    """The contents of one .data file. `parse` fills it in, and nothing changes it afterwards."""

    file: str
    config: Config | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    starts: int = 0
    ends: int = 0
    exit_code: object = None
    stopped: bool = False
    nan_loss: bool = False
    rates: list[float] = field(default_factory=list)
    unit: str | None = None
    memory_mib: dict[str, list[float]] = field(default_factory=dict)
    """Each device's memory use, from the polls that found it at work."""
    error: str | None = None
    unreadable_lines: int = 0

    @property
    def whole(self) -> bool:
        return self.starts == 1 and self.ends == 1

    @property
    def succeeded(self) -> bool:
        clean = self.exit_code == 0 and not self.nan_loss and bool(self.rates)
        return clean or self.stopped or (self.config is not None and "nolog" in self.config.tag)

    @property
    def failure(self) -> str:
        """Return the reason that the process did not succeed."""
        if self.exit_code != 0:
            return self.error or f"exit code {self.exit_code}"
        return "the loss was NaN" if self.nan_loss else "it logged no rate"


def parse(file: str, lines: Iterable[bytes]) -> Process:
    """Parse the lines of a .data file. An unreadable line is counted, and otherwise ignored."""
    process = Process(file)
    for line in lines:
        if _is_skippable(line):
            continue
        if (event := safe_read.parse_object(line, from_json)) is None:
            process.unreadable_lines += 1
        else:
            _take(process, event)
    return process


def _is_skippable(line: bytes) -> bool:
    """Return whether a line can be skipped without parsing it.

    Most lines are logs, progress and finite losses. Passing over them unparsed halves a report's time.
    """
    if line.startswith(_DATA):
        return not (b'"rate"' in line or b'"gpudata"' in line or b"NaN" in line)
    return line.startswith(_LINE)


def _take(process: Process, event: dict[str, Any]) -> None:
    data = _mapping(event.get("data"))
    match event.get("event"):
        case "data":
            _take_measurement(process, data)
        case "config":
            try:
                process.config = Config.model_validate({k: v for k, v in data.items() if v is not None})
            except ValidationError:
                process.unreadable_lines += 1
        case "meta" if event.get("pipe") != "data":  # on that pipe it is a benchmark's own, and unrelated
            process.meta = data
        case "start":
            process.starts += 1
        case "end":
            process.ends += 1
            process.exit_code = data.get("return_code")
        case "stop":
            process.stopped = True
        case "error":
            process.error = process.error or f"{data.get('type', 'Error')}: {data.get('message', '')}"


def _take_measurement(process: Process, data: dict[str, Any]) -> None:
    loss = data.get("loss")
    process.nan_loss |= isinstance(loss, float) and math.isnan(loss)
    if data.get("task") == "train" and (rate := _figure(data.get("rate"))) is not None:
        process.rates.append(rate)
        if isinstance(data.get("units"), str):
            process.unit = data["units"]
    if "gpudata" in data:
        _take_polls(process, _mapping(data["gpudata"]))


def _take_polls(process: Process, polls: dict[str, Any]) -> None:
    own_device = process.config.device if process.config else None
    for device, poll in polls.items():
        if own_device is not None and device != str(own_device):
            continue
        memory = _mapping(poll).get("memory")
        used_mib = _figure(memory[0]) if isinstance(memory, list) and memory else None
        if used_mib is not None and used_mib != 1 and poll.get("load") != 0:
            process.memory_mib.setdefault(device, []).append(used_mib)


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _figure(value: object) -> float | None:
    figure = safe_read.finite(value)
    return figure if figure is not None and figure >= 0 else None
