"""Define the options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from orchestrator.paths import Workspace
from orchestrator.schema.environment import RUNTIMES

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def count(flag: str, least: int, most: int, *, default: int, help: str) -> Callable[[F], F]:
    """Return an option that takes a whole number within limits, and shows its default."""
    return click.option(flag, type=click.IntRange(least, most), default=default, show_default=True, help=help)


def seconds(flag: str, type: Any, help: str, **settings: Any) -> Callable[[F], F]:
    """Return an option for a time, with the unit in its parameter's name: `--max-time` is `max_time_seconds`."""
    return click.option(flag, f"{flag[2:].replace('-', '_')}_seconds", type=type, help=help, **settings)


def split_words(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the words of an option that takes a list by commas, spaces or repeats."""
    words = tuple(word for value in values for word in value.replace(",", " ").split())
    if values and not words:
        raise click.BadParameter("it is empty. Name something, or leave the option out.")
    return words


base = click.option(
    "--base",
    type=click.Path(file_okay=False, path_type=Path),
    envvar=["ORCH_BASE", "MILABENCH_BASE"],
    callback=lambda _context, _option, folder: Workspace.at(folder),
    help="Keep data, caches and runs in this folder.  [default: $ORCH_BASE, or orch in your data folder]",
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

workload_dirs = click.option(
    "--workloads",
    "workload_dirs",
    multiple=True,
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Add the workloads under DIR, a folder each, to the catalog.",
)

selection = together(
    click.option(
        "--config",
        metavar="FILE_OR_NAME",
        help="Use this suite of benchmarks.  [default: standard, unless --select]",
    ),
    click.option(
        "--select",
        multiple=True,
        metavar="WORDS",
        callback=split_words,
        help="Select benchmarks by name, workload or tag, with words or globs. "
        "To match only one kind, write name:WORD, workload:WORD or tag:WORD.",
    ),
    click.option(
        "--exclude",
        multiple=True,
        metavar="WORDS",
        callback=split_words,
        help="Leave out the benchmarks that match these words, even if they are selected.",
    ),
    workload_dirs,
)

arch = click.option(
    "--arch",
    metavar="ARCH[:VARIANT]",
    envvar=["ORCH_ARCH", "MILABENCH_GPU_ARCH"],
    help="Use this kind of device: cpu, cuda, rocm, xpu or hpu. "
    "Add a variant of its torch build, as in cuda:cu126.  [default: detected]",
)

runtime = click.option(
    "--runtime",
    type=click.Choice(["auto", *RUNTIMES], case_sensitive=False),
    default="auto",
    show_default=True,
    help="Start launches with this runtime. auto takes the first that works, but never host.",
)

building = together(
    arch,
    click.option(
        "--platform", metavar="OS/CPU", help="Build for linux/amd64 or linux/arm64.  [default: detected]"
    ),
    runtime,
    click.option("--base-image", metavar="REF", help="Build on this Debian or Ubuntu image."),
    click.option(
        "--stack-image",
        metavar="REF",
        help="Build on a vendor's own PyTorch image. The run is labelled tuned.",
    ),
    click.option(
        "--image-archive",
        type=click.Path(exists=True, dir_okay=False, resolve_path=True),
        help="Take images from this file, which `orch build --save` wrote.",
    ),
    click.option("--registry", metavar="HOST/PATH", help="Pull images from here in place of building them."),
)
