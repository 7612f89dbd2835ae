"""Define `orch prepare`, which generates data and fetches weights ahead of a run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from orchestrator.backends.cluster import connect
from orchestrator.cli import options, run_options
from orchestrator.cli.parsed_options import options_from
from orchestrator.context import Context
from orchestrator.errors import BuildError, InputError
from orchestrator.execution.prepare import Artifacts, prepare
from orchestrator.execution.sources import NewRun, Source
from orchestrator.paths import Workspace
from orchestrator.schema.environment import traits
from orchestrator.schema.plan import Plan
from orchestrator.terminal import Progress


@click.command()
@options.selection
@run_options.size
@run_options.seed
@click.option("--pretrained", is_flag=True, help="Also fetch real weights. Gated ones need HF_TOKEN.")
@run_options.weights_from
@options.building
@options.base
def command(base: Workspace, pretrained: bool, weights_from: Path | None, **given: Any) -> None:
    """Generate the data that the selected benchmarks read. `orch run` does this too, but fetches nothing."""
    context, source = Context(base, Progress()), NewRun.of(*options_from(given))
    if traits(source.cluster_options.runtime).in_pods:
        raise InputError(
            "Data and weights are prepared on this machine, and a run sends them to its pods.",
            "Leave out --runtime.",
        )
    for note in source.notes:
        context.progress.say(note)
    with connect(source.cluster_options, context) as cluster:
        plan = source.schedule(cluster).plan
        if pretrained or weights_from:
            _fetch_weights(source, plan, weights_from, context)
        # Skips are not heeded: the data may be for a larger machine than this one.
        readers = [
            planned
            for planned in plan.benchmarks
            if (entry := source.entries[planned.name]).dataset and entry.benchmark.has_size(planned.size)
        ]
        prepared = prepare(source, readers, plan.seed, cluster, context)
    for name, artifacts in prepared.items():
        click.echo(f"{name}: {artifacts.inputs['data'] if isinstance(artifacts, Artifacts) else 'failed'}")
    if not readers:
        click.echo("None of these benchmarks reads data from the disk.")
    if failed := [name for name, artifacts in prepared.items() if isinstance(artifacts, BuildError)]:
        raise BuildError(f"There is no data for {', '.join(failed)}.", "The causes are above.")


def _fetch_weights(source: Source, plan: Plan, folder: Path | None, context: Context) -> None:
    from orchestrator.builder.weights.store import fetch

    offered = [(source.entries[b.name].benchmark.pretrained, b.size) for b in plan.benchmarks]
    if models := [by_size[size] for by_size, size in offered if size in by_size]:
        fetch(models, context.workspace, context.progress, folder)
    else:
        sizes = " or ".join(sorted({size for by_size, _ in offered for size in by_size}))
        hint = f" Try --size {sizes}." if sizes else ""
        click.echo(f"None of these benchmarks has real weights at size {plan.size}.{hint}")
