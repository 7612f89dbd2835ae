"""Define and validate the `metrics` and `cases` of a benchmark in workload.yaml."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from orchestrator.errors import suggestion
from orchestrator.schema.fields import AnyCase, Name, UserModel, Word
from orchestrator.schema.metric import (
    FROM_RATE,
    RATE,
    AcrossDevices,
    Cases,
    Direction,
    Metric,
    Statistic,
    is_time,
)
from orchestrator.schema.tool import MAX_PATTERN_CHARACTERS, ValueSource, path_steps


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"it is not a regular expression: {error}. Write it in single quotes.") from None
    return pattern


def _is_path(path: str) -> str:
    path_steps(path)
    return path


Pattern = Annotated[Word, Field(min_length=1, max_length=MAX_PATTERN_CHARACTERS), AfterValidator(_compiles)]
JsonPath = Annotated[Word, Field(max_length=MAX_PATTERN_CHARACTERS), AfterValidator(_is_path)]


class MetricDefinition(UserModel):
    """A figure that a benchmark reports beside its rate."""

    unit: str = ""
    better: Annotated[Direction, AnyCase] | None = None
    """Whether higher or lower is better. Without it the metric is only reported."""
    statistic: Annotated[Statistic, AnyCase] = "mean"
    """How its values become one figure."""
    of: Name | None = None
    """The name under which the program reports the values. The default is the metric's own."""
    across_devices: Annotated[AcrossDevices, AnyCase] | None = None
    """How a node's score follows from its copies. The default is `sum` for a mean of which higher is better."""
    pattern: Pattern | None = None
    """A regular expression whose group is a value in the tool's output."""
    json_path: JsonPath | None = None
    """The path of its values in the JSON that the tool prints."""
    scale: Annotated[float, Field(gt=0)] = 1
    """The factor from the tool's unit to `unit`."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.pattern, self.json_path, self.of))) > 1:
            raise ValueError("it can have only one of `pattern`, `json_path` and `of`.")
        if self.of and self.scale != 1:
            raise ValueError(f"it shares the values of {self.of}. Put `scale` there.")
        if self.pattern:
            compiled = re.compile(self.pattern)
            if "value" not in compiled.groupindex and (compiled.groups != 1 or "case" in compiled.groupindex):
                raise ValueError(
                    r"its pattern needs one group around the number, as in 'Rate: ([\d.]+)'. "
                    "Among several groups, write that one as (?P<value>...)."
                )
        return self

    @model_validator(mode="after")
    def _can_be_summed(self) -> Self:
        if self.across_devices == "sum" and not self._is_throughput:
            raise ValueError(
                "only a mean of which higher is better can be summed over devices. Remove `across_devices`."
            )
        return self

    @property
    def _is_throughput(self) -> bool:
        return self.better == "higher" and self.statistic == "mean"

    def planned(self, name: str) -> Metric:
        """Return the metric as a plan stores it, with its defaults filled in."""
        across_devices = self.across_devices or ("sum" if self._is_throughput else "mean")
        return Metric.model_validate({**dict(self), "name": name, "across_devices": across_devices})


class CurveDefinition(UserModel):
    """Two metrics that the reports draw against each other, with a point for each case."""

    x: Name
    y: Name


class CasesDefinition(UserModel):
    """What the cases of a benchmark differ in, such as the size of a message."""

    name: str = "case"
    """The title of the curve's horizontal axis."""
    unit: str = ""
    primary: Word | None = None
    """The case that is scored, or `largest`. The default is the geometric mean of all."""
    json_path: JsonPath | None = None
    """The path of the cases' names in the JSON that a tool prints."""
    device_pairs: bool = False
    """Whether each case is a transfer between two of the node's devices, named as in `0 to 1`."""

    limits: dict[Name, float | Name] = Field(default_factory=dict)
    """The worst value that a metric may have, or the argument that gives it. The fastest case within them is scored."""
    curve: CurveDefinition | None = None

    def planned(self, args: Mapping[str, Any] | None = None) -> Cases:
        """Return the cases as a plan stores them, with the limits only if given arguments. Raises ValueError."""
        limits = {} if args is None else {name: _limit(given, args) for name, given in self.limits.items()}
        return Cases(**{**self.model_dump(), "limits": limits})

    def require_metrics(self, metrics: Mapping[str, MetricDefinition], primary: str) -> None:
        """Raise ValueError unless the limits and the curve name fitting metrics."""
        for name in (*self.limits, *((self.curve.x, self.curve.y) if self.curve else ())):
            if name not in metrics and (name != RATE or name in self.limits):
                hint = suggestion(name, metrics, "Define it under `metrics`.")
                raise ValueError(f"its `cases` name {name!r}, which is not one of its metrics. {hint}")
        for name in self.limits:
            if not metrics[name].better or metrics[name].of in FROM_RATE:
                raise ValueError(
                    f"{name} can't have a limit. That needs `better`, and values from the program."
                )
        if self.limits and (self.primary or primary != RATE):
            raise ValueError("with `limits`, the rate of the best case is scored. Remove `primary`.")


def _limit(given: float | str, args: Mapping[str, Any]) -> float:
    value = args.get(given) if isinstance(given, str) else given
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"the limit {given} must be a number, or an argument that is one.")
    return value


def value_sources(metrics: Mapping[str, MetricDefinition], *, has_reader: bool) -> dict[str, ValueSource]:
    """Return where a tool's output has each name that its metrics need. Raises ValueError if one has no source."""
    sources = {name: ValueSource(**dict(metric)) for name, metric in metrics.items() if not metric.of}
    for name, metric in metrics.items():
        source = sources.setdefault(metric.of or name, ValueSource())
        if not (has_reader or source.pattern or source.json_path):
            raise ValueError(
                f"its metrics come from its output, but {metric.of or name} has no `pattern` or `json_path`. Add one."
            )
    return sources


def require_rate(unit: str) -> str:
    """Return a benchmark's `unit`, unless it is a time. As a rate, a time would rank the slowest first."""
    if is_time(unit):
        written = unit if re.fullmatch(r"[\w/ ]+", unit) else repr(unit)
        raise ValueError(
            f"{unit!r} is a time, but `unit` names a rate, of which more is better. Write this in its place:\n"
            "    metrics:\n"
            f"      latency: {{unit: {written}, better: lower, statistic: p50}}\n"
            "    primary: latency\n"
            'Then report each value with meter.step(units=1, observations={"latency": value}).'
        )
    return unit
