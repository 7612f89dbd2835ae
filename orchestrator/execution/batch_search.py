"""Find the largest batch that fits, by real trials, for `--auto-batch`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.fingerprint import fingerprint
from orchestrator.context import Context
from orchestrator.execution.layouts import launch_specs, trial_needs
from orchestrator.execution.planning import changed_args
from orchestrator.execution.prepare import Artifacts
from orchestrator.execution.single_launch import scratch_folder
from orchestrator.execution.skips import BATCH_SIZE
from orchestrator.execution.trial import run_trial
from orchestrator.files import value_sha256, write_atomically
from orchestrator.harness.spec import Measure
from orchestrator.results.writer import RunFolder
from orchestrator.schema.plan import Plan, PlannedTrial

HEADROOM = 0.9
BACK_OFF = 0.75
RESOLUTION = 1.1
"""The search ends when the smallest batch that failed is within this ratio of the largest that fit."""
LARGEST_BATCH = 1 << 16
PROBE = Measure(steps=3)
"""The optimizer's state appears in the first step, so memory peaks in the second."""


class ProbeFailed(Exception):
    """A probe failed for a reason other than memory, so it says nothing of what fits."""


def largest_batch(fits: Callable[[int], bool], start: int) -> int | None:
    """Return the largest batch that fits, or None. This doubles or halves from `start`, and then bisects."""
    fitted, failed, batch = 0, None, start
    while batch > fitted:
        if fits(batch):
            fitted = batch
        else:
            failed = batch
        if failed is None:
            batch = min(2 * fitted, LARGEST_BATCH)
        elif failed > RESOLUTION * fitted:
            batch = (fitted + failed) // 2
        else:
            break
    return fitted or None


def reduced(batch: int, share: float) -> int:
    """Return a share of a batch. From 32 up it is a multiple of 8, as tensor cores want."""
    smaller = max(1, int(batch * share))
    return smaller - smaller % 8 if smaller >= 32 else smaller


class BatchSearch:
    """Chooses batch sizes, writes them into the plan, and remembers them under `--base`."""

    def __init__(
        self, cluster: Cluster, folder: RunFolder, secrets: Mapping[str, str], context: Context
    ) -> None:
        self._cluster, self._folder, self._secrets = cluster, folder, secrets
        self._workspace, self._progress, self._say = context.workspace, context.progress, context.progress.say

    def choose(self, trial: PlannedTrial, artifacts: Artifacts) -> None:
        """Put the batch size in the plan. One that the user set is left alone."""
        if (start := self._declared(trial, artifacts)) is None:
            return
        memo = self._memo(trial, artifacts)
        if memo.is_file() and (remembered := memo.read_text().strip()).isdigit():
            self._adopt(trial, artifacts, int(remembered), "as found before")
            return
        try:
            largest = largest_batch(lambda batch: self._fits(trial, artifacts, batch), start)
        except ProbeFailed as failure:
            self._say(
                f"{trial.benchmark}: the search for a batch size stopped, so it keeps {start}. {failure}"
            )
            return
        if largest:
            self._adopt(trial, artifacts, reduced(largest, HEADROOM), f"as {largest} is the largest that fit")
        else:
            self._say(f"{trial.benchmark}: not even a batch of 1 fits")

    def back_off(self, trial: PlannedTrial, artifacts: Artifacts) -> bool:
        """Lower the batch after a real launch ran out of memory. Return False if there is none smaller to try."""
        if self._declared(trial, artifacts) is None or not self._memo(trial, artifacts).exists():
            return False
        batch = self._folder.plan.benchmark(trial.benchmark).args[BATCH_SIZE]
        if batch > 1:
            self._adopt(trial, artifacts, reduced(batch, BACK_OFF), f"as {batch} ran out of memory")
        return batch > 1

    def _declared(self, trial: PlannedTrial, artifacts: Artifacts) -> int | None:
        batch = artifacts.entry.args_at(self._folder.plan.benchmark(trial.benchmark).size).get(BATCH_SIZE)
        return batch if isinstance(batch, int) and BATCH_SIZE not in artifacts.entry.overrides else None

    def _fits(self, trial: PlannedTrial, artifacts: Artifacts, batch: int) -> bool:
        plan = self._with_batch(trial, artifacts, batch)
        self._cluster.stand_by(trial_needs(plan, artifacts, self._secrets), self._progress)
        if plan.benchmark(trial.benchmark).layout != "multi-node":  # the tightest copy speaks for the rest
            tightest = min(
                trial.launches, key=lambda launch: self._cluster.devices(launch)[0].memory_mib or 0
            )
            trial = trial.model_copy(update={"launches": (tightest,)})
        with ExitStack() as scratch:
            folders = [scratch.enter_context(scratch_folder(self._workspace)) for _ in trial.launches]
            specs = launch_specs(self._cluster, plan, trial, artifacts, folders, self._secrets)
            launches = run_trial(
                [replace(s, job=replace(s.job, measure=PROBE)) for s in specs], self._cluster
            )
        bad = [launch.ending for launch in launches if launch.ending and launch.ending.status != "ok"]
        if bad and all(ending.status != "oom" for ending in bad):
            raise ProbeFailed(f"With {batch}: {bad[0].reason}")
        self._say(f"{trial.benchmark}: a batch of {batch} {'runs out of memory' if bad else 'fits'}")
        return not bad

    def _adopt(self, trial: PlannedTrial, artifacts: Artifacts, batch: int, why: str) -> None:
        memo = self._memo(trial, artifacts)
        memo.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(memo, f"{batch}\n")
        self._folder.write_plan(self._with_batch(trial, artifacts, batch))
        self._say(f"{trial.benchmark}: batch size {batch}, {why}")

    def _with_batch(self, trial: PlannedTrial, artifacts: Artifacts, batch: int) -> Plan:
        plan = self._folder.plan
        old = plan.benchmark(trial.benchmark)
        entry = replace(artifacts.entry, overrides={**artifacts.entry.overrides, BATCH_SIZE: batch})
        changes = {
            "args": entry.args_at(old.size),
            "changed_args": changed_args(entry, old.size),
            "fingerprint": fingerprint(entry, old.size, old.variant),
        }
        benchmarks = tuple(
            old.model_copy(update=changes) if each is old else each for each in plan.benchmarks
        )
        return plan.model_copy(update={"benchmarks": benchmarks})

    def _memo(self, trial: PlannedTrial, artifacts: Artifacts) -> Path:
        benchmark = self._folder.plan.benchmark(trial.benchmark)
        devices = {
            (d.name, d.memory_mib or 0) for launch in trial.launches for d in self._cluster.devices(launch)
        }
        declared = fingerprint(artifacts.entry, benchmark.size, benchmark.variant)
        key = value_sha256(
            [sorted(devices), benchmark.ngpu, self._folder.plan.request.memory_limit_mib, declared]
        )
        return self._workspace.cache / "batch-sizes" / key[:24]
