"""Write the reference pages that are made from the code: docs/commands.md and docs/benchmarks.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from orchestrator.catalog.benchmark import Benchmark
from orchestrator.catalog.catalog import Catalog
from orchestrator.catalog.selection import choose
from orchestrator.catalog.suite import SuiteFile, shipped_suites
from orchestrator.catalog.workload import Workload
from orchestrator.cli.main import orch
from orchestrator.schema.options import SelectOptions
from orchestrator.schema.yaml_file import read_model

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- Written by `make docs`. Edit the code or the workload.yaml files instead. -->"

COMMANDS_INTRODUCTION = """\
# Commands

Results go to standard output, and progress to standard error. `orch --debug COMMAND` adds a traceback to an error.

| Exit code | Meaning |
|---|---|
| 0 | Success. |
| 1 | A benchmark, a build, a check or an audit failed, or a finding of `orch history` stands. |
| 2 | Bad usage or input. |
| 3 | The machine isn't ready, or everything was skipped. |
| 4 | A contract is inconclusive. |
| 128 + N | Stopped by signal N. |"""

BENCHMARKS_INTRODUCTION = """\
# Benchmarks

This page lists orch's catalog. To run a part of it, name a suite, or select benchmarks by name, workload or tag:

```sh
orch run --config quick
orch run --select resnet50,llm
```

Every benchmark is a real architecture at its real size, with seeded weights and generated data, so none needs a
download or an account. Most of their namesakes in milabench and ezpz load trained weights and a public data set
instead, and each workload below lists its other differences. So don't compare orch's rates with those of either tool.
[Moving from milabench](milabench.md) says more.

The suites come first, and then a table for each workload, with these columns:

- The **layout** says how a benchmark uses devices. `per-device` runs a copy on each device at once, `all-devices` runs
  one job on all the devices of a node, and `multi-node` runs one job across nodes.
- The **weight** is how much it counts in the [run's score](results.md). At weight 0 it runs, but doesn't count.
- Each [size](sizes.md) is followed by the memory that it needs on each device, which is an estimate. In `a + b/n`, the
  n devices divide the b GiB among them."""


def commands_page() -> str:
    return (
        "\n\n".join([NOTICE, COMMANDS_INTRODUCTION, *_commands(click.Context(orch, info_name="orch"))]) + "\n"
    )


def _commands(context: click.Context) -> Iterator[str]:
    assert isinstance(context.command, click.Group)
    for name in context.command.list_commands(context):
        command = context.command.get_command(context, name)
        assert command
        inner = click.Context(command, context, name, terminal_width=110, help_option_names=[])
        yield f"## {inner.command_path}\n\n```text\n{command.get_help(inner)}\n```"
        if isinstance(command, click.Group):
            yield from _commands(inner)


def benchmarks_page() -> str:
    catalog = Catalog.load()
    suites = [
        (
            f"`{name}`",
            str(len(choose(catalog, SelectOptions(config=name)).entries)),
            read_model(path, SuiteFile).description,
        )
        for name, path in shipped_suites().items()
    ]
    tags = sorted({tag for entry in catalog.entries.values() for tag in entry.benchmark.tags})
    parts = [
        NOTICE,
        BENCHMARKS_INTRODUCTION,
        "## Suites",
        _table(("Suite", "Benchmarks", "What it is"), suites),
    ]
    parts.append(f"`--select` also takes the tags {', '.join(f'`{tag}`' for tag in tags)}.")
    return "\n\n".join([*parts, *map(_workload, catalog.workloads.values())]) + "\n"


def _description(benchmark: Benchmark) -> str:
    note = f" **Bound by the host:** {benchmark.host_bound}." if benchmark.host_bound else ""
    return benchmark.description.strip() + note


def _workload(workload: Workload) -> str:
    header = ("Benchmark", "What it does", "Layout", "Unit", "Weight", "Sizes (GiB)")
    rows = [
        (f"`{name}`", _description(each), each.layout, each.unit, f"{each.weight:g}", _sizes(each))
        for name, each in workload.benchmarks.items()
    ]
    differing: dict[str, list[str]] = {}
    for name, each in workload.benchmarks.items():
        differing.setdefault(" ".join(each.differences.split()), []).append(f"`{name}`")
    notes = [f"- {', '.join(names)}: {text}" for text, names in differing.items() if text]
    summary = f"{workload.description.strip().rstrip('.')}. It runs on the `{workload.stack}` stack."
    parts = [f"## {workload.name}", summary, _table(header, rows)]
    return "\n\n".join(
        [*parts, "These differ from their namesakes as follows:", "\n".join(notes)] if notes else parts
    )


def _sizes(benchmark: Benchmark) -> str:
    def need(size: str) -> str:
        own, shared = benchmark.memory_gib.get(size), benchmark.sharded_memory_gib.get(size)
        terms = [*([f"{own:g}"] if own else []), *([f"{shared:g}/n"] if shared else [])]
        return f"{size} ({' + '.join(terms)})" if terms else size

    aliases = [f"standard is {size}" for alias, size in benchmark.size_aliases.items() if alias == "standard"]
    return ", ".join([*map(need, benchmark.sizes), *aliases])


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(' '.join(cell.split()) for cell in row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def pages() -> dict[str, str]:
    return {"commands.md": commands_page(), "benchmarks.md": benchmarks_page()}


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text)
