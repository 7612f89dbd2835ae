"""Provide the Python functions that measure a built loader, a loader's factory, or a list of configs."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.errors import suggestion
from orchestrator.tools.dataloader import records
from orchestrator.tools.dataloader.config import (
    DEFAULT_NAME,
    DEFAULT_PREFIX,
    DEFAULT_WARMUP_BATCHES,
    BenchmarkConfig,
)
from orchestrator.tools.dataloader.display import print_results
from orchestrator.tools.dataloader.errors import ConfigError
from orchestrator.tools.dataloader.isolation import in_fresh_process
from orchestrator.tools.dataloader.memory import Sampler
from orchestrator.tools.dataloader.result import BenchmarkResult
from orchestrator.tools.dataloader.runs import (
    Built,
    Factory,
    build_and_run,
    build_shared,
    new_result,
    run_epochs,
)


def run_benchmark(
    dataloader: Iterable[Any], config: BenchmarkConfig, run_name: str | None = None, **instantiation: Any
) -> BenchmarkResult:
    """Measure one run of a loader that is already built, and write no file.

    `instantiation` takes the result's fields on construction, for a caller who measured that.
    """
    result = replace(new_result(config, 1), name=run_name or config.name)
    with Sampler(os.getpid()) as sampler:
        known = {"memory_before_instantiation_mb": sampler.baseline(), **instantiation}
        return run_epochs(dataloader, config, replace(result, **known), sampler)


def benchmark_single_dataloader(
    dataloader_factory: Callable[..., Iterable[Any]],
    data_path: str | Path | None,
    name: str = DEFAULT_NAME,
    dataset_factory: Callable[[], Any] | None = None,
    num_epochs: int = 1,
    max_batches: int | None = None,
    max_time_seconds: float | None = None,
    warmup_batches: int | None = DEFAULT_WARMUP_BATCHES,
    warmup_time_seconds: float | None = None,
    shuffle: bool = False,
    num_runs: int = 1,
    dataset_baseline: float | None = None,
    output_prefix: str | Path = DEFAULT_PREFIX,
    dataset_instantiation_time: float | None = None,
    *,
    fresh_process: bool = False,
    **options: Any,
) -> BenchmarkResult | list[BenchmarkResult]:
    """Build and measure a loader `num_runs` times, and return the result, or a list if there are several.

    `options` are the keyword-only fields of BenchmarkConfig. `dataset_baseline` (MiB) and
    `dataset_instantiation_time` describe a data set that the caller built and measured beforehand.
    """
    limits = (max_batches, max_time_seconds, warmup_batches, warmup_time_seconds)
    config = BenchmarkConfig(name, num_epochs, *limits, data_path, shuffle, num_runs, **options)
    dataset = (dataset_factory, dataset_baseline, dataset_instantiation_time)
    entry = _Entry(config, dataloader_factory, output_prefix, *dataset)
    results = entry.measure(None, fresh_process)
    return results if num_runs > 1 else results[0]


def benchmark_dataloaders_with_configs(
    dataloader_configs: Iterable[Mapping[str, Any]],
    shared_dataset_factory: Callable[[], Any] | None = None,
    output_prefix: str | Path = DEFAULT_PREFIX,
    *,
    fresh_process: bool = False,
) -> list[BenchmarkResult]:
    """Measure and print each config, a dict of the arguments of `benchmark_single_dataloader`.

    The shared data set is built once, and goes to each config that has no `dataset_factory` of its own.
    """
    entries = [_entry(index, given, output_prefix) for index, given in enumerate(dataloader_configs)]
    needed = any(entry.dataset_factory is None for entry in entries)
    shared = build_shared(shared_dataset_factory) if shared_dataset_factory and needed else None
    results = []
    for entry in entries:
        runs = entry.measure(shared, fresh_process)
        print_results(runs)
        results += runs
    return results


@dataclass(frozen=True)
class _Entry:
    """One config, with the arguments of `benchmark_single_dataloader` that BenchmarkConfig lacks."""

    config: BenchmarkConfig
    dataloader_factory: Factory
    output_prefix: str | Path
    dataset_factory: Factory | None = None
    dataset_baseline: float | None = None
    dataset_instantiation_time: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.dataloader_factory):
            raise ConfigError(
                f"{self.config.name}: dataloader_factory is of type {type(self.dataloader_factory).__name__}.",
                "Give a function that builds the loader, or hand a built one to run_benchmark.",
            )
        records.prepare_prefix(self.output_prefix)

    def measure(self, shared: Built | None, fresh_process: bool) -> list[BenchmarkResult]:
        results, dataset = [], self.dataset_factory or shared
        for number in range(1, self.config.num_runs + 1):
            run = partial(build_and_run, self.config, number, self.dataloader_factory, dataset, os.getpid())
            result = in_fresh_process(self.config.run_name(number), run) if fresh_process else run()
            if dataset is None:
                result = replace(result, dataset_instantiation_time_seconds=self.dataset_instantiation_time)
                if self.dataset_baseline is not None:
                    result = replace(result, memory_before_instantiation_mb=self.dataset_baseline)
            records.append(result, self.output_prefix)
            results.append(result)
        return results


def _entry(index: int, given: Mapping[str, Any], output_prefix: str | Path) -> _Entry:
    where = f"Config at index {index} ('{given.get('name', DEFAULT_NAME)}')"
    if given.get("dataloader_factory") is None:
        raise ConfigError(f"{where} is missing a 'dataloader_factory'.", "Add the function that builds it.")
    config_keys = {field.name for field in fields(BenchmarkConfig)}
    entry_keys = {field.name for field in fields(_Entry)} - {"config"}
    for key in given.keys() - config_keys - entry_keys:  # Scripts keep their own notes in these dicts.
        hint = suggestion(str(key), config_keys | entry_keys, "It is ignored.")
        warnings.warn(f"{where} has the unknown key {key!r}. {hint}", RuntimeWarning, 2)
    values = {"warmup_batches": DEFAULT_WARMUP_BATCHES, "output_prefix": output_prefix, **given}
    config = BenchmarkConfig(**{key: values[key] for key in values.keys() & config_keys})
    return _Entry(config, **{key: values[key] for key in values.keys() & entry_keys})
