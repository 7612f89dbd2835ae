"""An event loop whose clock jumps ahead whenever nothing is ready, so that a busy machine changes no latency."""

import asyncio
import selectors
import time
from unittest.mock import patch


class _Selector(selectors.DefaultSelector):
    seconds = 1000.0

    def select(self, timeout=None):
        ready = super().select(None if timeout is None else 0)
        if not ready:
            self.seconds += timeout
        return ready


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Its sockets are real. Both ends must be in this loop."""

    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.seconds

    def block(self, seconds):
        """Let time pass, as code that doesn't yield would."""
        self._clock.seconds += seconds


def run(coroutine):
    """Run a coroutine in simulated time, in which computing costs nothing."""
    with (
        asyncio.Runner(loop_factory=SimulatedLoop) as runner,
        patch.multiple(time, perf_counter=runner.get_loop().time, process_time=lambda: 0.0),
    ):
        return runner.run(coroutine)
