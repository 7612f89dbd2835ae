"""Lay a planned trial out as launches: one for each device, or one for each node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.backends.base import LaunchSpec, TrialNeeds
from orchestrator.backends.cluster import Cluster
from orchestrator.execution.folders import site_folders
from orchestrator.execution.prepare import Artifacts
from orchestrator.execution.torchrun import with_ranks
from orchestrator.harness.job import Job
from orchestrator.schema.plan import Plan, PlannedTrial


def trial_needs(plan: Plan, artifacts: Artifacts, secrets: Mapping[str, str]) -> TrialNeeds:
    """Return what each node must have ready before a benchmark's launches start."""
    request = plan.request
    return TrialNeeds(
        artifacts.environment, artifacts.inputs, dict(secrets), request.memory_limit_mib, request.shm_mib
    )


def launch_specs(
    cluster: Cluster,
    plan: Plan,
    trial: PlannedTrial,
    artifacts: Artifacts,
    folders: Sequence[Path],
    secrets: Mapping[str, str],
) -> list[LaunchSpec]:
    """Return a trial's launches, each with one of the folders."""
    benchmark = plan.benchmark(trial.benchmark)
    is_one_job = benchmark.layout == "multi-node"
    # Only rank 0 writes samples, so the other nodes of a job seem to be starting up all along.
    of_followers = benchmark.limits.model_copy(update={"startup_seconds": benchmark.limits.total_seconds})
    specs = [
        LaunchSpec(
            node=launch.node,
            devices=cluster.devices(launch),
            environment=artifacts.environment,
            command=artifacts.entry.workload.command,
            workdir=artifacts.entry.workload.workdir,
            is_tool=benchmark.tool is not None,
            job=Job(
                benchmark=benchmark.name,
                args=benchmark.args,
                seed=plan.seed,
                run_id=plan.run_id,
                launch=folder.name,
                size=benchmark.size,
                layout=benchmark.layout,
                nodes=len(trial.launches) if is_one_job else 1,
                node_rank=slot if is_one_job else 0,
                compile="compile" in benchmark.variant,
                checks=plan.request.checks,
                measure=benchmark.measure,
                handshake=len(trial.launches) > 1 and not is_one_job,
            ),
            folder=folder,
            group=trial.group,
            limits=of_followers if is_one_job and slot else benchmark.limits,
            inputs=artifacts.inputs,
            folders=site_folders(artifacts.entry, plan.request.folders),
            env={name: value for name, value in plan.request.env.items() if name not in secrets},
            secrets=dict(secrets),
            memory_limit_mib=plan.request.memory_limit_mib,
            shm_mib=plan.request.shm_mib,
            all_cores=artifacts.entry.benchmark.all_cores,
        )
        for slot, (launch, folder) in enumerate(zip(trial.launches, folders, strict=True))
    ]
    return with_ranks(specs, artifacts.entry, cluster)
