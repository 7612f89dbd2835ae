"""Define `orch bundle`, which makes an offline kit, loads it and runs it."""

from __future__ import annotations

import copy
import os
import shlex
from pathlib import Path
from typing import Any

import click

from orchestrator.builder.cache import BuildCache
from orchestrator.cli import options, output, run, run_options
from orchestrator.cli.parsed_options import options_from
from orchestrator.cli.run_contract import RunContract
from orchestrator.cli.run_output import print_plan
from orchestrator.context import Context
from orchestrator.errors import InputError
from orchestrator.execution.budget import Budget
from orchestrator.execution.run import dry_run as plan_only
from orchestrator.execution.signals import deferred_signals
from orchestrator.execution.sources import NewRun, Source
from orchestrator.kit import run as kit_run
from orchestrator.kit.archive import CHECKED_VARIABLE, KitFile
from orchestrator.kit.create import create
from orchestrator.kit.installed import InstalledKit
from orchestrator.kit.load import load
from orchestrator.kit.manifest import BASELINE, CONTRACT, FILES
from orchestrator.kit.spec import make_spec
from orchestrator.paths import Workspace
from orchestrator.results.reader import Run
from orchestrator.schema.environment import RuntimeName, runtimes_with
from orchestrator.terminal import Progress, columns, count

_BUYERS = """config select exclude workload_dirs size overrides env public_env repeats seed arch platform base_image
    stack_image image_archive registry target_error duration_seconds compile pretrained checks retries
    nodes_per_job all_pairs timeout_seconds startup_timeout_seconds stall_timeout_seconds""".split()  # noqa: SIM905
_VENDORS = """devices cpu_devices hosts system ssh_config remote_base env public_env memory_limit_mib shm_mib outdir
    folders nodes_per_job resume retry_failed time_budget dry_run""".split()  # noqa: SIM905
_HELP = {
    "arch": "Build for this kind of device: cpu, cuda, rocm, xpu or hpu, as in cuda:cu126.  [required]",
    "platform": "Build for the vendor's CPU: linux/amd64 or linux/arm64.  [default: this machine's]",
    "pretrained": "Fetch real weights, and carry them.",
}

_kit = click.argument("kit", type=click.Path(dir_okay=False, path_type=Path))


def _as_in_run(names: list[str]) -> list[click.Parameter]:
    """Return these options of `orch run`, so that they mean the same here."""
    chosen = [copy.copy(option) for option in run.command.params if option.name in names]
    for option in chosen:
        assert isinstance(option, click.Option)
        option.help = _HELP.get(option.name or "", option.help)
    return list(chosen)


def _runtime(names: list[RuntimeName], help: str) -> Any:
    choices = click.Choice(["auto", *names], case_sensitive=False)
    return click.option("--runtime", type=choices, default="auto", show_default=True, help=help)


@click.group()
def command() -> None:
    """Make, load and run an offline kit: one file with the images, the plan and orch itself."""


@command.command("create", params=_as_in_run(_BUYERS))
@_kit
@click.option(
    "--contract",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Judge the run by this contract. Its size, seed and repeats are the defaults.",
)
@run_options.weights_from
@click.option(
    "--python",
    metavar="PATH|none",
    help="Carry this relocatable Python for the target, given as a folder or a tar archive.  [default: uv fetches one]",
)
@_runtime(runtimes_with("oci"), help="Build the images with this engine.")
@options.base
def create_command(
    kit: Path,
    contract: Path | None,
    weights_from: Path | None,
    python: str | None,
    base: Workspace,
    **given: Any,
) -> None:
    """Write KIT, for a machine that has no network and need not be like this one."""
    if not given["arch"]:
        raise InputError(
            "A kit is for another machine, whose devices orch can't see.", "Add --arch, as in --arch cuda."
        )
    progress = Progress()
    given["pretrained"] |= weights_from is not None
    spec = make_spec(NewRun.of(*options_from(given)), contract, Context(base, progress))
    sha256 = create(kit, spec, BuildCache(base, progress), python=python, weights_from=weights_from)
    click.echo(columns([*_description(KitFile.at(kit)), ("sha256sum", sha256)]))
    progress.say(
        f"\nKeep a copy, to verify runs against. The vendor starts with: {shlex.join(['sh', kit.name])}"
    )


@command.command("load")
@_kit
@_runtime(
    runtimes_with("oci", "sif"), help="Load the images into this runtime. auto takes the first that works."
)
@options.base
def load_command(kit: Path, runtime: str, base: Workspace) -> None:
    """Check KIT and the free space, and load its images. It needs no root and no network."""
    progress, installed = Progress(), InstalledKit(KitFile.at(kit), base)
    if os.environ.get(CHECKED_VARIABLE) != installed.file.sha256:
        progress.say(f"Checking {kit}")
        installed.file.check(progress)
    installed.hand_over_unless_same_orch(progress, checked=True)
    chosen = load(installed, runtime, progress)
    click.echo(columns(_description(installed.file)))
    steps = [
        ("Rehearse, at debug size:", installed.command("run", "--rehearse")),
        ("Then run:", installed.command("run")),
    ]
    progress.say(f"\nLoaded into {chosen}.\n{columns(steps)}")


@command.command("run", params=_as_in_run(_VENDORS))
@_kit
@click.option("--rehearse", is_flag=True, help="Run each benchmark once at debug size, to find faults early.")
@_runtime(
    runtimes_with("oci", "sif"),
    help="Run with this runtime. auto takes the one that the kit was last loaded into.",
)
@options.base
def run_command(
    *,
    kit: Path,
    rehearse: bool,
    outdir: Path | None,
    resume: Path | None,
    retry_failed: bool,
    time_budget: float | None,
    dry_run: bool,
    base: Workspace,
    **given: Any,
) -> None:
    """Run the plan of a loaded KIT, give its contract's verdict, and pack the run to send back.

    Nothing is built or fetched. The exit code is the run's if that is not 0, and otherwise the contract's.
    """
    run.refuse_conflicts({*_VENDORS, "rehearse", "runtime"})
    progress, budget, installed = Progress(), Budget.of(time_budget), InstalledKit(KitFile.at(kit), base)
    installed.hand_over_unless_same_orch(progress, checked=False)
    installed.require_unaltered()
    if outdir and not rehearse:
        kit_run.require_room_for_archive(outdir)
    context, (_, measure, where, secrets) = Context(base, progress), options_from(given)
    source: Source
    if resume:
        source = kit_run.resumed_run(installed, resume, measure.env | secrets, retry_failed=retry_failed)
        rehearse = not kit_run.is_run_of(source.run.plan, installed.file.kit.plan)
    else:
        source = kit_run.new_run(
            installed,
            installed.file.kit.rehearsal if rehearse else installed.file.kit.plan,
            measure,
            where,
            secrets,
        )
    contract = None if rehearse else _contract_of(installed)
    if dry_run:
        print_plan(contract, plan_only(source, context))
        return
    finished = run.run_and_print(
        source, contract, context, outdir, budget, resume_with=installed.command("run")
    )
    if rehearse:
        progress.say(f"\nThat was a rehearsal: don't send it. For the real run: {installed.command('run')}")
    raise SystemExit(finished.summary.exit_code if rehearse else _conclude(finished, contract))


def _contract_of(installed: InstalledKit) -> RunContract | None:
    contract, baseline = installed.files / CONTRACT, installed.files / BASELINE
    return RunContract.read(contract, baseline if baseline.exists() else None) if contract.exists() else None


def _conclude(finished: Run, contract: RunContract | None) -> int:
    """Pack the run, print the contract's verdict, and return the exit code."""
    with deferred_signals():
        packed = kit_run.pack_beside(finished.folder)
    exit_code = contract.judge(finished) if contract else finished.summary.exit_code
    output.deliver(f"\nSend back: {packed}\n", "text", None)
    return exit_code


def _description(file: KitFile) -> list[tuple[str, str]]:
    kit, plan = file.kit, file.kit.plan
    releases = kit.orch.pythons
    python = (
        f"{releases[0]}, carried"
        if kit.orch.carries_python
        else f"not carried: the target needs {releases[0]}+ (up to {releases[-1]})"
    )
    models = {weights.split()[0] for weights in kit.weights.values()}
    benchmarks = count(len(plan.benchmarks), "benchmark")
    return [
        ("Kit", f"{file.path}, {file.path.stat().st_size / 1e9:.2f} GB, ID {file.id}"),
        ("For", f"{plan.request.arch} on {kit.target.platform}"),
        ("Plan", f"{benchmarks} at size {plan.size}, {count(plan.repeats, 'repeat')}, seed {plan.seed}"),
        ("Images", f"{len(kit.environments)}, {kit.images_bytes / 1e9:.2f} GB unpacked"),
        ("Weights", ", ".join(sorted(models)) or "seeded"),
        ("Contract", "carried" if CONTRACT in file.sizes(FILES) else "none"),
        ("Python", python),
    ]
