"""Print a run's plan before the work, and its outcome after it."""

from __future__ import annotations

import contextlib
import shlex
from typing import TYPE_CHECKING

import click

from orchestrator.context import Context
from orchestrator.execution.sources import Schedule, Source
from orchestrator.hardware.machine import count_models
from orchestrator.report import render
from orchestrator.results.forecast import forecast_scores, forecast_time
from orchestrator.results.reader import Run
from orchestrator.terminal import Progress, columns, count, duration, printable

if TYPE_CHECKING:
    from orchestrator.cli.run_contract import RunContract


def print_plan(contract: RunContract | None, schedule: Schedule) -> None:
    """Print a row for each benchmark, for `--dry-run`."""
    plan, trials = schedule.plan, schedule.trials
    rows = [("bench", "size", "layout", "ngpu", "launches", "limit", "")]
    for benchmark in plan.benchmarks:
        launches = sum(len(trial.launches) for trial in trials if trial.benchmark == benchmark.name)
        changes = [f"{key}={benchmark.args[key]}" for key in benchmark.changed_args]
        note = (
            f"skipped: {benchmark.skipped}" if benchmark.skipped else " ".join([*benchmark.variant, *changes])
        )
        limit = duration(benchmark.limits.total_seconds) if launches else ""
        rows.append(
            (
                benchmark.name,
                benchmark.size,
                benchmark.layout,
                str(benchmark.ngpu),
                str(launches),
                limit,
                note,
            )
        )
    click.echo(printable(f"{_headline(schedule)}\n\n{columns(rows)}\n\n{_forecast(schedule, contract)}"))


def print_manifests(source: Source, context: Context) -> None:
    """Print what a run would create in Kubernetes, for `--dry-run`. A plan would need a pod to look at the nodes."""
    from orchestrator.backends.kubernetes.dry_run import dry_run

    workloads = {entry.workload.name: entry.workload for entry in source.entries.values()}
    click.echo(dry_run(source.cluster_options, workloads.values(), source.secrets, context), nl=False)


def say_start(progress: Progress, contract: RunContract | None, schedule: Schedule) -> None:
    """Say what is about to run, what is skipped, and what will come of it."""
    say, plan = progress.say, schedule.plan
    say(_headline(schedule))
    for benchmark in plan.benchmarks:
        if benchmark.skipped:
            say(f"{benchmark.name}: skipped. {benchmark.skipped}")
        elif plan.request.pretrained and "pretrained" not in benchmark.variant:
            say(f"{benchmark.name} has no real weights at size {benchmark.size}, and keeps seeded ones.")
    say(_forecast(schedule, contract))


def print_outcome(progress: Progress, resume_with: str, run: Run) -> None:
    """Print the report, each benchmark's status, and how to resume a run that is unfinished."""
    summary = run.summary
    ran = [benchmark for benchmark in summary.benchmarks if benchmark.status != "skipped"]
    passed, skipped = sum(benchmark.status == "ok" for benchmark in ran), len(summary.benchmarks) - len(ran)
    total = duration(sum(benchmark.wall_seconds for benchmark in ran))
    lines = [f"{passed} of {len(ran)} passed in {total}{f', and {skipped} skipped' if skipped else ''}"]
    lines += (
        [columns([("", b.name, b.status, duration(b.wall_seconds) if b.n else "") for b in ran])]
        if ran
        else []
    )
    lines.append(f"Report: {run.folder / 'report.html'}")
    if run.plan.repeats_wanted or any(benchmark.status == "interrupted" for benchmark in ran):
        lines.append(f"To go on: {resume_with} --resume {shlex.quote(str(run.folder))}")
    progress.say("")
    with contextlib.suppress(OSError):  # a closed pipe or terminal: the report is on the disk
        click.echo("\n".join([render(run, "text"), *lines]))


def _forecast(schedule: Schedule, contract: RunContract | None) -> str:
    """Return the scores that the run will get, the clauses that it can't pass, and how long it will take."""
    scores, time = forecast_scores(schedule.plan), forecast_time(schedule.plan, schedule.trials)
    whole = [score.name for score in scores if not score.obstacle]
    lines = [f"Scores that it will get: {', '.join(whole) or 'none'}."]
    lines += [f"  No {score.name}: {score.obstacle}" for score in scores if score.obstacle]
    lines += [contract.forecast(schedule)] if contract else []
    lines.append(
        f"Likely time, after building: {duration(time.likely_seconds)}. "
        f"Worst case, if every launch runs to its limit: {duration(time.worst_seconds)}."
    )
    return "\n".join(lines)


def _headline(schedule: Schedule) -> str:
    plan, machines = schedule.plan, schedule.machines
    used = [device for machine in machines.values() for device in machine.devices]
    devices = count_models(used)
    if plan.target.arch == "cpu":
        devices = "the CPU" if len(used) == len(machines) else f"{len(used)} shares of the CPU"
    nodes = f" in {len(machines)} nodes" if len(machines) > 1 else ""
    trials = count(len(schedule.trials), "trial")
    return f"{trials} at size {plan.size} on {devices}{nodes}, with the {plan.runtime} runtime"
