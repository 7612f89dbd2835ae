"""Define the meter, which times a program's steps, writes them to samples.jsonl, and says when to stop."""

from __future__ import annotations

import math
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from orchestrator.harness.clock import Clock, Reading
from orchestrator.harness.observations import flattened
from orchestrator.harness.ranks import find_ranks
from orchestrator.harness.recorder import Recorder
from orchestrator.harness.sample import LOADER_WAIT, Sample, case_label
from orchestrator.harness.spec import JobSpec

OVERDUE_GROUPS = 4
"""A group whose steps have slowed down is cut short after this many times its planned length."""
_LOSS = ""
"""The loss is kept with the metrics, under a name that none of them has."""


class _Mark(NamedTuple):
    """The end of a group of steps, which the device may not have reached yet."""

    steps: int
    counts: dict[str, int]
    """How many values the loss and each metric had in the group."""
    observations: dict[str, list[float]]
    read: Reading


class Meter:
    """A context manager that times a loop: call `step` after each step, for as long as `running` is true.

    Time runs without a break from entering the meter, so whatever happens between two steps counts. The meter
    finds the end of warm-up itself, and the program need not synchronize the device.
    """

    def __init__(self, job: JobSpec, clock: Clock | None = None, case: str | float | None = None) -> None:
        self.running = job.measure.steps != 0
        """Whether to take another step. It turns false at the same step on every rank."""
        self.steps = 0
        self._job = job
        self._case = None if case is None else case_label(case)
        self._clock = clock or _choose_clock(job)
        self._ranks = find_ranks(job.world_size)
        self._marks: deque[_Mark] = deque()
        self._units: list[Any] = []
        self._figures: dict[str, list[Any]] = {}
        self._observations: dict[str, list[float]] = {}
        self._marked_steps = 0
        self._due_step = 1
        self._due_seconds = math.inf

    def __enter__(self) -> Self:
        self._ranks.gather(None)  # Time starts when the last rank is here, and its device has caught up.
        self._ranks.broadcast(None)
        self._start_seconds, _ = self._clock.mark([], None)()
        self._elapsed_seconds = 0.0
        self._recorder = Recorder(self._job, self._case) if self._ranks.rank == 0 else None
        return self

    def step(
        self,
        units: Any,
        loss: Any = None,
        metrics: Mapping[str, Any] | None = None,
        *,
        observations: Mapping[str, Any] | None = None,
        outputs: Any = None,
        steps: int = 1,
    ) -> None:
        """Count `units` of work, such as images or tokens, that this rank has issued in `steps` steps.

        Units, loss and metrics may be scalars on a device, which are read once it has computed them.
        With JAX the step is over when its loss, metrics and `outputs` (any tree of arrays) are ready.
        Only `outputs` may be donated to the next step.

        `observations` are raw values by name, each a number or a list of them, such as the latencies of the
        requests that ended in this step. They are read at once, so keep them on the host.
        """
        self._units.append(units)
        if loss is not None:
            self._keep(_LOSS, loss)
        if metrics:
            for name, value in metrics.items():
                self._keep(name, value)
                if steps == 1 and name in self._job.measure.wanted_observations:
                    self._observe(name, value)  # A percentile can't be had from the means of groups.
        if observations:
            for name, value in observations.items():
                self._observe(name, value)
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
                if self._recorder:
                    self._recorder.finish(seen)
        finally:
            self._clock.close()
            if self._recorder:
                self._recorder.close()

    def _keep(self, column: str, value: Any) -> None:
        # A tensor that still has its graph would keep a whole group's activations alive.
        detached = value.detach() if getattr(value, "requires_grad", False) else value
        self._figures.setdefault(column, []).append(detached)

    def _observe(self, name: str, value: Any) -> None:
        self._observations.setdefault(name, []).extend((value,) if type(value) is float else flattened(value))

    def _mark(self, outputs: Any) -> None:
        read = self._clock.mark([self._units, *self._figures.values()], outputs)
        counts = {name: len(values) for name, values in self._figures.items()}
        self._marks.append(_Mark(self.steps - self._marked_steps, counts, self._observations, read))
        self._observations = {}
        self._units, self._figures, self._marked_steps = [], {}, self.steps

    def _settle(self, keep: int) -> None:
        """Turn all but the newest `keep` marks into samples, and choose the length of the next group."""
        group_steps = 1
        while len(self._marks) > keep:
            self._read(self._marks.popleft())
            order = [self._recorder.rule.running, self._recorder.rule.group_steps] if self._recorder else None
            running, group_steps = self._ranks.broadcast(order)
            self.running = self.running and running
        if self._job.measure.steps is not None and self.steps >= self._job.measure.steps:
            self.running = False
        self._due_step = self.steps + group_steps
        if (
            self._recorder and self._ranks.size == 1
        ):  # Ranks have no common clock, so they go by the count alone.
            self._due_seconds = time.perf_counter() + OVERDUE_GROUPS * self._recorder.rule.group_seconds

    def _read(self, mark: _Mark) -> None:
        now, (units, *totals) = mark.read()
        means = {
            name: total / count for (name, count), total in zip(mark.counts.items(), totals, strict=True)
        }
        end = now - self._start_seconds
        everyone = self._ranks.gather(
            [units, means.pop(_LOSS, None), end, mark.observations, means.get(LOADER_WAIT)]
        )
        if self._recorder:
            all_units, all_losses, ends, observed, all_waits = zip(*everyone, strict=True)
            if waits := [wait for wait in all_waits if wait is not None]:
                means[LOADER_WAIT] = max(waits)  # One starved rank holds up all the others.
            seconds, self._elapsed_seconds = max(ends) - self._elapsed_seconds, max(ends)
            losses = [loss for loss in all_losses if loss is not None]
            loss = sum(losses) / len(losses) if losses else None
            names = dict.fromkeys(name for rank in observed for name in rank)
            pooled = {name: [value for rank in observed for value in rank.get(name, ())] for name in names}
            sample = Sample(sum(all_units), seconds, mark.steps, loss=loss, case=self._case)
            self._recorder.add(sample, means, pooled)


def _choose_clock(job: JobSpec) -> Clock:
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and (not torch or jax.live_arrays()):
        from orchestrator.harness.jax_device import JaxClock

        return JaxClock(job)
    if torch:
        from orchestrator.harness.torch_clock import torch_clock

        return torch_clock(job.arch)
    return Clock()
