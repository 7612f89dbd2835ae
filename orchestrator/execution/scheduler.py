"""Run a plan's trials in order, retry those that fail, and record every launch as it ends."""

from __future__ import annotations

import shutil
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from orchestrator.backends.cluster import Cluster
from orchestrator.context import Context
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.execution.attempts import Attempts
from orchestrator.execution.batch_search import BatchSearch
from orchestrator.execution.budget import Budget, drop_incomplete_repeats
from orchestrator.execution.counters import stored_counters
from orchestrator.execution.device_locks import other_cpu_runs
from orchestrator.execution.exit_status import DISK_FULL
from orchestrator.execution.launch import ActiveLaunch
from orchestrator.execution.layouts import launch_specs, trial_needs
from orchestrator.execution.parallel import at_once
from orchestrator.execution.prepare import Artifacts
from orchestrator.execution.progress import TrialProgress
from orchestrator.execution.sources import Schedule
from orchestrator.execution.trial import run_trial
from orchestrator.results.writer import RunFolder
from orchestrator.schema.launch import FAILURES, ExitStatus, Launch
from orchestrator.schema.plan import PlannedTrial
from orchestrator.schema.result import LaunchResult

MAX_HANGS = 2
RESERVE_BYTES = 16 << 20
"""With less free space than this, a launch could not be recorded or the report written."""


class Scheduler:
    """Runs trials one after another, within a time budget."""

    def __init__(
        self,
        cluster: Cluster,
        folder: RunFolder,
        artifacts: Mapping[str, Artifacts | BuildError],
        secrets: Mapping[str, str],
        budget: Budget,
        context: Context,
    ) -> None:
        self._cluster, self._folder, self._artifacts, self._secrets = cluster, folder, artifacts, secrets
        self._budget, self._context = budget, context
        self._attempts = Attempts(cluster, folder)
        self._sensors = {name: launcher.sensors() for name, launcher in cluster.working.items()}
        hostnames = {name: machine.hostname for name, machine in cluster.machines.items()}
        self._counters = stored_counters(folder.read(), hostnames)
        self._hangs: Counter[str] = Counter()
        self._batches = (
            BatchSearch(cluster, folder, secrets, context) if folder.plan.request.auto_batch else None
        )
        self._full_disk: Path | None = None
        self._failed_jobs: dict[PlannedTrial, int] = {}
        """The multi-node jobs whose last attempt failed, each with the number of nodes that it ran on."""

    def run(self, schedule: Schedule) -> None:
        """Run the trials. If the time runs out, the stored plan keeps only the repeats that were finished."""
        was_shortened = self._folder.plan.repeats < schedule.plan.repeats
        try:
            if was_shortened:
                self._folder.write_plan(schedule.plan)
            self._run_repeats(self._budget.ordered(schedule.plan, schedule.trials))
        finally:
            if self._budget.seconds_left <= 0:
                self._context.progress.say("The time budget is spent.")
            if was_shortened or self._budget.is_set:
                drop_incomplete_repeats(self._folder, self._context.progress)

    def _run_repeats(self, trials: Sequence[PlannedTrial]) -> None:
        turns = [list(together) for _, together in groupby(trials, lambda trial: trial.turn)]
        shown = TrialProgress(self._context.progress, len(turns), self._folder.plan.repeats)
        repeat_seconds = 0.0
        for _, repeat in groupby(turns, lambda together: together[0].repeat):
            if repeat_seconds > self._budget.seconds_left:
                break
            began = time.monotonic()
            for together in repeat:
                if self._budget.seconds_left > 0:
                    self._run_turn(together, shown)
            repeat_seconds = time.monotonic() - began
        for trial, nodes in list(
            self._failed_jobs.items()
        ):  # a node that is now lost may have been the cause
            if len(self._on_working_nodes(trial).launches) < nodes and self._budget.seconds_left > 0:
                shown.add_trial()
                self._run_turn([trial], shown)
        self._require_room()

    def _run_turn(self, trials: Sequence[PlannedTrial], shown: TrialProgress) -> None:
        """Run one trial, or all the pairs of one round."""
        self._require_room()
        artifacts = self._artifacts[trials[0].benchmark]
        shown.begin(self._folder.plan.benchmark(trials[0].benchmark), trials[0])
        if isinstance(artifacts, BuildError):
            ending = ExitStatus(status="failed", reason=str(artifacts))
            shown.ended(
                [result for trial in trials for result in self._attempts.record_unstarted(trial, ending)]
            )
        else:
            self._run_with_retries(trials, artifacts, shown)

    def _run_with_retries(
        self, trials: Sequence[PlannedTrial], artifacts: Artifacts, shown: TrialProgress
    ) -> None:
        trial = trials[0]
        # Once a trial is on record, the others must keep its batch size.
        batches = self._batches if (trial.repeat, trial.group) == (1, 0) else None
        if batches and not (self._folder.path / trial.benchmark).exists():
            batches.choose(trial, artifacts)
        retries = self._folder.plan.request.retries
        while True:
            results, working = self._attempt(trials, artifacts, shown), self._cluster.working
            statuses = {
                result.status for result in results if result.node in working
            }  # no retry mends the others
            if "oom" in statuses and batches and batches.back_off(trial, artifacts):
                continue
            # A wrong result is evidence about the machine, and trying until it is right would hide that.
            if not retries or not statuses & FAILURES or "invalid" in statuses:
                return
            retries -= 1
            self._require_room()
            shown.note("trying again")

    def _attempt(
        self, trials: Sequence[PlannedTrial], artifacts: Artifacts, shown: TrialProgress
    ) -> list[LaunchResult]:
        plan, cluster, begun = self._folder.plan, self._cluster, []
        cluster.stand_by(trial_needs(plan, artifacts, self._secrets), self._context.progress)
        places: dict[Path, Launch] = {}
        results: list[LaunchResult] = []
        for trial in trials:
            running = self._on_working_nodes(trial)
            left_out, launches = self._attempts.begin(trial, running)
            results, places = results + left_out, places | launches
            begun.append(
                partial(launch_specs, cluster, plan, running, artifacts, list(launches), self._secrets)
            )
        # Each job of a round of pairs asks one of its nodes for a port.
        specs = [spec for of_trial in at_once(lambda lay_out: lay_out(), begun) for spec in of_trial]
        other_runs = other_cpu_runs(cluster, plan.run_id)

        def tick(launches: Sequence[ActiveLaunch]) -> None:
            other_runs.update(other_cpu_runs(cluster, plan.run_id))
            shown.tick(launches)
            for launch in launches if self._find_full_disk() else ():
                launch.stop("interrupt")

        def record(launch: ActiveLaunch) -> None:
            assert launch.ending
            ending = launch.ending
            if ending.status != "ok" and self._find_full_disk():  # no fault of the benchmark's
                ending = ending.model_copy(update={"status": "interrupted", "reason": DISK_FULL})
            details = {
                "ending": ending,
                "start_unix_seconds": launch.start_unix_seconds,
                "wall_seconds": launch.wall_seconds,
                "shm_mib": launch.handle and launch.handle.shm_mib,
                "other_runs": tuple(sorted(other_runs)),
            }
            results.append(self._folder.record(places[launch.spec.folder].model_copy(update=details)))

        shown.starting(list(places))
        sensors = {name: self._sensors[name] for name in cluster.working}
        run_trial(
            specs,
            cluster,
            sensors=sensors,
            counters=self._counters,
            deadline=self._budget.deadline,
            on_tick=tick,
            on_end=record,
        )
        shown.ended(results)
        started = [result for result in results if self._folder.path / result.path in places]
        self._handle_failures(trials[0], results, started)
        return results

    def _handle_failures(
        self, trial: PlannedTrial, results: Sequence[LaunchResult], started: Sequence[LaunchResult]
    ) -> None:
        """Handle what an attempt's results show: a restarting engine, a hung node, a failed job or a full disk."""
        failed = {result.node for result in results if result.ending.status == "failed"}
        self._cluster.wait_for_engines(failed, self._context.progress)
        if self._folder.plan.benchmark(trial.benchmark).layout != "multi-node":
            self._give_up_on_hung_nodes(results)  # in a job, any node may have hung the others
        elif trial.round is None:
            self._note_job(trial, started)
        if any(result.reason == DISK_FULL for result in results):
            self._full_disk = self._full_disk or self._folder.path
            self._require_room()

    def _on_working_nodes(self, trial: PlannedTrial) -> PlannedTrial:
        """Return a multi-node job without its lost nodes, if two or more are left. Return any other trial as it is."""
        if self._folder.plan.benchmark(trial.benchmark).layout != "multi-node":
            return trial
        left = tuple(launch for launch in trial.launches if not self._cluster.launchers[launch.node].fault)
        return trial.model_copy(update={"launches": left}) if len(left) > 1 else trial

    def _note_job(self, trial: PlannedTrial, started: Sequence[LaunchResult]) -> None:
        statuses = {result.status for result in started}
        self._failed_jobs.pop(trial, None)
        if statuses & FAILURES and "invalid" not in statuses:
            self._failed_jobs[trial] = len(started)

    def _give_up_on_hung_nodes(self, results: Sequence[LaunchResult]) -> None:
        """Give up on each node that keeps timing out where most others don't, since they all wait for it."""
        nodes = {result.node for result in results} & self._cluster.working.keys()
        hung = {result.node for result in results if result.status == "timeout"} & nodes
        sound = nodes - {result.node for result in results if result.status != "ok"}
        for node in sound:
            self._hangs[node] = 0
        for node in sorted(hung) if len(sound) >= len(hung) else ():
            self._hangs[node] += 1
            if self._hangs[node] >= MAX_HANGS:
                reason = f"{node} timed out in {MAX_HANGS} trials in a row that other nodes finished."
                self._cluster.give_up(node, reason, self._context.progress)

    def _find_full_disk(self) -> Path | None:
        """Return the run's folder or `--base`, if its disk has been full. Raise if the run's folder is gone."""
        self._folder.require_in_place()
        for folder in (self._folder.path, self._context.workspace.nearest_folder):
            if shutil.disk_usage(folder).free < RESERVE_BYTES:
                self._full_disk = self._full_disk or folder
        return self._full_disk

    def _require_room(self) -> None:
        if folder := self._find_full_disk():
            raise NotReadyError(
                f"The disk is full under {folder}. What has finished is saved in {self._folder.path}.",
                "Free some space, then go on with --resume and that folder.",
            )
