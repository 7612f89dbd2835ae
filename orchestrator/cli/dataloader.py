"""Define `orch dataloader`, which measures a data loader's speed and memory."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.terminal import Progress
from orchestrator.tools.dataloader import records
from orchestrator.tools.dataloader.comparison import standings, winners_and_ties
from orchestrator.tools.dataloader.config import DEFAULT_PREFIX
from orchestrator.tools.dataloader.display import print_comparison, print_results
from orchestrator.tools.dataloader.errors import LoaderError
from orchestrator.tools.dataloader.isolation import attempt
from orchestrator.tools.dataloader.plan import Candidate, Reference, plan
from orchestrator.tools.dataloader.result import BenchmarkResult
from orchestrator.tools.dataloader.runs import build_shared

COUNT = click.IntRange(min=1)
POSITIVE = click.FloatRange(min=0, min_open=True)


def _worker_counts(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    words = options.split_words(context, option, values)
    return tuple(click.IntRange(min=0)(word, option, context) for word in words) or None


def _absolute(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    return path and str(Path(path).expanduser().absolute())


# Each option has the name of the key that it sets in every config.
@click.command()
@click.argument("target", metavar="FILE.py:FACTORY|CONFIGS.yaml")
@click.option(
    "--dataset",
    "dataset_factory",
    metavar="FILE.py:FACTORY",
    callback=_absolute,
    help="Build the data set with this function, and pass it to the loader's factory.",
)
@click.option(
    "--data-path",
    type=click.Path(exists=True),
    callback=_absolute,
    help="Name the data's file or folder, so that its size and page cache state are reported.",
)
@click.option("--name", help="Name the loader in the results.  [default: the factory's name]")
@click.option(
    "--workers",
    "num_workers",
    multiple=True,
    metavar="LIST",
    callback=_worker_counts,
    help="Measure with each of these numbers of workers, which the factory gets as num_workers.",
)
@click.option("--epochs", "num_epochs", type=COUNT, help="Time this many epochs in each run.  [default: 1]")
@click.option(
    "--runs", "num_runs", type=COUNT, help="Measure this many times, each in a fresh process.  [default: 1]"
)
@click.option("--max-batches", type=COUNT, help="End each epoch after this many measured batches.")
@options.seconds("--max-time", POSITIVE, "End each epoch after this many measured seconds.", metavar="S")
@click.option(
    "--warmup-batches",
    type=click.IntRange(min=0),
    help="Leave out this many batches at the start of the first epoch.  [default: 5]",
)
@options.seconds(
    "--warmup-time",
    click.FloatRange(min=0),
    "Warm up for this many seconds, in place of --warmup-batches.",
    metavar="S",
)
@click.option(
    "--shuffle/--no-shuffle",
    default=None,
    help="Tell the factory whether to shuffle, if it has a shuffle parameter.",
)
@click.option(
    "--cold-cache",
    is_flag=True,
    default=None,
    help="Evict the files under --data-path from the page cache before each run.",
)
@click.option(
    "--samples-per-batch",
    type=COUNT,
    help="Count this many samples in each batch.  [default: counted from the batch's structure]",
)
@options.seconds(
    "--stall-timeout", POSITIVE, "Fail if a batch takes longer than this many seconds.", metavar="S"
)
@click.option(
    "--output-prefix",
    default=DEFAULT_PREFIX,
    show_default=True,
    help="Append the results to files whose names start with this.",
)
@options.as_json
def command(target: str, output_prefix: str, as_json: bool, **settings: Any) -> None:
    """Measure the speed and memory of the loader that FACTORY returns, or of each in a YAML list."""
    candidates, shared = plan(target, {key: value for key, value in settings.items() if value is not None})
    records.prepare_prefix(output_prefix)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    results, failures = [], []
    for outcome in _outcomes(candidates, shared):
        if isinstance(outcome, LoaderError):
            Progress().say(f"Error: {outcome}")
            failures.append(str(outcome))
            continue
        records.append(outcome, output_prefix)
        results.append(outcome)
        if not as_json:
            print_results(outcome)
    if as_json:
        click.echo(json.dumps(_document(results, failures), indent=2, default=str))
    else:
        print_comparison(results)
    if failures or not all(result.samples_per_second for result in results):
        sys.exit(1)


def _outcomes(planned: list[Candidate], dataset: Reference | None) -> Iterator[BenchmarkResult | LoaderError]:
    """Yield each run's result or error. A config that fails skips its other runs, and the next one goes on."""
    shared = None
    if dataset:
        with _output_to_stderr():
            shared = attempt("The shared data set", lambda: build_shared(dataset.load()))
    for candidate in planned:
        try:
            for number in range(1, candidate.config.num_runs + 1):
                with _output_to_stderr():
                    result = candidate.run(number, shared)
                yield result
        except LoaderError as error:
            yield error


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Send stdout to stderr, so that what the user's code prints is not taken for a result."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _document(results: list[BenchmarkResult], failures: list[str]) -> dict[str, Any]:
    ranked = standings(results)
    winners, ties = winners_and_ties(ranked)
    return {
        "format": 1,
        "results": [result.as_dict() for result in results],
        "comparison": [asdict(row) for row in ranked],
        "winners": winners,
        "too_close_to_call": ties,
        "failures": failures,
    }
