"""Times a program's steps, writes them to samples.jsonl, and says when to stop."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from orchestrator.harness.clock import Clock, Reading
from orchestrator.harness.facts import Facts, read_facts
from orchestrator.harness.job import Job
from orchestrator.harness.pilot import Pilot
from orchestrator.harness.ranks import find_ranks
from orchestrator.harness.statistics import Sample, estimate

SAMPLES = "samples.jsonl"
OVERDUE_GROUPS = 4
"""A group whose steps have slowed down is cut short after this many times its planned length."""


class _Mark(NamedTuple):
    """The end of a group of steps, which the device may not have reached yet."""

    steps: int
    counts: dict[str, int]
    """How many values each column had."""
    read: Reading


class Meter:
    """Time runs from entering the meter without a break, so whatever happens between two steps counts."""

    def __init__(self, job: Job, clock: Clock | None = None) -> None:
        self.running = job.measure.steps != 0
        """False once enough has been measured. It turns at the same step on every rank."""
        self.steps = 0
        self._job = job
        self._clock = clock or _choose_clock(job)
        self._ranks = find_ranks(job.world_size)
        self._marks: deque[_Mark] = deque()
        self._units: list[Any] = []
        self._figures: dict[str, list[Any]] = {}
        self._marked_steps = 0
        self._due_step = 1
        self._due_seconds = math.inf

    def __enter__(self) -> Self:
        self._ranks.gather(None)  # Time starts when the last rank is here, and its device has caught up.
        self._ranks.broadcast(None)
        self._seconds, _ = self._clock.mark([], None)()
        self._log = _Log(self._job) if self._ranks.rank == 0 else None
        return self

    def step(
        self,
        units: Any,
        loss: Any = None,
        metrics: Mapping[str, Any] | None = None,
        *,
        outputs: Any = None,
        steps: int = 1,
    ) -> None:
        """Count work that has been issued: `units` of it on this rank, in `steps` steps.

        Units, loss and metrics may be scalars on a device, which are read once it has computed them.
        With JAX the step is over when its loss, metrics and `outputs` (any tree of arrays) are ready.
        """
        self._units.append(units)
        if loss is not None:
            self._keep("loss", loss)
        if metrics:
            for name, value in metrics.items():
                self._keep(f".{name}", value)
        self.steps += steps
        if self.steps >= self._due_step or time.perf_counter() > self._due_seconds:
            self._mark(outputs)
            self._settle(keep=self._clock.lag)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:  # After an error the other ranks may never answer.
                if self._units:
                    self._mark(None)
                self._settle(keep=0)
                seen = self._ranks.gather(self._clock.facts())
                if self._log:
                    self._log.finish(seen)
        finally:
            self._clock.close()
            if self._log:
                self._log.close()

    def _keep(self, column: str, value: Any) -> None:
        # A tensor that still has its graph would keep a whole group's activations alive.
        detached = value.detach() if getattr(value, "requires_grad", False) else value
        self._figures.setdefault(column, []).append(detached)

    def _mark(self, outputs: Any) -> None:
        columns = {"units": self._units, **self._figures}
        read = self._clock.mark(list(columns.values()), outputs)
        counts = {name: len(values) for name, values in columns.items()}
        self._marks.append(_Mark(self.steps - self._marked_steps, counts, read))
        self._units, self._figures, self._marked_steps = [], {}, self.steps

    def _settle(self, keep: int) -> None:
        """Turn all but the newest `keep` marks into samples, and plan the next group."""
        group_steps = 1
        while len(self._marks) > keep:
            mark = self._marks.popleft()
            seconds, totals = mark.read()
            figures = {name: total for name, total in zip(mark.counts, totals, strict=True)}
            means = {name: total / mark.counts[name] for name, total in figures.items() if name != "units"}
            everyone = self._ranks.gather([figures["units"], means.pop("loss", None)])
            order = self._log.add(everyone, seconds - self._seconds, mark.steps, means) if self._log else None
            running, group_steps = self._ranks.broadcast(order)
            self.running = self.running and running
            self._seconds = seconds
        if self._job.measure.steps is not None and self.steps >= self._job.measure.steps:
            self.running = False
        self._due_step = self.steps + group_steps
        if self._log and self._ranks.size == 1:  # Ranks have no common clock, so they go by the count alone.
            self._due_seconds = time.perf_counter() + OVERDUE_GROUPS * self._log.pilot.group_seconds


class _Log:
    """Rank 0's part: the samples, the facts and the handshake."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._folder = job.results_dir
        self._unix_seconds = time.time()
        busy = job.last_busy_unix_seconds
        idle_seconds = math.inf if busy is None else self._unix_seconds - busy
        self.pilot = Pilot(job.measure, idle_seconds=idle_seconds, handshake=job.handshake)
        self._first: Sample | None = None
        self._said: set[str] = set()
        self._file = (self._folder / SAMPLES).open("a", encoding="utf-8", buffering=1)
        job.record(startup_seconds=_process_age_seconds())

    def add(
        self, everyone: list[list[Any]], seconds: float, steps: int, metrics: dict[str, float]
    ) -> tuple[bool, int]:
        """Log a group from each rank's units and loss. Returns whether to go on, and the next group's steps."""
        losses = [loss for _, loss in everyone if loss is not None]
        loss = sum(losses) / len(losses) if losses else None
        sample = Sample(sum(units for units, _ in everyone), seconds, steps, loss=loss)
        sample = self.pilot.observe(sample, self._heard())
        self._unix_seconds += seconds
        self._file.write(_line(sample, self._unix_seconds, metrics))
        if self._first is None:
            self._first = sample
            if loss is not None:
                self._job.record(first_loss=loss)
        if loss is not None and not math.isfinite(loss):
            self._job.check("finite-loss", False, f"the loss became {loss}")
        self._say(self.pilot.said)
        return self.pilot.running, self.pilot.group_steps

    def finish(self, seen: list[Facts]) -> None:
        self._say({"ready", "enough"})
        facts: dict[str, Any] = {"versions": seen[0]["versions"]}
        if devices := [device for rank in seen for device in rank.get("devices", [])]:
            facts["devices"] = devices
        if peaks := [rank["peak_memory_mib"] for rank in seen if "peak_memory_mib" in rank]:
            facts["peak_memory_mib"] = max(peaks)
        steady = estimate(self.pilot.measured)
        if self._first and steady and "compile_seconds" not in read_facts(self._folder):
            facts["compile_seconds"] = max(0.0, self._first.seconds - self._first.units / steady.rate)
        self._job.record(**facts)
        if self._first and self._first.loss is not None:
            self._job.check("finite-loss", True)

    def close(self) -> None:
        self._file.close()

    def _heard(self) -> list[str]:
        awaited = "stop" if "enough" in self._said else "go"
        listening = self._job.handshake and (awaited == "stop" or not self.pilot.measured)
        # Listing the folder, unlike looking a name up, is not answered from NFS's cache of missing files.
        return [path.name for path in self._folder.iterdir()] if listening else []

    def _say(self, signals: set[str]) -> None:
        for signal in sorted(signals - self._said, reverse=True):
            if self._job.handshake:
                (self._folder / signal).touch()
            self._said.add(signal)


def _line(sample: Sample, end_unix_seconds: float, metrics: dict[str, float]) -> str:
    line: dict[str, Any] = {
        "units": _number(sample.units),
        "seconds": _number(sample.seconds),
        "steps": sample.steps,
        "phase": sample.phase,
        "end_unix_seconds": _number(round(end_unix_seconds, 4)),
    }
    if sample.loss is not None:
        line["loss"] = _number(sample.loss)
    if metrics:
        line["metrics"] = {
            name[1:]: value if math.isfinite(value) else None for name, value in metrics.items()
        }
    return json.dumps(line) + "\n"


def _number(value: float) -> float | str:
    """Strict JSON has no NaN, and null would hide it, so it is spelt out."""
    return value if math.isfinite(value) else str(value)


def _choose_clock(job: Job) -> Clock:
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and (not torch or jax.live_arrays()):
        from orchestrator.harness.jax_device import JaxClock

        return JaxClock(job)
    if torch:
        from orchestrator.harness.torch_clock import torch_clock

        return torch_clock(job.arch)
    return Clock()


def _process_age_seconds() -> float | None:
    if sys.platform != "linux":
        return None
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK"))
