"""Define `orch list`, which shows the benchmarks or the suites."""

from __future__ import annotations

import json
from typing import Any

import click

from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.catalog.suite import SuiteFile, shipped_suites
from orchestrator.cli import options
from orchestrator.cli.parsed_options import selection_from
from orchestrator.schema.yaml_file import read_model
from orchestrator.terminal import Progress, columns


@click.command()
@options.selection
@click.option("--suites", is_flag=True, help="Show the suites instead of the benchmarks.")
@options.as_json
def command(suites: bool, as_json: bool, **given: Any) -> None:
    """List the benchmarks: all of them, or those that a suite or a selection picks."""
    if suites:
        items: list[dict[str, Any]] = [
            {"name": n, "description": read_model(p, SuiteFile).description}
            for n, p in shipped_suites().items()
        ]
        shown: tuple[str, ...] = ("name", "description")
    else:
        selection = selection_from(given)
        for note in selection.notes:
            Progress().say(note)
        items = [_describe(entry) for entry in selection.entries]
        shown = ("name", "workload", "layout", "unit", "weight", "tags")
        if not as_json:
            items = [
                item | {"tags": [*item["tags"], "(host-bound)"]} if item["host_bound"] else item
                for item in items
            ]
    table = [shown, *([_cell(item[key]) for key in shown] for item in items)]
    click.echo(json.dumps(items, indent=2) if as_json else columns(table))


def _describe(entry: CatalogEntry) -> dict[str, Any]:
    fields = {
        "description",
        "host_bound",
        "tags",
        "layout",
        "weight",
        "min_devices",
        "memory_gib",
        "sharded_memory_gib",
    }
    primary = entry.benchmark.metrics.get(entry.benchmark.primary)
    return {
        "name": entry.name,
        "workload": entry.workload.name,
        "stack": None if entry.workload.image else entry.workload.stack,
        "image": entry.workload.image,
        "unit": primary.unit if primary else entry.benchmark.unit,
        "sizes": list(entry.benchmark.sizes),
        **entry.benchmark.model_dump(mode="json", include=fields),
    }


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value)
