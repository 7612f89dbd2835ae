"""Tell a launch that is heating whether its devices' temperatures have become level."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from orchestrator.execution.launch import ActiveLaunch
from orchestrator.harness.heating import BATCHES, HOT, LOOK_SECONDS, MIN_HOT_SECONDS, SKIPPED_SHARE, WARMING
from orchestrator.harness.sample import split
from orchestrator.harness.settling import remaining_gap
from orchestrator.safe_read import finite

LEVEL_CELSIUS = 2.0
"""A device is hot when it has less than this still to rise."""
USUAL_RISE_CELSIUS = 25.0
RESOLUTION_CELSIUS = 0.2
"""Most drivers round to whole degrees, so even the mean of several readings is no better than this."""
MIN_READINGS = 10
QUICKEST_SECONDS = 15.0
"""A time constant that few heat sinks are under."""


class Temperatures:
    """The readings of one job's devices, on all its nodes."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], set[float]] = defaultdict(set)
        self._loaded: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
        self._hot: set[tuple[str, str]] = set()
        self._next_look = MIN_HOT_SECONDS

    def note(self, node: str, lines: Iterable[Mapping[str, Any]], loaded_seconds: float | None) -> None:
        """Record a node's temperatures. `loaded_seconds` is the time since the job's first step, if it has ended."""
        for line in lines:
            if (celsius := finite(line.get("temperature_celsius"))) is not None:
                self._seen[node, line["device"]].add(celsius)
                if loaded_seconds is not None:
                    self._loaded[node, line["device"]].append((loaded_seconds, celsius))

    def signal(self, devices: int, loaded_seconds: float) -> str | None:
        """Return what there is to tell a job on so many devices: `warming`, `hot` or nothing new.

        A sensor whose reading never changed, even as the load began, may be stuck, and shows nothing. Unless
        every device has one that works, the launch is left to go by its rate.
        """
        if loaded_seconds < self._next_look:
            return None
        self._next_look = loaded_seconds + LOOK_SECONDS
        live = [
            key for key, points in self._loaded.items() if points[MIN_READINGS:] and len(self._seen[key]) > 1
        ]
        if len(live) < max(devices, 1):
            return None
        for key in live:
            if (
                key not in self._hot
                and (rise := _rise_to_come(self._loaded[key], loaded_seconds)) > LEVEL_CELSIUS
            ):
                # With thousands of devices, looks cost. One that is far from level need not be looked at soon.
                self._next_look += min(QUICKEST_SECONDS * math.log(rise / LEVEL_CELSIUS), loaded_seconds / 3)
                return WARMING
            self._hot.add(key)
        return HOT


class HeatWatch:
    """Passes the verdict on a job's temperatures to its first launch, whose meter decides when heating ends."""

    def __init__(self, job: Sequence[ActiveLaunch]) -> None:
        self._job = job
        self._temperatures = Temperatures()
        self._loaded_since: float | None = None
        self.tick()  # The readings from before the launch show which sensors respond to its load.

    def tick(self) -> bool:
        """Record the launches' newest temperatures, and return whether the job is still heating."""
        first = self._job[0]
        if first.ending or (first.recent and first.recent[-1].phase != "heat"):
            return False
        if first.recent and self._loaded_since is None:
            self._loaded_since = time.monotonic()
        loaded_seconds = None if self._loaded_since is None else time.monotonic() - self._loaded_since
        for launch in self._job:
            self._temperatures.note(launch.spec.node, launch.readings, loaded_seconds)
        devices = sum(len(launch.spec.devices) for launch in self._job)
        if signal := self._temperatures.signal(devices, loaded_seconds or 0):
            first.tell(signal)
        return signal != HOT


def _rise_to_come(points: list[tuple[float, float]], now_seconds: float) -> float:
    batches = split([point for point in points if point[0] > SKIPPED_SHARE * now_seconds], BATCHES)
    means = [(fmean(when for when, _ in batch), fmean(celsius for _, celsius in batch)) for batch in batches]
    now = (now_seconds, now_seconds)
    gap = remaining_gap(means, now, usual_gap=USUAL_RISE_CELSIUS, resolution=RESOLUTION_CELSIUS)
    return abs(gap.mean) + gap.deviation / 2
