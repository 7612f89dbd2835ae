"""Define `orch submit`, which runs `orch run` as a Slurm batch job."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from orchestrator.backends.nodes import sbatch
from orchestrator.cli import run, run_options
from orchestrator.cli.parsed_options import SUBMITTED, options_from
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.execution.provenance import new_run_id
from orchestrator.paths import Workspace
from orchestrator.report import render
from orchestrator.results.layout import PLAN
from orchestrator.results.reader import load_run
from orchestrator.results.writer import require_unused
from orchestrator.schema.environment import traits
from orchestrator.schema.options import MeasureOptions
from orchestrator.terminal import Progress, printable

_SBATCH = {
    "nodes": "-N",
    "gpus": "-G",
    "gpus-per-node": None,
    "partition": "-p",
    "account": "-A",
    "time": "-t",
}
_NOT_FOR_A_JOB = ("hosts", "system", "ssh_config", "dry_run", *run_options.KUBERNETES)
_FROM_RUN = [option for option in run.command.params if option.name not in _NOT_FOR_A_JOB]
_REWRITTEN = ("base", "env", "public_env", "outdir", "run_name", "resume")
_ALSO_WHEN_RESUMING = ("time_budget", "retry_failed")


def _detached(word: str) -> tuple[str, ...]:
    """Split sbatch's `-Jtest` in two, which click would read as an unknown `-J` and then `-t est`."""
    found = re.fullmatch(r"(-[abBcCdDeFiJLmMnoqSwx])(.+)", word)
    return found.groups() if found else (word,)


class SubmitCommand(run_options.ExamplesCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Keep the options as they were typed, to hand them to `orch run` in the job."""
        ours = args.index("--") if "--" in args else len(args)
        args = [*(part for word in args[:ours] for part in _detached(word)), *args[ours:]]
        ctx.meta["typed"] = self.make_parser(ctx).parse_args(run_options.with_examples_joined(args))[0]
        return super().parse_args(ctx, args)


@click.command(
    cls=SubmitCommand,
    context_settings={"ignore_unknown_options": True},
    params=[
        *(
            click.Option([f"--{name}", *filter(None, [short])], help=f"Pass this to sbatch as --{name}.")
            for name, short in _SBATCH.items()
        ),
        *_FROM_RUN,
    ],
)
@click.option(
    "--template",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="ORCH_SBATCH_TEMPLATE",
    help="Make the job's script from this template.  [default: $ORCH_SBATCH_TEMPLATE, or orch's]",
)
@click.option("--wait", is_flag=True, help="Wait for the job, print its report and exit as it did.")
@click.option("--follow", is_flag=True, help="Wait, and show the job's output as it comes.")
@click.option("--dry-run", is_flag=True, help="Print the script, and submit nothing.")
@click.argument("sbatch_options", nargs=-1, type=click.UNPROCESSED)
def command(template: Path | None, wait: bool, follow: bool, dry_run: bool, **given: Any) -> None:
    """Submit `orch run` as a Slurm job.

    Options that orch doesn't know, and all after `--`, go to sbatch.
    """
    run.refuse_conflicts({option.name for option in _FROM_RUN})
    _, measure, where, secrets = options_from(given)
    if traits(where.runtime).in_pods:
        raise InputError("`orch submit` is for Slurm.", "On Kubernetes, use `orch run`.")
    if not given["resume"] and not given["like"]:  # a typing mistake should not wait in the queue
        run.source_from(given, given["base"])
    batch = _batch(given, measure, secrets)
    script = batch.script(template or sbatch.TEMPLATE)
    if dry_run:
        click.echo(script, nl=False)
        return
    batch.log.parent.mkdir(parents=True, exist_ok=True)
    offset = batch.log.stat().st_size if batch.log.exists() else 0
    job = sbatch.submit(script, os.environ | {SUBMITTED + name: value for name, value in secrets.items()})
    click.echo(f"Submitted job {job}. Its run goes to {batch.outdir}, and its output to {batch.log}")
    if wait or follow:
        raise SystemExit(
            _conclude(job, _wait(job, batch.log if follow else None, offset), batch, shown=follow)
        )


def _batch(given: dict[str, Any], measure: MeasureOptions, secrets: dict[str, str]) -> sbatch.Batch:
    base: Workspace = given["base"]
    outdir = (given["resume"] or given["outdir"] or base.runs / (given["run_name"] or new_run_id())).resolve()
    if given["resume"] and not (outdir / PLAN).is_file():
        raise InputError(f"{outdir} is not a run's folder.", "Give the folder that `orch submit` printed.")
    if not given["resume"]:
        require_unused(outdir)
    if given["sbatch_options"] and not (first := given["sbatch_options"][0]).startswith("-"):
        raise InputError(f"{first!r} is not an option.", "To choose benchmarks, use --select.")
    # Slurm stores the script, so a secret's value travels in the job's environment instead.
    always = [f"--base={base.root}"]
    for name, value in measure.env.items():
        option = "--public-env" if name in measure.public_env else "--env"
        always.append(f"{option}={name}" if name in secrets else f"{option}={name}={value}")
    typed = {
        option: words
        for option in _FROM_RUN
        if option.name not in _REWRITTEN and (words := list(_typed(option)))
    }
    chosen = [f"--{name}={value}" for name in _SBATCH if (value := given[name.replace("-", "_")])]
    return sbatch.Batch(
        outdir,
        sbatch_options=[*chosen, *given["sbatch_options"]],
        start_options=[*always, *(word for words in typed.values() for word in words)],
        resume_options=[
            *always,
            *(w for o, words in typed.items() if o.name in _ALSO_WHEN_RESUMING for w in words),
        ],
    )


def _typed(option: click.Parameter) -> Iterator[str]:
    value = click.get_current_context().meta["typed"].get(option.name)
    if isinstance(value, bool):
        yield (option.opts if value else option.secondary_opts)[0]
    elif isinstance(value, str | list):
        yield from (f"{option.opts[0]}={each}" for each in ([value] if isinstance(value, str) else value))


def _wait(job: sbatch.Job, log: Path | None, offset: int) -> sbatch.JobState:
    progress, last = Progress(), None

    def show(state: sbatch.JobState) -> None:
        nonlocal last, offset
        if state.state != last:
            last = state.state
            progress.say(f"Job {job}: {state.state.lower()} {state.reason}".strip())
        if log and log.exists():
            with log.open("rb") as file:
                file.seek(offset)
                lines, newline, _ = file.read().rpartition(b"\n")
            offset += len(lines + newline)
            click.echo(printable((lines + newline).decode(errors="replace")), nl=False)

    try:
        return sbatch.wait(job, show)
    except Interrupted:
        progress.say(f"Job {job} goes on. `{job.cancel_command}` ends it.")
        raise


def _conclude(job: sbatch.Job, end: sbatch.JobState, batch: sbatch.Batch, *, shown: bool) -> int:
    if not (batch.outdir / PLAN).is_file():
        said = (
            printable(batch.log.read_text(errors="replace")[-2000:])
            if batch.log.is_file() and not shown
            else ""
        )
        Progress().say(f"{said}Job {job} ended before its run began. See {batch.log}")
        return end.exit_code or OrchError.exit_code
    result = load_run(batch.outdir)
    if not shown:
        click.echo(f"{render(result, 'text')}\nReport: {batch.outdir / 'report.html'}")
    if result.summary.verdict == "INCOMPLETE":
        Progress().say(
            f"To go on, give the same sbatch options to: orch submit --resume {shlex.quote(str(batch.outdir))}"
        )
    return end.exit_code or result.summary.exit_code
