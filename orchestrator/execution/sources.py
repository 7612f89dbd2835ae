"""Define where a run's plan comes from: a new selection, another run, or an unfinished run.

Making a source reaches no node, and raises InputError for every mistake that can be seen without one.
"""

from __future__ import annotations

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from orchestrator.backends.cluster import Cluster
from orchestrator.builder.providers import Provider
from orchestrator.catalog.catalog import CatalogEntry, require_known_size
from orchestrator.catalog.secret_args import REMEDY
from orchestrator.catalog.selection import Selection, load_selection
from orchestrator.errors import InputError, refuse_if
from orchestrator.execution import resume
from orchestrator.execution.folders import planned_folders
from orchestrator.execution.planning import make_experiment, make_plan
from orchestrator.execution.provenance import new_run_id
from orchestrator.execution.variables import refuse_hidden_value, secrets_to_resume
from orchestrator.hardware.machine import Machine
from orchestrator.harness.redaction import HIDDEN, is_secret
from orchestrator.paths import Workspace
from orchestrator.results.reader import Run, load_run, read_run
from orchestrator.schema.experiment import Experiment
from orchestrator.schema.options import ClusterOptions, MeasureOptions, SelectOptions
from orchestrator.schema.plan import Plan, PlannedBenchmark, PlannedTrial, Provenance

NO_SECRETS: Mapping[str, str] = {}
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^/]\S{11,}")


class Schedule(NamedTuple):
    """A plan, the machines that it is for, and those of its trials that are still to run."""

    plan: Plan
    machines: Mapping[str, Machine]
    trials: Sequence[PlannedTrial]
    absent: Mapping[str, str] = {}
    """Why each node that was asked for is not in the plan."""

    @property
    def benchmarks(self) -> list[PlannedBenchmark]:
        """Return the benchmarks that have a trial to run."""
        return [self.plan.benchmark(name) for name in dict.fromkeys(t.benchmark for t in self.trials)]


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """What to run and where, as far as that is known before any node is reached."""

    cluster_options: ClusterOptions
    entries: Mapping[str, CatalogEntry]
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of the variables that the stored options hide."""
    command: tuple[str, ...] = ()
    """The command line, for the record."""
    notes: tuple[str, ...] = ()
    """What the user should be told about their files."""
    resumed_nodes: Provenance | None = None
    """For a resumed run, the record of the nodes that its plan is for."""
    provider: Provider | None = None
    """Takes the builder's place, as for a kit, whose images are never built again."""

    @abstractmethod
    def schedule(self, cluster: Cluster) -> Schedule:
        """Return the plan for these nodes, and the trials to run."""

    def _schedule_whole(self, experiment: Experiment, cluster: Cluster) -> Schedule:
        options = _with_search_limit(cluster) if experiment.request.auto_batch else cluster.options
        plan = make_plan(
            experiment.with_options(options),
            self.entries,
            cluster.machines,
            cluster.target,
            cluster.runtime,
            run_id=new_run_id(),
            created_unix_seconds=time.time(),
            command=self.command,
        )
        planned_folders(plan, self.entries)
        return Schedule(plan, cluster.machines, plan.trials, cluster.absent)


@dataclass(frozen=True, kw_only=True)
class NewRun(Source):
    """A run of the benchmarks that the options select."""

    selection: Selection
    measure_options: MeasureOptions

    @classmethod
    def of(
        cls,
        select: SelectOptions,
        measure: MeasureOptions,
        where: ClusterOptions,
        secrets: Mapping[str, str] = NO_SECRETS,
    ) -> Self:
        """Select the benchmarks, to be measured as `measure` says on the nodes that `where` names."""
        selection = load_selection(select)
        if size := measure.size or selection.defaults.size:
            require_known_size(size, selection.entries)
        _refuse_stored_secrets(selection, secrets)
        return cls(
            selection=selection,
            measure_options=measure,
            cluster_options=where,
            entries={entry.name: entry for entry in selection.entries},
            secrets=secrets,
            notes=selection.notes,
        )

    def schedule(self, cluster: Cluster) -> Schedule:
        return self._schedule_whole(
            make_experiment(self.selection, self.measure_options, cluster.target), cluster
        )


@dataclass(frozen=True, kw_only=True)
class RepeatedRun(Source):
    """A new run of a stored experiment: `--like`, or a kit."""

    experiment: Experiment

    @classmethod
    def like(
        cls,
        path: Path,
        select: SelectOptions,
        measure: MeasureOptions,
        where: ClusterOptions,
        secrets: Mapping[str, str] = NO_SECRETS,
    ) -> Self:
        """Repeat the run at `path` on the nodes that `where` names.

        Of `select` only the workload folders apply, and of `measure` only the variables.
        """
        run = load_run(path)
        stored = run.plan
        # The run may be a stranger's, and variables such as LD_PRELOAD run code: the user gives each again.
        given = {**measure.env, **secrets}
        lacking = [
            f"it set {name}={stored.request.shown_env[name]}"
            for name, value in stored.request.env.items()
            if name not in given or (HIDDEN not in value and given[name] != value)
        ]
        refuse_if(lacking, f"{path} can't be repeated as it is", "Give each again with --env.")
        refusal, remedy = f"{path} can't be repeated", resume.repeat_with(run.env.release)
        return cls(
            experiment=Experiment(**dict(stored)).with_options(
                env=measure.env,
                public_env=measure.public_env,
                workload_dirs=select.workload_dirs,
                auto_batch=False,
            ),
            cluster_options=where.model_copy(
                update={"nodes_per_job": where.nodes_per_job or stored.job_size}
            ),
            entries=resume.entries_of(stored.benchmarks, select.workload_dirs, refusal, remedy),
            secrets=secrets,
        )

    def schedule(self, cluster: Cluster) -> Schedule:
        return self._schedule_whole(self.experiment, cluster)


@dataclass(frozen=True, kw_only=True)
class ResumedRun(Source):
    """The rest of an unfinished run, in its own folder and with its own options."""

    run: Run
    retry_failed: bool = False

    @classmethod
    def at(
        cls,
        path: Path,
        workspace: Workspace,
        variables: Mapping[str, str] = NO_SECRETS,
        *,
        retry_failed: bool = False,
    ) -> Self:
        """Resume the run at `path`. `variables` are those that the user has given again."""
        if not path.is_dir():
            raise InputError(f"{path} is not a run's folder.", "Give the folder that `orch run` printed.")
        run = read_run(path.resolve())
        stored, refusal = run.plan.request, f"{path} can't be resumed"
        remedy = f"Finish it with {run.env.release} and the workloads as they were, or start a new run."
        return cls(
            cluster_options=stored.cluster_options.model_copy(update={"runtime": run.plan.runtime}),
            entries=resume.entries_of(run.plan.benchmarks, stored.workload_dirs, refusal, remedy),
            secrets=secrets_to_resume(run.plan, variables, workspace),
            resumed_nodes=run.env,
            run=replace(run, plan=run.plan.in_full()),
            retry_failed=retry_failed,
        )

    def schedule(self, cluster: Cluster) -> Schedule:
        changes = resume.machine_changes(self.run.env, cluster.machines)
        refuse_if(changes, f"{self.run.folder} can't be resumed", _UNDO)
        trials = resume.unfinished(self.run, retry_failed=self.retry_failed)
        return Schedule(self.run.plan, cluster.machines, trials)


_UNDO = "Undo the change, or start a new run."


def _with_search_limit(cluster: Cluster) -> ClusterOptions:
    """Return the options for a batch search. On a CPU they limit memory, which the search runs out of on purpose."""
    machine, options = cluster.first.machine, cluster.options
    if machine.arch != "cpu":
        return options
    cluster.require_memory_limits("--auto-batch on a CPU")
    half_a_share = (machine.memory_mib or 0) // (2 * len(machine.devices))
    return options.model_copy(update={"memory_limit_mib": options.memory_limit_mib or half_a_share or None})


def _refuse_stored_secrets(selection: Selection, secrets: Mapping[str, str]) -> None:
    # A workload's own argument may well equal a hidden setting or a stock password, but never a token.
    tokens = {
        name: value
        for name, value in (*os.environ.items(), *secrets.items())
        if is_secret(name, value) and _TOKEN.fullmatch(value)
    }
    for entry in selection.entries:
        written = repr((entry.benchmark.args, entry.benchmark.sizes, entry.workload.command, entry.dataset))
        if held := [name for name, token in tokens.items() if token in written]:
            raise InputError(f"The workload.yaml of {entry.name} holds the value of {held[0]}.", REMEDY)
        refuse_hidden_value(f"An argument of {entry.name}", entry.overrides, secrets)
