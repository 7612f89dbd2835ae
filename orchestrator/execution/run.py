"""A whole run: plan, gather what is missing, launch, report."""

from __future__ import annotations

import fcntl
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.catalog.catalog import Catalog, Entry
from orchestrator.catalog.selection import choose
from orchestrator.doctor import preflight
from orchestrator.errors import BuildError, InputError
from orchestrator.execution import again
from orchestrator.execution.claims import claim_devices
from orchestrator.execution.identity import describe, new_run_id
from orchestrator.execution.ledger import Ledger
from orchestrator.execution.owners import remove_orphans
from orchestrator.execution.planning import make_plan
from orchestrator.execution.runner import Runner
from orchestrator.execution.site import Site
from orchestrator.execution.supplies import Supply, gather
from orchestrator.harness.redaction import HIDDEN, redact, secrets_in
from orchestrator.places import Base
from orchestrator.results.folder import RunFolder
from orchestrator.results.plan import Plan, PlannedTrial, Request
from orchestrator.results.run import Run, load_run, read_run
from orchestrator.runtimes.container import ContainerRuntime
from orchestrator.terminal import Progress

SITE_OPTIONS = (
    "arch",
    "platform",
    "runtime",
    "build",
    "devices",
    "cpu_devices",
    "memory_limit_mib",
    "workload_dirs",
)
"""The parts of a request that describe where it runs, and so don't carry over to `--like`."""


@dataclass(frozen=True)
class Intent:
    """A plan that has been checked against its site, and of which nothing has happened yet."""

    site: Site
    plan: Plan
    entries: Mapping[str, Entry]
    env: Mapping[str, str]
    """`--env`, with its secrets."""
    resumed: Run | None = None
    retry_failed: bool = False

    @property
    def trials(self) -> list[PlannedTrial]:
        if self.resumed:
            return again.unfinished(self.resumed, retry_failed=self.retry_failed)
        return list(self.plan.trials)


def fresh(request: Request, env: Mapping[str, str], base: Base, progress: Progress) -> Intent:
    catalog = Catalog.load(request.workload_dirs)
    choice = choose(catalog, request.config, request.select, request.exclude, request.overrides)
    for note in choice.notes:
        progress.say(note)
    site = Site.open(request, base, progress)
    plan = make_plan(
        choice,
        site.request,
        site.machines,
        site.target,
        site.runtime,
        run_id=new_run_id(),
        created_unix_seconds=time.time(),
        command=_command_line(env),
    )
    return Intent(site, plan, {entry.name: entry for entry in choice.entries}, env)


def like(path: Path, here: Request, env: Mapping[str, str], base: Base, progress: Progress) -> Intent:
    stored = load_run(path).plan
    # The run may be a stranger's, and variables such as LD_PRELOAD run code: the user gives each again.
    lacking = [
        f"it set {name}={value}" for name, value in stored.request.env.items() if here.env.get(name) != value
    ]
    again.refuse_if(lacking, f"{path} can't be repeated as it is", "Give each again with --env.")
    local = {name: getattr(here, name) for name in (*SITE_OPTIONS, "env")}
    request = stored.request.model_copy(update={**local, "auto_batch": False})
    remedy = "Use the orch and the workloads (--workloads) that made it."
    entries = again.entries_of(
        stored, Catalog.load(request.workload_dirs), f"{path} can't be repeated", remedy
    )
    site = Site.open(request, base, progress)
    identity = {"run_id": new_run_id(), "created_unix_seconds": time.time(), "command": _command_line(env)}
    return Intent(site, again.plan_like(stored, entries, site, **identity), entries, env)


def resumed(
    path: Path, env: Mapping[str, str], base: Base, progress: Progress, *, retry_failed: bool
) -> Intent:
    if not path.is_dir():
        raise InputError(f"{path} is not a run's folder.", "Give the folder that `orch run` printed.")
    run = read_run(path.resolve())
    plan, refusal, remedy = run.plan, f"{path} can't be resumed", "Undo the change, or start a new run."
    entries = again.entries_of(plan, Catalog.load(plan.request.workload_dirs), refusal, remedy)
    site = Site.open(plan.request.model_copy(update={"runtime": plan.runtime}), base, progress)
    again.refuse_if(again.machine_changes(run.env, site.machines), refusal, remedy)
    site = site.standing_for([node.name for node in run.env.nodes])
    return Intent(site, plan, entries, _with_secrets(plan.request.env, env), run, retry_failed)


@contextmanager
def run_folder(intent: Intent, outdir: Path | None) -> Iterator[RunFolder]:
    """The run's folder, which no other orch may write to meanwhile."""
    site = intent.site
    for station in site.stations:
        tuned = bool(site.request.build.stack_image)
        preflight(station.machine, site.runtime, site.target, site.base, site.progress, tuned=tuned)
    if intent.resumed:
        path = intent.resumed.folder
    else:
        path = (outdir or site.base.runs / intent.plan.run_id).resolve()
        folder = RunFolder.create(path, intent.plan, describe(site))
    with (path / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another orch is still running {path}.", "Wait for it, or stop it.") from None
        try:
            yield RunFolder.open(path) if intent.resumed else folder
        finally:
            (path / ".lock").unlink(missing_ok=True)


def execute(intent: Intent, folder: RunFolder) -> None:
    site = intent.site
    for station in site.stations:
        if isinstance(station.runtime, ContainerRuntime) and (
            gone := remove_orphans(station.node, station.runtime)
        ):
            site.progress.say(
                f"Removed {len(gone)} containers that a dead orch had left on {station.node.name}"
            )
    if intent.resumed:
        Ledger(site, folder).close_cut_off_launches()
    trials = intent.trials
    wanted = {trial.benchmark for trial in trials}
    supplies = gather(
        [b for b in folder.plan.benchmarks if b.name in wanted], folder.plan.seed, intent.entries, site
    )
    _record_environments(folder, supplies)
    with claim_devices(site, folder.plan.run_id):
        Runner(site, folder, supplies, intent.env).run(trials)


def _record_environments(folder: RunFolder, supplies: Mapping[str, Supply | BuildError]) -> None:
    before = folder.env.environments
    now = {s.entry.workload.name: s.environment for s in supplies.values() if isinstance(s, Supply)}
    changes = [
        f"{name} ran in {before[name].reference}, and its code, stack or packages now differ"
        for name, new in now.items()
        if name in before
        and (new.content_hash, new.packages) != (before[name].content_hash, before[name].packages)
    ]
    again.refuse_if(changes, f"{folder.path} can't be resumed, as its images changed", "Start a new run.")
    folder.write_env(folder.env.model_copy(update={"environments": now | before}))


def _with_secrets(recorded: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    known = {**os.environ, **given}
    lacking = [name for name, value in recorded.items() if HIDDEN in value and name not in known]
    if lacking:
        raise InputError(
            f"The run had secrets, which were not stored: {', '.join(lacking)}.", "Give each with --env."
        )
    return {name: known[name] if HIDDEN in value else value for name, value in recorded.items()}


def _command_line(env: Mapping[str, str]) -> tuple[str, ...]:
    secrets = secrets_in(os.environ) + secrets_in(env, shortest=1)
    return ("orch", *(redact(word, secrets) for word in sys.argv[1:]))
