"""Time how long an accelerator sits idle while the host waits for a batch."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from typing import Any, TypeVar

from orchestrator.harness.sample import LOADER_WAIT

T = TypeVar("T")


class LoaderWait:
    """A timer that puts a device event on each side of the wait for a batch, and never stalls the device.

    The host's own wait proves nothing, since the device may have work queued all the while. The device passes
    both events at once unless its queue runs dry between them.
    """

    def __init__(self) -> None:
        self._backend: Any = None
        self._waits: deque[tuple[Any, Any, float]] = deque()

    def start(self, backend: Any) -> None:
        """Time the waits from now on, with the events of `torch.cuda` or its equivalent."""
        self._backend = backend

    def timed(self, batches: Iterator[T]) -> Iterator[T]:
        """Yield the batches of an endless loader."""
        while True:
            yield next(batches) if self._backend is None else self._wait_for(batches)

    def metrics(self) -> dict[str, float]:
        """Return a step's metrics: the waits that the device has got past since the last call."""
        seconds = 0.0
        while self._waits and self._waits[0][1].query():
            before, after, host_seconds = self._waits.popleft()
            # A loader may queue work of its own between the events, and that is no wait.
            seconds += min(before.elapsed_time(after) / 1000, host_seconds)
        return {} if self._backend is None else {LOADER_WAIT: seconds}

    def _wait_for(self, batches: Iterator[T]) -> T:
        before, after = (self._backend.Event(enable_timing=True) for _ in range(2))
        started = time.perf_counter()
        before.record()
        batch = next(batches)
        after.record()
        self._waits.append((before, after, time.perf_counter() - started))
        return batch
