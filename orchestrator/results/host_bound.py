"""Flag a launch as host-bound if its accelerator sat waiting for the CPU or the data loader."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from orchestrator.hardware.machine import Device
from orchestrator.harness.sample import LOADER_WAIT
from orchestrator.results import telemetry
from orchestrator.results.telemetry import SensorLine
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.schema.result import Measurement

MAX_IDLE_SHARE = 0.1
MIN_READINGS = 3
SENSOR_LAG_SECONDS = 1.0
"""NVML's utilization covers up to this long before it is read."""
BUSY_TIME_ARCHS = ("cuda", "rocm")
"""Their utilization is the share of time with any kernel running. Some xpu-smi releases average over engines."""

_FOR_THE_LOADER = "Give it more cores for each device, or put its data on faster storage."


def flags(
    benchmark: PlannedBenchmark, devices: Sequence[Device], measured: Measurement, lines: Sequence[SensorLine]
) -> list[Flag]:
    """Return a `host-bound` flag, if the sensors or the device's own clock show that a device waited."""
    if not benchmark.runs_kernels or any(device.arch == "cpu" for device in devices):
        return []
    evidence = []
    if idle := list(_idle_devices(devices, measured, lines)):
        percent, label, readings = min(idle)
        others = f", and {len(idle) - 1} more sat idle too" if idle[1:] else ""
        evidence.append(f"{label} was busy for {percent:.0f}% of the time over {readings} readings{others}")
    loader_share = min(1.0, measured.metrics.get(LOADER_WAIT, 0) * measured.steps / measured.seconds)
    if starved := loader_share > MAX_IDLE_SHARE:
        evidence.append(f"the device waited for the loader for {loader_share:.0%} of the time")
    if not evidence:
        return []
    advice = _FOR_THE_LOADER if starved else None
    if benchmark.host_bound:
        advice = f"That is its nature: {benchmark.host_bound.rstrip('.')}."
    return [FlagKind.HOST_BOUND("; ".join(evidence), advice)]


def _idle_devices(
    devices: Sequence[Device], measured: Measurement, lines: Sequence[SensorLine]
) -> Iterator[tuple[float, str, int]]:
    """Yield the mean utilization, the label and the number of readings of each device that was clearly idle."""
    if measured.window_unix_seconds is None:
        return
    start, end = measured.window_unix_seconds
    # A program that writes its own samples may leave the time between them out, and may idle in all of it.
    timed_share = min(1.0, measured.seconds / (end - start)) if end > start else 1.0
    for device in devices:
        if device.arch not in BUSY_TIME_ARCHS or device.part_of:  # a part's sensor covers the whole card
            continue
        points = telemetry.series(lines, device.id, "utilization_pct")
        busy = [min(value, 100) for when, value in points if start + SENSOR_LAG_SECONDS <= when <= end]
        if len(busy) < MIN_READINGS or not any(busy):  # a sensor that never leaves 0 is not working
            continue
        at_most_pct = fmean(busy) + 2 * stdev(busy) / math.sqrt(len(busy))
        if at_most_pct < 100 * (1 - MAX_IDLE_SHARE) * timed_share:
            yield fmean(busy), device.label, len(busy)
