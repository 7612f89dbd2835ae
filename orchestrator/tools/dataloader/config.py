"""Define the settings with which a loader is measured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from orchestrator.tools.dataloader.errors import ConfigError

DEFAULT_NAME = "UnnamedBenchmark"
DEFAULT_PREFIX = "consolidated_benchmark_results"
DEFAULT_WARMUP_BATCHES = 5
STALL_SECONDS = 300.0
MIN_STALL_SECONDS = 10.0

_MIN_COUNTS = {"num_epochs": 1, "num_runs": 1, "max_batches": 1, "warmup_batches": 0, "num_workers": 0}


@dataclass(frozen=True)
class BenchmarkConfig:
    name: str = DEFAULT_NAME
    num_epochs: int = 1
    max_batches: int | None = None
    """The most batches to measure in each epoch, after warm-up."""
    max_time_seconds: float | None = None
    """The longest time to measure in each epoch, after warm-up."""
    warmup_batches: int | None = None
    """The number of batches to leave out at the start of the first epoch."""
    warmup_time_seconds: float | None = None
    """The time to leave out at the start of the first epoch, in place of `warmup_batches`."""
    data_path: str | Path | None = None
    shuffle: bool = True
    """Whether to shuffle. It is passed to a loader factory that has a parameter of this name."""
    num_runs: int = 1
    _: KW_ONLY
    num_workers: int | None = None
    """The number of workers. It is passed to a loader factory that has a parameter of this name."""
    cold_cache: bool = False
    """Whether to evict the files under `data_path` from the page cache before each run."""
    samples_per_batch: int | Callable[[Any], int] | None = None
    """The samples in a batch, or a function that counts them, if the batch's structure doesn't show it."""
    on_batch: Callable[[Any], object] | None = None
    """A function that is called and timed with each batch, such as a move to a device.

    By default, the batch's memory is read.
    """
    stall_timeout_seconds: float | None = None

    def __post_init__(self) -> None:
        counts = _MIN_COUNTS | ({} if callable(self.samples_per_batch) else {"samples_per_batch": 1})
        for key, least in counts.items():
            value = getattr(self, key)
            optional = key not in ("num_epochs", "num_runs")
            if not (value is None and optional) and not (isinstance(value, Integral) and int(value) >= least):
                self._refuse(key, f"a whole number of {least} or more")
        for key in ("max_time_seconds", "stall_timeout_seconds", "warmup_time_seconds"):
            value = getattr(self, key)
            unset = value is None or (value == 0 and key == "warmup_time_seconds")
            if not unset and not (isinstance(value, Real) and 0 < float(value) < float("inf")):
                self._refuse(key, "a positive number of seconds")
        if self.cold_cache and not (self.data_path and Path(self.data_path).exists()):
            self._refuse("data_path", "the file or folder to evict, which a cold cache needs")

    @property
    def patience_seconds(self) -> float:
        """Return how long a batch may take before the loader counts as stuck."""
        if self.stall_timeout_seconds or not self.max_time_seconds:
            return self.stall_timeout_seconds or STALL_SECONDS
        return max(MIN_STALL_SECONDS, 2 * (self.max_time_seconds + (self.warmup_time_seconds or 0)))

    def run_name(self, run_number: int) -> str:
        return f"{self.name}_run_{run_number}" if self.num_runs > 1 else self.name

    def _refuse(self, key: str, wanted: str) -> None:
        raise ConfigError(f"{self.name}: {key} is {getattr(self, key)!r}.", f"Give {wanted}.")
