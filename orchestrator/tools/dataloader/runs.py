"""Build a data loader and time its epochs, which makes one run."""

from __future__ import annotations

import inspect
import os
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.harness.statistics import estimate_after
from orchestrator.terminal import Progress
from orchestrator.tools.dataloader.config import BenchmarkConfig
from orchestrator.tools.dataloader.epochs import Epoch
from orchestrator.tools.dataloader.errors import ConfigError
from orchestrator.tools.dataloader.memory import Sampler
from orchestrator.tools.dataloader.result import BenchmarkResult
from orchestrator.tools.dataloader.storage import measure_storage

Factory = Callable[..., Any]
_SHUFFLING_SAMPLERS = {"RandomSampler": True, "SequentialSampler": False}


@dataclass(frozen=True)
class Built:
    """The object that a factory made, with the time and the extra MiB of memory that making it took."""

    value: Any
    seconds: float
    peak_mib: float
    kept_mib: float

    @classmethod
    def by(cls, factory: Callable[[], Any], sampler: Sampler) -> Built:
        before = sampler.baseline()
        start = time.perf_counter()
        value = factory()
        seconds = time.perf_counter() - start
        after = sampler.read()
        return cls(value, seconds, after.peak - before, after.now - before)


def build_shared(factory: Factory) -> Built:
    """Build the data set that several configs share, and measure that."""
    with Sampler(os.getpid()) as sampler:
        return Built.by(factory, sampler)


def build_and_run(
    config: BenchmarkConfig, run_number: int, factory: Factory, dataset: Factory | Built | None, root_pid: int
) -> BenchmarkResult:
    """Build a loader, time its epochs, and return the result.

    `dataset` is this run's own factory, or a shared data set that is already built. The memory is that of
    `root_pid`'s process tree.
    """
    result = new_result(config, run_number)
    offered = {"shuffle": config.shuffle, "num_workers": config.num_workers}
    options = {name: value for name, value in offered.items() if value is not None and takes(factory, name)}
    with Sampler(root_pid) as sampler:
        # A shared data set is charged to each run as if it had built it, so that order doesn't matter.
        before = sampler.baseline() - (dataset.kept_mib if isinstance(dataset, Built) else 0)
        data = dataset if dataset is None or isinstance(dataset, Built) else Built.by(dataset, sampler)
        loader = Built.by(lambda: factory(*([data.value] if data else []), **options), sampler)
        data_peak, data_kept = (data.peak_mib, data.kept_mib) if data else (0, 0)
        result = replace(
            result,
            dataset_instantiation_time_seconds=data.seconds if data else None,
            dataloader_instantiation_time_seconds=loader.seconds,
            memory_before_instantiation_mb=before,
            peak_memory_during_instantiation_mb=before + max(data_peak, data_kept + loader.peak_mib),
            memory_after_instantiation_mb=before + data_kept + loader.kept_mib,
            num_workers=options.get("num_workers", 0),
        )
        return run_epochs(loader.value, config, result, sampler)


def new_result(config: BenchmarkConfig, run_number: int) -> BenchmarkResult:
    """Evict the data from the cache if asked, and return a result with all that is known before loading."""
    storage = measure_storage(config.data_path, evict=config.cold_cache)
    return BenchmarkResult(
        name=config.run_name(run_number),
        config_name=config.name,
        run_number=run_number,
        run_id=secrets.token_hex(6),
        started_unix_seconds=time.time(),
        data_path=str(config.data_path) if config.data_path else None,
        max_time_seconds=config.max_time_seconds,
        shuffle=config.shuffle,
        **storage,
    )


def run_epochs(
    loader: Any, config: BenchmarkConfig, result: BenchmarkResult, sampler: Sampler
) -> BenchmarkResult:
    """Time a built loader's epochs, and return `result` with their figures."""
    if not isinstance(loader, Iterable) and not hasattr(loader, "__getitem__"):
        raise ConfigError(
            f"{config.name}: the loader is of type {type(loader).__name__}, which can't be iterated.",
            "Return the loader from its factory.",
        )
    progress = Progress()
    epochs = [Epoch(loader, config, result.name, number + 1) for number in range(config.num_epochs)]
    result = replace(result, epoch_results=[epoch.run(sampler, progress) for epoch in epochs])
    groups = [group for epoch in epochs for group in epoch.groups]
    error, rate = estimate_after(groups, 0).error if groups else None, result.samples_per_second
    if error is not None and rate:
        result = replace(result, samples_per_second_ci95=(max(0.0, rate * (1 - error)), rate * (1 + error)))
    advised = loader if hasattr(loader, "madvise_interval") else getattr(loader, "dataset", None)
    return replace(
        result,
        num_workers=int(getattr(loader, "num_workers", None) or result.num_workers),
        madvise_interval=getattr(advised, "madvise_interval", None),
        shuffle=_shuffles(loader, config.shuffle),
    )


def takes(factory: Factory, parameter: str) -> bool:
    """Return whether a factory has this parameter, and no `functools.partial` has already set it."""
    try:
        return parameter in inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {})
    except ValueError:  # Some built-in types have no signature.
        return False


def _shuffles(loader: Any, asked: bool) -> bool:
    """Return whether a torch loader really shuffles. For any other loader, return what was asked."""
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    return _SHUFFLING_SAMPLERS.get(type(sampler).__name__, asked)
