"""Create or reopen a run's folder, and lock it against other orch processes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from orchestrator.backends.cluster import Cluster
from orchestrator.context import Context
from orchestrator.errors import BuildError, InputError, refuse_if
from orchestrator.execution.attempts import Attempts
from orchestrator.execution.folders import file_systems, planned_folders
from orchestrator.execution.prepare import Artifacts, locate_weights
from orchestrator.execution.provenance import describe
from orchestrator.execution.resume import unfinished
from orchestrator.execution.sources import ResumedRun, Source
from orchestrator.execution.variables import forget_secrets, save_secrets
from orchestrator.files import exclusive
from orchestrator.results.writer import RunFolder, require_unused
from orchestrator.schema.plan import Plan


@contextmanager
def open_run_folder(
    source: Source, plan: Plan, cluster: Cluster, context: Context, outdir: Path | None
) -> Iterator[RunFolder]:
    """Yield the folder of a resumed run, or a new one that holds the plan and the nodes' description."""
    workspace = context.workspace
    found = locate_weights(plan.benchmarks, source.entries, workspace)
    weights = {name: f"{each.manifest.repository} sha256:{each.sha256}" for name, each in found.items()}
    folders = file_systems(cluster, planned_folders(plan, source.entries), context.progress)
    if isinstance(source, ResumedRun):
        path = source.run.folder
        changed = [name for name, before in source.run.env.weights.items() if weights.get(name) != before]
        refuse_if(changed, f"{path} can't be resumed, as these have other weights", "Start a new run.")
        moved = [
            node.name for node in source.run.env.nodes if node.folders != folders.get(node.name, node.folders)
        ]
        refuse_if(moved, f"{path} can't be resumed, as the site's folders differ on", "Start a new run.")
    else:
        path = (outdir or workspace.runs / plan.run_id).resolve()
        _require_outside_workloads(source, path, workspace.root)
        require_unused(path)
        if source.secrets:
            save_secrets(source.secrets, plan.run_id, workspace)
        RunFolder.create(path, plan, describe(cluster, weights, folders, workspace))

    def refuse() -> NoReturn:
        raise InputError(f"Another orch is still running {path}.", "Wait for it, or stop it.")

    with exclusive(path / ".lock", on_wait=refuse):
        try:
            folder = RunFolder.open(path)
            if isinstance(source, ResumedRun):
                Attempts(cluster, folder).close_cut_off_launches()
            yield folder
            if source.secrets and not unfinished(replace(folder.read(), plan=plan), retry_failed=True):
                forget_secrets(plan.run_id, workspace)
        finally:
            (path / ".lock").unlink(missing_ok=True)


def record_environments(folder: RunFolder, artifacts: Mapping[str, Artifacts | BuildError]) -> None:
    """Add the images to env.json. Raise InputError if the run has already used other ones."""
    before = folder.env.environments
    now = {a.entry.workload.name: a.environment for a in artifacts.values() if isinstance(a, Artifacts)}
    changes = [
        f"{name} ran in {before[name].reference}, and its code, stack or packages now differ"
        for name, new in now.items()
        if name in before
        and (new.content_hash, new.packages) != (before[name].content_hash, before[name].packages)
    ]
    refuse_if(changes, f"{folder.path} can't be resumed, as its images changed", "Start a new run.")
    folder.write_env(folder.env.model_copy(update={"environments": now | before}))


def _require_outside_workloads(source: Source, *folders: Path) -> None:
    for workload in (entry.workload for entry in source.entries.values()):
        for folder in folders:
            if folder.is_relative_to(workload.folder):
                raise InputError(
                    f"{folder} is inside the workload {workload.name}, and would become part of its image.",
                    "Choose an --outdir and a --base outside it.",
                )
