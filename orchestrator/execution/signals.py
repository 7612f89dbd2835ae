"""Defer Ctrl-C and other stop signals until launches have been ended and recorded."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.errors import STOP_SIGNALS, Interrupted


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield the signals received so far, and raise Interrupted for the first when the block ends."""
    received: list[int] = []
    gets_signals = threading.current_thread() is threading.main_thread()
    heeded = [each for each in STOP_SIGNALS if gets_signals and signal.getsignal(each) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, lambda number, _: received.append(number)) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received[0])
