"""Define `orch lock`, which pins the versions of a workload's libraries."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.locks import Lock, staleness, write_lock
from orchestrator.builder.stacks import framework_packages
from orchestrator.catalog.catalog import Catalog, load_workload
from orchestrator.catalog.workload import DEFINITION, LOCK, REQUIREMENTS, Workload
from orchestrator.cli import options
from orchestrator.errors import BuildError, InputError, UnknownNameError
from orchestrator.paths import Workspace, shipped
from orchestrator.terminal import Progress, count


@click.command()
@click.argument("names", metavar="[WORKLOAD]...", nargs=-1)
@options.workload_dirs
@click.option("--upgrade", is_flag=True, help="Take the newest versions that the requirements allow.")
@click.option("--check", is_flag=True, help="Write nothing, and fail if a lock is missing or stale.")
@click.option(
    "--stacks", is_flag=True, help="Lock orch's own stacks, in images/locks, instead of a workload."
)
@options.base
def command(
    names: tuple[str, ...],
    workload_dirs: tuple[str, ...],
    upgrade: bool,
    check: bool,
    stacks: bool,
    base: Workspace,
) -> None:
    """Write a workload's hashed lock file.

    This resolves requirements.in into requirements.txt, for every vendor, CPU and Python at once. WORKLOAD is a
    name or a folder. The default is every workload under --workloads, or else the whole catalog.
    """
    if stacks and (names or check):
        raise InputError("--stacks takes no workload and no --check.")
    progress = Progress()

    def log(name: str) -> BuildLog:
        return BuildLog(base.logs / f"lock-{name}.log", name, progress)

    if stacks:
        for source in sorted((shipped("images") / "locks").glob("*.in")):
            write_lock(source, source.with_suffix(".txt"), "python", base, log(source.stem), upgrade)
        return
    workloads = _named(names, workload_dirs)
    if check:
        if problems := {each.folder: problem for each in workloads if (problem := staleness(each))}:
            mend = shlex.join(["orch", "lock", *map(str, problems)])
            raise BuildError("\n".join(problems.values()), f"Run `{mend}`.")
        click.echo("Every lock is current.")
        return
    for workload in workloads:
        click.echo(f"{workload.name}: {_lock(workload, base, log(workload.name), upgrade)}")


def _lock(workload: Workload, base: Workspace, log: BuildLog, upgrade: bool) -> str:
    source, lock = workload.folder / REQUIREMENTS, workload.folder / LOCK
    if not source.is_file():
        return f"no {REQUIREMENTS}, so nothing to lock"
    if workload.lock and not upgrade and not staleness(workload):
        return f"{lock} is current"
    write_lock(source, lock, workload.stack, base, log, upgrade)
    left = [pin.name for pin in Lock.read(source).pins if pin.name in framework_packages(workload.stack)]
    aside = f"; the stack supplies {', '.join(left)}" if left else ""
    return f"wrote {lock}, with {count(len(Lock.read(lock).pins), 'pin')}{aside}"


def _named(names: tuple[str, ...], workload_dirs: tuple[str, ...]) -> list[Workload]:
    folders = {name: Path(name).resolve() for name in names if Path(name, DEFINITION).is_file()}
    catalog = Catalog.load(workload_dirs).workloads if len(folders) < max(len(names), 1) else {}
    if not names:
        own = [workload for workload in catalog.values() if workload.folder.parent != shipped("workloads")]
        return own or list(catalog.values())
    for name in names:
        if name not in folders and name not in catalog:
            raise UnknownNameError("workload", name, catalog)
    return [load_workload(folders[name]) if name in folders else catalog[name] for name in names]
