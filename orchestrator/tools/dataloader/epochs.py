"""Time one pass over a loader, and get control back if it stops giving batches."""

from __future__ import annotations

import signal
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from orchestrator.harness.sample import Sample
from orchestrator.terminal import Progress
from orchestrator.tools.dataloader.batches import count_samples, read_pages
from orchestrator.tools.dataloader.config import BenchmarkConfig
from orchestrator.tools.dataloader.errors import LoaderError
from orchestrator.tools.dataloader.memory import Sampler
from orchestrator.tools.dataloader.result import EpochResult

BAR_WIDTH = 24
REFRESH_BATCHES = 10
GROUP_SECONDS = 0.05


class Stalled(BaseException):
    """The loader has stalled. This is no Exception, so that a loader which retries errors can't swallow it."""


class Watchdog:
    """Raise Stalled in the main thread once `deadline` passes. It can't interrupt another thread."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        """The deadline, on the clock of `time.perf_counter`. Moving it later costs no system call."""
        self._active = threading.current_thread() is threading.main_thread()

    def __enter__(self) -> Self:
        if self._active:
            self._entered = time.perf_counter()
            self._old_handler = signal.signal(signal.SIGALRM, self._on_alarm)
            self._old_timer = signal.getitimer(signal.ITIMER_REAL)
            self._on_alarm()
        return self

    def __exit__(self, *_: object) -> None:
        if self._active:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, self._old_handler or signal.SIG_DFL)
            delay, interval = self._old_timer
            if delay:  # The caller's own alarm goes on.
                left = delay - (time.perf_counter() - self._entered)
                signal.setitimer(signal.ITIMER_REAL, max(left, 0.001), interval)

    def _on_alarm(self, *_: object) -> None:
        left = self.deadline - time.perf_counter()
        if left <= 0:
            raise Stalled
        # Half, because the deadline after the first batch may be sooner than the one before it.
        signal.setitimer(signal.ITIMER_REAL, max(left / 2, 0.01))


@dataclass
class _Tally:
    samples: int = 0
    batches: int = 0
    seconds: float = 0.0

    def add(self, samples: int, seconds: float) -> None:
        self.samples += samples
        self.batches += 1
        self.seconds += seconds


class Epoch:
    """One timed pass over a loader. Its clock starts before the first batch, so it covers starting workers."""

    def __init__(self, loader: Iterable[Any], config: BenchmarkConfig, name: str, number: int) -> None:
        self.groups: list[Sample] = []
        """The measured batches, as the harness's statistics take them."""
        self._loader = loader
        self._config = config
        self._number = number
        self._title = f"{name}, epoch {number}/{config.num_epochs}"
        self._warmup, self._measured, self._group = _Tally(), _Tally(), _Tally()
        self._first_batch_seconds: float | None = None
        self._length = _length(loader)
        size = getattr(loader, "batch_size", None)
        self._batch_size = size if isinstance(size, int) else None

    def run(self, sampler: Sampler, progress: Progress) -> EpochResult:
        patience = self._config.patience_seconds
        held_at_start = sampler.read().now
        start = time.perf_counter()
        try:
            # Workers start before the first batch, so it may take twice as long.
            with Watchdog(start + 2 * patience) as watchdog:
                batches = iter(self._loader)
                self._consume(batches, start, watchdog, progress)
        except Stalled:
            raise LoaderError(
                f"{self._title}: the loader stalled after {self._warmup.batches + self._measured.batches} "
                f"batches, and gave no other within {patience:g} s.",
                "If it is merely slow, raise stall_timeout_seconds (--stall-timeout).",
            ) from None
        finally:
            progress.clear()
        seconds = time.perf_counter() - start
        memory = sampler.read()  # While `batches` still holds the workers.
        self._conclude(progress)
        return EpochResult(
            epoch=self._number,
            samples=self._measured.samples,
            batches=self._measured.batches,
            elapsed=self._measured.seconds,
            warmup_samples=self._warmup.samples,
            warmup_batches=self._warmup.batches,
            warmup_time=self._warmup.seconds,
            iteration_time=seconds,
            time_to_first_batch=self._first_batch_seconds,
            peak_memory=max(held_at_start, memory.peak),
            avg_memory=memory.mean,
        )

    def _consume(self, batches: Iterator[Any], before: float, watchdog: Watchdog, progress: Progress) -> None:
        use, patience = self._config.on_batch or read_pages, self._config.patience_seconds
        for number, batch in enumerate(batches, 1):
            samples = self._count(batch)
            use(batch)
            now = time.perf_counter()
            self._add(samples, now - before)
            before, watchdog.deadline = now, now + patience
            if self._limit_share() >= 1:
                return
            if number % REFRESH_BATCHES == 0:
                progress.status(self._status(number))

    def _count(self, batch: Any) -> int:
        declared = self._config.samples_per_batch
        if declared is None:
            return count_samples(batch, self._batch_size)
        return int(declared(batch) if callable(declared) else declared)

    def _add(self, samples: int, seconds: float) -> None:
        if self._first_batch_seconds is None:
            self._first_batch_seconds = seconds
        if self._is_warming_up():
            self._warmup.add(samples, seconds)
            return
        self._measured.add(samples, seconds)
        self._group.add(samples, seconds)
        if self._group.seconds >= GROUP_SECONDS and self._group.samples:
            self.groups.append(Sample(self._group.samples, self._group.seconds, self._group.batches))
            self._group = _Tally()

    def _is_warming_up(self) -> bool:
        if self._number > 1:
            return False
        if self._config.warmup_time_seconds is not None:
            return self._warmup.seconds < self._config.warmup_time_seconds
        return self._warmup.batches < (self._config.warmup_batches or 0)

    def _limit_share(self) -> float:
        """Return how much of the batch limit or the time limit is used up, whichever share is larger."""
        batches, seconds = self._config.max_batches, self._config.max_time_seconds
        return max(
            self._measured.batches / batches if batches else 0,
            self._measured.seconds / seconds if seconds else 0,
        )

    def _status(self, batches: int) -> str:
        share = min(1, max(self._limit_share(), batches / self._length if self._length else 0))
        bar = f" [{'#' * int(share * BAR_WIDTH):<{BAR_WIDTH}}] {share:.0%}" if share else ""
        return f"{self._title}{bar} {self._summary() if self._measured.batches else 'warming up'}"

    def _summary(self) -> str:
        done = self._measured
        return f"{done.samples:,} samples in {done.batches:,} batches, {done.seconds:.2f} s"

    def _conclude(self, progress: Progress) -> None:
        if self._measured.samples:
            progress.say(f"{self._title}: {self._summary()}")
        elif self._warmup.samples:
            advice = "Reduce warmup_batches or warmup_time_seconds, or give it more data."
            warnings.warn(f"{self._title}: No samples processed after warmup. {advice}", RuntimeWarning, 2)
        elif self._number > 1:
            advice = "An iterator runs once: give an object that can be iterated again."
            warnings.warn(f"{self._title}: No samples processed. {advice}", RuntimeWarning, 2)
        else:
            raise LoaderError(f"{self._title}: the loader gave no samples.", "Check that it finds its data.")


def _length(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):  # A loader over a stream has the method, and no answer.
        return None
