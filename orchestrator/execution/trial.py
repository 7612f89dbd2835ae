"""Run launches that start and end together."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.backends.base import Handle, LaunchSpec, wait_for_any
from orchestrator.backends.cluster import Cluster
from orchestrator.backends.nodes.node import Sensors
from orchestrator.execution.counters import Counters
from orchestrator.execution.exit_status import JOB_ENDED, PEER_LOST
from orchestrator.execution.launch import BARRIERS, ActiveLaunch
from orchestrator.execution.parallel import at_once
from orchestrator.execution.signals import deferred_signals
from orchestrator.results.layout import LOG
from orchestrator.schema.launch import FAILURES

if TYPE_CHECKING:
    from orchestrator.execution.temperatures import HeatWatch

T = TypeVar("T")

TICK_SECONDS = 0.2
GATHER_SECONDS = 1e-4
"""The pause between two passes over the launches, for each launch. Else each one's end would cost a whole pass."""
TELEMETRY_SECONDS = 1.0
STRAGGLER_SECONDS = 30.0
"""How long the other nodes of a job may go on after one has finished."""


def run_trial(
    specs: Sequence[LaunchSpec],
    cluster: Cluster,
    *,
    sensors: Mapping[str, Sensors] | None = None,
    counters: Mapping[str, Counters] | None = None,
    deadline: float = float("inf"),
    on_tick: Callable[[Sequence[ActiveLaunch]], None] = lambda launches: None,
    on_end: Callable[[ActiveLaunch], None] = lambda launch: None,
) -> list[ActiveLaunch]:
    """Run launches together. This returns, or raises, only when nothing of them is left running.

    `sensors` and `counters` are by node. A first signal stops the launches with grace, and a second at once.
    `deadline`, on the monotonic clock, acts as a first signal.
    """
    trial = _Trial(sensors or {}, counters or {}, deadline)
    with deferred_signals() as signals:
        try:
            trial.start(specs, cluster)
            trial.watch(signals, on_tick, on_end)
        finally:
            trial.abandon()
    return trial.launches


class _Trial:
    def __init__(
        self, sensors: Mapping[str, Sensors], counters: Mapping[str, Counters], deadline: float
    ) -> None:
        self.launches: list[ActiveLaunch] = []
        self._sensors = sensors
        self._counters = defaultdict(Counters, counters)
        self._deadline = deadline
        self._jobs: dict[int, list[ActiveLaunch]] = defaultdict(list)
        self._ended: Counter[int] = Counter()
        self._awaited: dict[str, list[ActiveLaunch]] = {}
        self._heating: list[HeatWatch] = []
        self._stragglers_due: dict[int, float] = defaultdict(lambda: float("inf"))

    def start(self, specs: Sequence[LaunchSpec], cluster: Cluster) -> None:
        readings = at_once(lambda source: source.read(), self._sensors.values())
        before = dict(zip(self._sensors, readings, strict=True))
        for node, lines in before.items():
            self._counters[node].note_if_first(lines)
        started: dict[int, ActiveLaunch] = {}

        def start_on_node(own: Sequence[tuple[int, LaunchSpec]]) -> None:
            for slot, spec in own:
                started[slot] = ActiveLaunch(spec, cluster.launchers[spec.node], self._counters[spec.node])

        try:
            at_once(start_on_node, _by_node((spec.node, (slot, spec)) for slot, spec in enumerate(specs)))
        finally:  # after an error too, so that they are stopped
            self.launches = [started[slot] for slot in sorted(started)]
        for launch in self.launches:
            self._jobs[launch.spec.group].append(launch)
            launch.note_telemetry(before.get(launch.spec.node, ()))
        self._awaited = {
            name: [each for each in self.launches if each.spec.job.handshake] for name in BARRIERS
        }
        if heated := [each for each in self.launches if each.spec.job.measure.max_heat_seconds]:
            from orchestrator.execution.temperatures import HeatWatch

            self._heating = [
                HeatWatch(self._jobs[each.spec.group] if each.spec.job.nodes > 1 else [each])
                for each in heated
                if not each.spec.job.node_rank
            ]

    def watch(
        self,
        signals: Sequence[int],
        on_tick: Callable[[Sequence[ActiveLaunch]], None],
        on_end: Callable[[ActiveLaunch], None],
    ) -> None:
        live = dict.fromkeys(self.launches)
        telemetry_due = time.monotonic() + TELEMETRY_SECONDS
        while live:
            for launch in live if signals or time.monotonic() > self._deadline else ():
                launch.stop("interrupt", at_once=len(signals) > 1)
            at_once(self._poll_node, _by_node((launch.spec.node, launch) for launch in live))
            for launch in [launch for launch in live if launch.ending]:
                del live[launch]
                for concluded in self._concluded_by(launch):
                    on_end(concluded)
            if time.monotonic() >= telemetry_due:
                self._read_telemetry(live, brief=True)
                for launch in live:
                    launch.follow()
                self._heating = [watch for watch in self._heating if watch.tick()]
                on_tick(self.launches)
                telemetry_due = time.monotonic() + TELEMETRY_SECONDS
            for launch in live:
                if time.monotonic() >= self._stragglers_due[launch.spec.group]:
                    launch.stop("sibling")
            self._release_barriers()
            time.sleep(min(TICK_SECONDS, len(live) * GATHER_SECONDS))
            wait_for_any((launch.handle for launch in live if launch.handle), TICK_SECONDS if live else 0)

    def abandon(self) -> None:
        """Stop whatever still runs, as after an error in orch itself."""
        handles = [(each.spec.node, each.handle) for each in self.launches if each.handle and not each.ending]
        for _, handle in handles:
            handle.stop()
        deadline = time.monotonic() + STRAGGLER_SECONDS

        def wait_on_node(running: list[Handle]) -> None:
            while running := [each for each in running if not each.poll()]:
                for each in running if time.monotonic() > deadline else ():
                    each.kill()
                wait_for_any(running, TICK_SECONDS)

        at_once(wait_on_node, _by_node(handles))

    def _poll_node(self, launches: Sequence[ActiveLaunch]) -> None:
        """Poll one node's launches. Each that has ended waits for its last files, and then for a reading."""
        self._read_telemetry([launch for launch in launches if launch.poll()], brief=False)

    def _read_telemetry(self, launches: Iterable[ActiveLaunch], *, brief: bool) -> None:
        lines: dict[str, list[dict[str, Any]]] = {}
        for launch in launches:
            if (node := launch.spec.node) in self._sensors:
                if node not in lines:
                    lines[node] = self._sensors[node].read(brief=brief)
                launch.note_telemetry(lines[node])

    def _release_barriers(self) -> None:
        for barrier, awaited in self._awaited.items():
            had_to_wait = bool(awaited)
            while awaited and awaited[-1].reached(barrier):
                awaited.pop()
            for launch in self.launches if had_to_wait and not awaited else ():
                launch.release(barrier)

    def _concluded_by(self, launch: ActiveLaunch) -> list[ActiveLaunch]:
        """Return the launches that can be recorded now that this one has ended.

        A job on several nodes ends as one, or the others would wait for a dead rank until their deadlines.
        """
        if launch.spec.job.nodes == 1:
            return [launch]
        patience = STRAGGLER_SECONDS if launch.ending and launch.ending.status == "ok" else 0
        group = launch.spec.group
        self._stragglers_due[group] = min(self._stragglers_due[group], time.monotonic() + patience)
        self._ended[group] += 1
        job = self._jobs[group]
        return _first_failure_first(job) if self._ended[group] == len(job) else []


def _by_node(pairs: Iterable[tuple[str, T]]) -> list[list[T]]:
    """Return each node's items in their order, from pairs of a node's name and an item."""
    groups: dict[str, list[T]] = defaultdict(list)
    for node, item in pairs:
        groups[node].append(item)
    return list(groups.values())


def _first_failure_first(launches: Sequence[ActiveLaunch]) -> list[ActiveLaunch]:
    """Put a job's first failure first, and give its reason to the launches that only followed it down."""
    followers = [each for each in launches if each.ending and each.ending.reason in (JOB_ENDED, PEER_LOST)]
    following = set(followers)
    causes = [
        each for each in launches if each.ending and each.ending.status in FAILURES and each not in following
    ]
    if not causes:
        return list(launches)
    first = min(causes, key=lambda each: each.start_unix_seconds + each.wall_seconds)
    assert first.ending
    job = first.spec.job
    reason = (
        f"The job failed first on {first.spec.node}. {first.ending.reason} "
        f"See {job.benchmark}/{job.launch}/{LOG}."
    )
    for follower in followers:
        assert follower.ending
        follower.ending = follower.ending.model_copy(update={"status": first.ending.status, "reason": reason})
    return [first, *(each for each in launches if each is not first)]
