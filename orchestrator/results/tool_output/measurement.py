"""Compute a launch's measurement from the values in a tool's output."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.results import metrics
from orchestrator.results.layout import STDOUT
from orchestrator.results.metrics import Series, Values
from orchestrator.results.tool_output.base import ToolOutput
from orchestrator.schema.metric import Estimate
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.schema.result import Measurement
from orchestrator.schema.tool import Tool


def faults(planned: PlannedBenchmark, tool: Tool, output: ToolOutput) -> Iterator[str]:
    """Yield each way in which the output falls short of what the benchmark declares, as a whole sentence."""
    if output.fault:
        yield output.fault
    found = {name for named in output.values.values() for name in named}
    for name, source in tool.sources.items():
        if name in found:
            continue
        if source.pattern:
            yield f"Its output has no match for the pattern of {name}, {source.pattern}. See its {STDOUT}."
        elif source.json_path:
            yield f"Its output has no JSON with a value of {name} at {source.json_path}. See its {STDOUT}."
        elif name == planned.primary_metric.source:
            # Any other metric that a reader lacks, such as a p99 of few values, is only withheld.
            yield f"Its {STDOUT} has no {name}. Choose a `primary` that this run of {tool.reader} measures."
    if None in output.values and len(output.values) > 1:
        yield "Some of its metrics have cases, and others have none. Give each pattern a group (?P<case>...)."
    yield from metrics.case_faults(planned, list(output.values))


def values_of(output: ToolOutput) -> Values:
    """Return the values as the statistics take them. A tool does its own warm-up, so none is left out."""
    return {
        case: {name: Series(each) for name, each in named.items()} for case, named in output.values.items()
    }


def measure(planned: PlannedBenchmark, output: ToolOutput, wall_seconds: float) -> Measurement:
    """Return the measurement of a launch with none of the `faults`, or raise UnscorableError."""
    estimates = metrics.launch_estimates(planned, values_of(output))
    unreported = Estimate(reason="the tool's output has no such figure")
    estimates = {name: each if each.n or each.cases else unreported for name, each in estimates.items()}
    return Measurement(
        rate=None,
        ci95=None,
        sem_pct=None,
        std_pct=None,
        units=0,
        seconds=wall_seconds,
        steps=1,
        samples=0,
        warmup_samples=0,
        estimates=estimates,
        primary=metrics.primary_of(planned, estimates),
    )
