"""Carry error counters from one launch to the next, so that an error between the two is not lost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from orchestrator.results.reader import Run
from orchestrator.results.telemetry import COUNTERS, EARLIER


class _Count(NamedTuple):
    value: Any
    unix_seconds: Any


class Counters:
    """The error counters of one node's devices and ports, as launches last recorded them."""

    def __init__(self) -> None:
        self._last: dict[str, dict[str, _Count]] = defaultdict(dict)

    def note(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Remember the counters in the telemetry lines that a launch has recorded."""
        for line in lines:
            last = self._last[line["device"]]
            for field in COUNTERS:
                if (value := line.get(field)) is None:
                    continue
                # A link or a port that a reading lacks was not read, whereas an event that it lacks never came.
                if field != "driver_events" and field in last and isinstance(last[field].value, dict):
                    value = last[field].value | value if isinstance(value, dict) else value
                last[field] = _Count(value, line.get("unix_seconds"))

    def note_if_first(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Remember, from the telemetry at a trial's start, each counter that has no reading yet."""
        for line in lines:
            for field in COUNTERS:
                if line.get(field) is not None:
                    self._last[line["device"]].setdefault(field, _Count(line[field], line["unix_seconds"]))

    def for_launch(self, devices: Iterable[str]) -> LaunchCounters:
        """Return a copy of these devices' counters. Take every launch's copy before any records a line."""
        return LaunchCounters(self, {device: dict(self._last[device]) for device in devices})


class LaunchCounters:
    """Adds to a launch's first reading of each counter what that was before, if it has changed since.

    The launch's own file then shows the errors, so the audit needs no other.
    """

    def __init__(self, node: Counters, earlier: dict[str, dict[str, _Count]]) -> None:
        self._node, self._earlier = node, earlier

    def own_lines(self, lines: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return those of a node's lines that the launch records."""
        own = [line for line in lines if line["device"] in self._earlier]
        self._node.note(own)
        return [self._with_earlier(line) for line in own]

    def _with_earlier(self, line: dict[str, Any]) -> dict[str, Any]:
        waiting = self._earlier[line["device"]]
        read = {field: waiting.pop(field) for field in list(waiting) if line.get(field) is not None}
        if not (changed := {field: count for field, count in read.items() if count.value != line[field]}):
            return line
        since = next(iter(changed.values())).unix_seconds
        return line | {EARLIER: {"unix_seconds": since, **{name: c.value for name, c in changed.items()}}}


def stored_counters(run: Run, hostnames: Mapping[str, str]) -> dict[str, Counters]:
    """Return each node's counters as the run's launches left them. Another host in its place starts afresh."""
    newest: dict[str, list[Sequence[Mapping[str, Any]]]] = {node: [] for node in hostnames}
    seen: set[tuple[str, str]] = set()
    for result in sorted(run.results, key=lambda r: r.start_unix_seconds + r.wall_seconds, reverse=True):
        is_needed = any((result.node, device.id) not in seen for device in result.devices)
        if is_needed and hostnames.get(result.node) == result.hostname:
            newest[result.node].append(lines := run.telemetry(result))
            seen.update((result.node, line["device"]) for line in lines)
    counters = {node: Counters() for node in hostnames}
    for node, launches in newest.items():
        counters[node].note(line for each in reversed(launches) for line in each)
    return counters
