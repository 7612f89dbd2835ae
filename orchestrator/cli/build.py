"""Define `orch build`, which builds the workloads' images."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from orchestrator.backends.runtimes.registry import choose_runtime
from orchestrator.builder import providers
from orchestrator.builder.images.candidates import dockerfiles
from orchestrator.builder.stacks import choose_target, split_arch, supports
from orchestrator.catalog.workload import Workload
from orchestrator.cli import options
from orchestrator.cli.parsed_options import selection_from
from orchestrator.errors import BuildError, InputError, NotReadyError
from orchestrator.hardware.discovery import survey
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions, Environment, Target
from orchestrator.terminal import Progress, duration


@click.command()
@options.selection
@options.building
@click.option("--push", is_flag=True, help="Push the images to the registry that --registry names.")
@click.option(
    "--save",
    metavar="FILE",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the images to one archive, for --image-archive on another machine.",
)
@click.option("--dry-run", is_flag=True, help="Print the Dockerfiles, and build nothing.")
@options.as_json
@options.base
def command(
    push: bool, save: Path | None, dry_run: bool, as_json: bool, base: Workspace, **given: Any
) -> None:
    """Build an image for each workload.

    Only what has changed is built. A workload that fails doesn't stop the others.
    """
    build, progress = BuildOptions(**given), Progress()
    if push and not build.registry:
        raise InputError("--push needs to know where.", "Add --registry HOST/PATH.")
    if save and not save.absolute().parent.is_dir():
        raise InputError(f"--save: there is no folder {save.parent}.")
    target = _target(given["arch"], given["platform"])
    workloads = _supported(selection_from(given).workloads, target, progress)
    if dry_run:
        click.echo(dockerfiles(workloads, providers.dry_run_recipes(target, build, base)), nl=False)
        return
    name = choose_runtime(given["runtime"], target, build, progress)
    if push or save:
        exporter = providers.exporter(name, target, build, base, progress)
        built = _each(workloads, exporter.push if push else exporter.provide, progress, as_json)
        if save and len(built) == len(workloads):
            exporter.save(workloads, save)
    else:
        provider = providers.provider(name, target, build, base, progress)
        built = _each(workloads, provider.provide, progress, as_json)
    if failed := [workload.name for workload in workloads if workload.name not in built]:
        raise BuildError(f"{len(failed)} of {len(workloads)} could not be built: {', '.join(failed)}.")
    progress.say(f"{len(built)} of {len(workloads)} ready for {name}.")


def _target(arch: str | None, platform: str | None) -> Target:
    """Return the kind of machine to build for. It may be an arch that this machine lacks."""
    named, variant = split_arch(arch)
    try:
        machine = None if variant or named == "cpu" else survey(named, (), None)
    except NotReadyError:
        if named is None:
            raise
        machine = None
    return choose_target(arch, platform, machine)


def _supported(workloads: Sequence[Workload], target: Target, progress: Progress) -> list[Workload]:
    where = f"{target.arch} on {target.platform}"
    for workload in workloads:
        if not supports(workload.stack, target):
            progress.say(f"Skipping {workload.name}: there is no {workload.stack} stack for {where}.")
    if supported := [workload for workload in workloads if supports(workload.stack, target)]:
        return supported
    raise NotReadyError(f"Nothing that was selected has a stack for {where}.", "Change --arch or --select.")


def _each(
    workloads: Sequence[Workload],
    provide: Callable[[Workload], Environment],
    progress: Progress,
    as_json: bool,
) -> dict[str, Environment]:
    built: dict[str, Environment] = {}
    errors: dict[str, str] = {}
    for number, workload in enumerate(workloads, 1):
        started, count = time.monotonic(), f"[{number}/{len(workloads)}] {workload.name}"
        try:
            environment = built[workload.name] = provide(workload)
        except BuildError as error:
            earlier = next((name for name, text in errors.items() if text == str(error)), None)
            progress.say(f"{count} failed: {f'as {earlier} did.' if earlier else error}")
            errors[workload.name] = str(error)
            continue
        progress.say(f"{count} is ready ({duration(time.monotonic() - started)})")
        if not as_json:
            click.echo(f"{workload.name}\t{environment.reference}")
    if as_json:
        environments = {name: environment.model_dump(mode="json") for name, environment in built.items()}
        click.echo(json.dumps({"format": 1, "environments": environments, "errors": errors}, indent=2))
    return built
