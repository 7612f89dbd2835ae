"""Follow one launch from its start until the reason for its end is known."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections import deque
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from orchestrator import safe_read
from orchestrator.backends.base import GRACE_SECONDS, Exit, Handle, Launcher, LaunchSpec
from orchestrator.errors import NotReadyError
from orchestrator.execution.counters import Counters
from orchestrator.execution.exit_status import DISK_FULL, Asked, explain
from orchestrator.execution.torchrun import note_transport
from orchestrator.harness.facts import FACTS
from orchestrator.harness.heating import HOT, WARMING
from orchestrator.harness.redaction import inherited, redact, redact_facts, spellings
from orchestrator.harness.supervisor import SIBLING_SLACK_SECONDS
from orchestrator.results.layout import LOG, SAMPLES, TELEMETRY
from orchestrator.results.samples import Follower, Sample
from orchestrator.schema.launch import ExitStatus

BARRIERS = {"ready": "go", "enough": "stop"}
"""The file that a launch creates when it reaches a barrier, and the one with which the host releases it."""
CANCELLATION_SECONDS = 2.0
BACKSTOP_SECONDS = 60.0
"""Past the supervisor's own deadline by this much, the supervisor itself is taken to be stuck."""


class ActiveLaunch:
    """A launch that has been started, or that failed to start."""

    def __init__(self, spec: LaunchSpec, launcher: Launcher, counters: Counters) -> None:
        self.spec, self._launcher = spec, launcher
        self._counters = counters.for_launch(["host", *(device.id for device in spec.devices)])
        self.recent: deque[Sample] = deque(maxlen=10)
        self.readings: list[dict[str, Any]] = []
        """The newest lines of its telemetry."""
        self.ending: ExitStatus | None = None
        self.wall_seconds = 0.0
        self.handle: Handle | None = None
        self._follower = Follower(spec.folder / SAMPLES)
        self._asked: Asked | None = None
        self._kill_at = float("inf")
        self._told: set[str] = set()
        self.start_unix_seconds, self._started = time.time(), time.monotonic()
        try:
            self.handle = launcher.start(spec)
        except NotReadyError as error:
            self.ending = ExitStatus(status="failed", reason=str(error))

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started

    def poll(self) -> ExitStatus | None:
        """Return how the launch ended, or None while it runs."""
        if self.ending or not self.handle:
            return self.ending
        total = self.spec.limits.total_seconds
        waiting = total + SIBLING_SLACK_SECONDS if self.spec.job.handshake else 0
        if self.elapsed_seconds > total + waiting + BACKSTOP_SECONDS:
            self.stop("deadline")
        if time.monotonic() > self._kill_at:
            self.handle.kill()
        if exit := self.handle.poll():
            self.wall_seconds = self.wall_seconds or self.elapsed_seconds
            # A scheduler that cancels a job may signal its launches a moment before it signals orch.
            may_be_cancelled = exit.code and self._launcher.machine.scheduler and not self._asked
            if not may_be_cancelled or self.elapsed_seconds > self.wall_seconds + CANCELLATION_SECONDS:
                self.ending = self._conclude(exit)
        return self.ending

    def follow(self) -> None:
        """Read the samples that are new."""
        self.recent.extend(self._follower.poll())

    def stop(self, why: Asked, *, at_once: bool = False) -> None:
        if self.handle and not self.ending:
            self._asked = self._asked or why
            self._kill_at = min(self._kill_at, time.monotonic() + (0 if at_once else GRACE_SECONDS + 10))
            self.handle.stop()

    def reached(self, barrier: str) -> bool:
        """Return whether the launch has reached a barrier. One that has ended counts, so that the others don't wait."""
        return self.ending is not None or os.path.lexists(self.spec.folder / barrier)

    def release(self, barrier: str) -> None:
        """Let the launch go past a barrier."""
        self.tell(BARRIERS[barrier])

    def tell(self, signal: str) -> None:
        """Create an empty file in the launch's folder, once."""
        if self.handle and not self.ending and signal not in self._told:
            self._told.add(signal)
            self.handle.signal(signal)

    def note_telemetry(self, lines: Iterable[dict[str, Any]]) -> None:
        self.readings = self._counters.own_lines(lines)
        self._append(TELEMETRY, "".join(json.dumps(line) + "\n" for line in self.readings))

    @cached_property
    def _secrets(self) -> list[str]:
        """Return the spellings of the values that the launch's log and result may not show."""
        inherits = not self._launcher.capabilities.engine
        return spellings((inherited(self.spec.env) if inherits else {}) | self.spec.secrets)

    def _conclude(self, exit: Exit) -> ExitStatus:
        spec, capabilities = self.spec, self._launcher.capabilities
        for name in (*BARRIERS, *BARRIERS.values(), WARMING, HOT):
            with contextlib.suppress(OSError):
                (spec.folder / name).unlink()
        if exit.report is None:  # or else its supervisor has done this
            redact_facts(str(spec.folder / FACTS), self._secrets)
        if spec.network:
            note_transport(spec, self._launcher)
        log = safe_read.tail(spec.folder / LOG, count=400, limit_bytes=64 << 10, redraws=True)
        self._append(LOG, redact(exit.output, self._secrets) + "\n" if exit.output else "")
        ending = explain(
            exit,
            self._asked,
            log,
            spec.limits,
            own_cgroup=capabilities.own_cgroup,
            has_peers=spec.job.nodes > 1,
        )
        if capabilities.remote and ending.reason == DISK_FULL:  # the other nodes can go on
            return ending.model_copy(update={"reason": f"The disk of {self._launcher.name} is full."})
        return ending.model_copy(update={"reason": ending.reason and redact(ending.reason, self._secrets)})

    def _append(self, name: str, text: str) -> None:
        """Append to a file of the launch, unless the workload has put a link or a pipe in its place."""
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(OSError):
            descriptor = os.open(self.spec.folder / name, flags, 0o666)
            try:
                os.write(descriptor, text.encode())
            finally:
                os.close(descriptor)
