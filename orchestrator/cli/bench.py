"""Define `orch bench`, which takes a few training steps and says whether a model is sound."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from orchestrator.backends.cluster import connect
from orchestrator.catalog.catalog import Catalog
from orchestrator.catalog.overrides import apply_override
from orchestrator.cli import options, run_options
from orchestrator.cli.parsed_options import one_device
from orchestrator.context import Context
from orchestrator.errors import InputError
from orchestrator.paths import Workspace
from orchestrator.report import escape
from orchestrator.report.table_layout import Columns, figure, number
from orchestrator.terminal import Progress
from orchestrator.tools.bench import Bench, Defaults, Result, Step, default_model, find_benchmark, model_file
from orchestrator.tools.bench_environment import runtime_for

PRECISIONS = ("fp32", "tf32", "fp16", "tf32-fp16", "bf16")
_FOR_FILES = ("image", "python")
_FOR_BENCHMARKS = ("size", "overrides", "base_image", "stack_image", "registry")
_CELLS = {
    "step": lambda step: number(step.step, str),
    "loss": lambda step: number(step.loss, "{:.5g}"),
    "grad-norm": lambda step: number(step.grad_norm, "{:.4g}"),
    "tokens": lambda step: number(step.units, str),
    "step-time (s)": lambda step: number(step.seconds, "{:.4f}"),
    "peak-mem (MiB)": lambda step: number(step.peak_memory_mib, "{:.0f}"),
}


@click.command()
@click.option(
    "--model",
    metavar="NAME",
    help="Train this benchmark, or the model in this Python file.  [default: a small Llama]",
)
@options.count("--steps", 1, 1000, default=5, help="Take this many optimizer steps.")
@options.count("--accum", 1, 4096, default=1, help="Accumulate this many microbatches in each step.")
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS, case_sensitive=False),
    help="Compute in this precision.  [default: the benchmark's own, and fp32 for a file]",
)
@click.option(
    "--size", metavar="SIZE", help="Use this size of the benchmark.  [default: debug on a CPU, else standard]"
)
@run_options.overrides
@run_options.seed
@click.option(
    "--python", metavar="PATH", help="Run a file with this Python.  [default: orch's, if it has torch]"
)
@click.option("--image", metavar="REF", help="Run a file in this image, which has Python 3.11 and torch.")
@options.workload_dirs
@options.building
@click.option("--devices", "device", metavar="DEVICE", help="Use this accelerator.  [default: the first]")
@options.base
@options.as_json
def command(model: str | None, base: Workspace, as_json: bool, **given: Any) -> None:
    """Take a few training steps on synthetic batches, and say whether the model is sound.

    A file defines build_model() and dummy_batch(), and loss(model, batch) unless the model's output has the loss.
    """
    chosen = Defaults(model=model) if model else default_model()
    name, context = chosen.model, Context(base, Progress())
    if path := model_file(name):
        _refuse(given, _FOR_BENCHMARKS, "a benchmark, and --model is a file")
        runtime = runtime_for(given["image"], given["runtime"], context.progress)
        with _bench({**given, "runtime": runtime}, context) as bench:
            result = bench.file(path, given["image"], given["python"])
    else:
        _refuse(given, _FOR_FILES, "a file, and --model is a benchmark")
        entry = find_benchmark(Catalog.load(given["workload_dirs"]), name)
        for text in given["overrides"]:
            entry = apply_override(text, {entry.name: entry})[entry.name]
        with _bench(given, context) as bench:
            bench.cluster.preflight(context.progress)
            result = bench.benchmark(entry, given["size"], chosen.size)
    click.echo(result.model_dump_json(indent=2) if as_json else _markdown(result))
    raise SystemExit(result.exit_code)


def _refuse(given: Mapping[str, Any], names: Sequence[str], meant_for: str) -> None:
    """Raise InputError if any of the options with these names was given."""
    flags = {option.name: option.opts[0] for option in command.params}
    if name := next(filter(given.get, names), None):
        raise InputError(f"{flags[name]} is for {meant_for}.", "Leave it out.")


@contextmanager
def _bench(given: Mapping[str, Any], context: Context) -> Iterator[Bench]:
    settings = {name: given[name] for name in ("steps", "accum", "precision")}
    with connect(one_device(given), context, local=True) as cluster:
        yield Bench(cluster=cluster, context=context, seed=given["seed"] or 0, **settings)


def _markdown(result: Result) -> str:
    count, unit = len(result.steps), escape.markdown(result.unit)
    setting = f"{result.parameters:,} parameters in {result.precision}, on {escape.markdown(result.device)}."
    if result.size == "debug":
        setting += " Size debug: a functional check, not a hardware result."
    elif result.size:
        setting += f" Size {result.size}."
    if unit != "tokens":
        setting += f" The tokens column counts {unit}."
    rate = "none, since the first step is warm-up"
    if result.throughput is not None:
        rate = f"{figure(result.throughput)} {unit}/s over steps 2..{count}"
    ending = [
        f"throughput: {rate}",
        f"final loss: {result.steps[-1].loss:.5g}",
        f"verdict: {result.verdict}",
        *([f"warning: {result.warning}"] if result.warning else []),
    ]
    heading = f"## bench: {escape.markdown(result.model)}, steps={count}, accum={result.accum}"
    table = Columns[Step](_CELLS, always=_CELLS).table(result.steps).markdown()
    return "\n\n".join([heading, setting, table, "\n".join(ending)])
