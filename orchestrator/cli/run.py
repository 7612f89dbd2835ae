"""Define `orch run`, which runs benchmarks and prints their report."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options, run_options
from orchestrator.cli.parsed_options import command_line, options_from
from orchestrator.cli.run_output import print_manifests, print_outcome, print_plan, say_start
from orchestrator.context import Context
from orchestrator.errors import InputError
from orchestrator.execution.budget import Budget
from orchestrator.execution.run import dry_run as plan_only
from orchestrator.execution.run import run
from orchestrator.execution.sources import NewRun, RepeatedRun, ResumedRun, Source
from orchestrator.paths import Workspace
from orchestrator.results.reader import Run
from orchestrator.schema.environment import BuildOptions, traits
from orchestrator.schema.options import ClusterOptions, SelectOptions
from orchestrator.terminal import Progress

if TYPE_CHECKING:
    from orchestrator.cli.run_contract import RunContract

_ALWAYS = {"base", "dry_run", "env", "public_env", "time_budget"}
_WHERE = {"outdir", "run_name", "workload_dirs", *ClusterOptions.model_fields, *BuildOptions.model_fields}
_ALLOWED_WITH = {"resume": {*_ALWAYS, "resume", "retry_failed"}, "like": {*_ALWAYS, *_WHERE, "like"}}
_WHAT = {*SelectOptions.model_fields, "examples"} - {"workload_dirs"}
_FIXED_BY_A_BASELINE = {
    *_WHAT,
    "size",
    "compile",
    "pretrained",
    "auto_batch",
    "target_error",
    "duration_seconds",
}


@click.command(cls=run_options.ExamplesCommand)
@run_options.everything
@run_options.hosts
@run_options.kubernetes
@options.base
@click.option(
    "--outdir", type=click.Path(path_type=Path), help="Write the run to this folder.  [default: under --base]"
)
@click.option(
    "--run-name",
    metavar="NAME",
    callback=run_options.folder_name,
    help="Give this name to the run's folder under --base.",
)
@click.option(
    "--resume", type=click.Path(path_type=Path), metavar="RUN", help="Run the trials that RUN lacks."
)
@click.option("--retry-failed", is_flag=True, help="With --resume, also run again the trials that failed.")
@click.option(
    "--like", type=click.Path(path_type=Path), metavar="RUN", help="Repeat RUN's plan, as a new run."
)
@click.option(
    "--contract",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Run the benchmarks that this contract needs, or all of --config, and check the run against it.",
)
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="With --contract, repeat this run's benchmarks, and use it as the reference for relative limits.  "
    "[default: the contract's]",
)
@click.option(
    "--time-budget",
    type=run_options.SECONDS,
    help="End the run within this time. Scored benchmarks go first.  [default: a Slurm job's time]",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Print the plan, its scores and its time, and stop. For Kubernetes, print the manifests.",
)
def command(
    base: Workspace,
    outdir: Path | None,
    run_name: str | None,
    time_budget: float | None,
    dry_run: bool,
    **given: Any,
) -> None:
    """Plan, build and prepare what the plan lacks, run each benchmark in a fresh container, and report."""
    refuse_conflicts({option.name for option in command.params})
    context, budget = Context(base, Progress()), Budget.of(time_budget)
    source, contract = source_from(given, base)
    for note in source.notes:
        context.progress.say(note)
    if dry_run and traits(source.cluster_options.runtime).in_pods:
        print_manifests(source, context)
        return
    if dry_run:
        print_plan(contract, plan_only(source, context))
        return
    finished = run_and_print(source, contract, context, base.runs / run_name if run_name else outdir, budget)
    raise SystemExit(contract.judge(finished) if contract else finished.summary.exit_code)


def source_from(given: Mapping[str, Any], base: Workspace) -> tuple[Source, RunContract | None]:
    """Return what the options ask to run, and the contract if they name one."""
    chosen = options_from(given)
    if given["resume"]:
        again = chosen.measure.env | chosen.secrets
        return ResumedRun.at(given["resume"], base, again, retry_failed=given["retry_failed"]), None
    if given["like"]:
        return RepeatedRun.like(given["like"], *chosen), None
    if not given["contract"]:
        return NewRun.of(*chosen), None
    # These are imported here, since they would slow the start of every other run.
    from orchestrator.cli.run_contract import RunContract
    from orchestrator.execution.contract_run import ContractRun

    contract = RunContract.read(given["contract"], given["baseline"])
    if contract.baseline and (fixed := _typed_flags(_FIXED_BY_A_BASELINE)):
        raise InputError("The baseline says what to run, and how.", f"Leave out {', '.join(fixed.values())}.")
    return ContractRun.meeting(contract.needs, *chosen), contract


def run_and_print(
    source: Source,
    contract: RunContract | None,
    context: Context,
    outdir: Path | None,
    budget: Budget,
    resume_with: str = "orch run",
) -> Run:
    """Run, with the headline printed before it and the report after it."""
    return run(
        replace(source, command=tuple(command_line(source.secrets))),
        context,
        outdir=outdir,
        budget=budget,
        on_start=partial(say_start, context.progress, contract),
        on_end=partial(print_outcome, context.progress, resume_with),
    )


def refuse_conflicts(names: Container[str | None]) -> None:
    """Raise InputError if the current command was given two of these options that exclude each other."""
    flags = _typed_flags(names)
    for mode, allowed in _ALLOWED_WITH.items():
        if mode in flags and (others := [flag for name, flag in flags.items() if name not in allowed]):
            raise InputError(
                f"--{mode} takes its settings from the run's plan.", f"Leave out {', '.join(others)}."
            )
    if "retry_failed" in flags and "resume" not in flags:
        raise InputError("--retry-failed is for a run that has ended.", "Add --resume RUN, or use --retries.")
    if "baseline" in flags and "contract" not in flags:
        raise InputError(
            "--baseline is the run that a contract quotes.", "Add --contract FILE, or use --like."
        )
    if "outdir" in flags and "run_name" in flags:
        raise InputError("--outdir and --run-name both name the run's folder.", "Give one.")


def _typed_flags(names: Container[str | None]) -> dict[str, str]:
    context = click.get_current_context()
    return {
        option.name: option.opts[0]
        for option in context.command.params
        if option.name
        and option.name in names
        and context.get_parameter_source(option.name) is click.core.ParameterSource.COMMANDLINE
    }
