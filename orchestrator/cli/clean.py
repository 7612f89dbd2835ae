"""Define `orch clean`, which removes what dead runs left, and old images and caches."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import click

from orchestrator.backends.runtimes.registry import remove_local_orphans
from orchestrator.builder import prune
from orchestrator.catalog.catalog import Catalog
from orchestrator.cli import options
from orchestrator.execution.datasets import generated
from orchestrator.owner import abandoned_scratch
from orchestrator.paths import Workspace


@click.command()
@click.option(
    "--images", is_flag=True, help="Also remove the images and environments that no workload can use now."
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Also remove all of orch's images, caches, generated data and saved --env values.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@options.workload_dirs
@options.base
def command(
    images: bool, everything: bool, dry_run: bool, workload_dirs: tuple[str, ...], base: Workspace
) -> None:
    """Remove the containers and scratch folders that a dead orch left. Runs and real weights are never removed."""
    steps = [remove_local_orphans(base, dry_run=dry_run), _folders(abandoned_scratch(base), dry_run)]
    if images or everything:
        workloads = list(Catalog.load(workload_dirs).workloads.values())
        steps.append(prune.remove(base, workloads, everything=everything, dry_run=dry_run))
    if everything:
        steps.append(
            _folders(
                [*generated(base), base.cache / "batch-sizes", base.cache / "history", base.secrets], dry_run
            )
        )
    found = False
    for what in chain(*steps):
        found = True
        click.echo(f"{'Would remove' if dry_run else 'Removed'} {what}")
    if not found:
        click.echo("There is nothing to remove.")


def _folders(folders: Iterable[Path], dry_run: bool) -> Iterator[str]:
    for folder in filter(Path.is_dir, folders):
        if not dry_run:
            shutil.rmtree(folder)
        yield str(folder)
