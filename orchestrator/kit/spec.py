"""Work out what a kit must hold, and check it before anything is built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.analysis.check.requirements import requirements
from orchestrator.analysis.compare.loading import open_orch_run
from orchestrator.backends.runtimes.registry import choose_runtime
from orchestrator.builder import providers
from orchestrator.builder.cache import BuildCache
from orchestrator.builder.images.export import Exporter
from orchestrator.builder.packages.locks import lock_for
from orchestrator.builder.stacks import choose_target
from orchestrator.catalog.benchmark import Pretrained
from orchestrator.catalog.catalog import require_known_size
from orchestrator.catalog.selection import Selection
from orchestrator.catalog.workload import Workload
from orchestrator.context import Context
from orchestrator.errors import InputError, NotReadyError
from orchestrator.execution.images import pinned
from orchestrator.execution.sources import NewRun
from orchestrator.kit import planning
from orchestrator.kit.manifest import CONTRACT, WORKLOADS
from orchestrator.kit.secret_scan import refuse_secrets_in_baseline, refuse_secrets_in_kit
from orchestrator.paths import Workspace, shipped
from orchestrator.schema.contract import Contract
from orchestrator.schema.environment import Target, traits
from orchestrator.schema.experiment import Experiment
from orchestrator.schema.options import ClusterOptions
from orchestrator.schema.yaml_file import read_model


@dataclass(frozen=True)
class KitSpec:
    """The plans, workloads, weights and files that go into a kit."""

    options: ClusterOptions
    """The buyer's engine and build options."""
    target: Target
    plan: Experiment
    rehearsal: Experiment
    workloads: tuple[Workload, ...]
    """The workloads that need an image."""
    models: Mapping[str, Pretrained]
    """The real weights to carry, by benchmark."""
    files: Mapping[str, Path]
    """The user's own workloads and the contract, by their names in the kit."""
    baseline: Path | None


def make_spec(source: NewRun, contract_file: Path | None, context: Context) -> KitSpec:
    """Return what a kit of this run holds. Raise if it would hold a secret or couldn't meet its contract."""
    measure, where, progress = source.measure_options, source.cluster_options, context.progress
    target = choose_target(where.arch, where.platform, None)
    selection = _with_pinned_images(source.selection, where, target, BuildCache(*context))
    contract = read_model(contract_file, Contract) if contract_file else None
    baseline = _baseline(contract, contract_file) if contract and contract_file else None
    nodes_per_job = where.nodes_per_job
    if contract and not nodes_per_job:
        with open_orch_run(baseline) if baseline else nullcontext() as quoted:
            nodes_per_job = requirements(contract, quoted).nodes_per_job
    plan = planning.plan_for(selection, measure, target, contract)
    plan = planning.for_vendors(plan, where.build, target, nodes_per_job)
    require_known_size(plan.size, selection.entries)  # it may be the contract's
    files = _own_files(selection.workloads) | ({CONTRACT: contract_file} if contract_file else {})
    refuse_secrets_in_kit(source.secrets, plan.model_dump_json(), files.values())
    for note in selection.notes:
        progress.say(note)
    workloads, models, left_out = {}, {}, {}
    for entry, planned in zip(selection.entries, plan.benchmarks, strict=True):
        if reason := planning.why_left_out(entry, planned.size, target):
            progress.say(f"{entry.name} will be skipped: {reason}.")
            left_out[entry.name] = reason
            continue
        workloads[planned.workload] = entry.workload
        if "pretrained" in planned.variant:
            models[entry.name] = entry.benchmark.pretrained[planned.size]
    if not workloads:
        raise NotReadyError("Nothing that was selected could run.", "Change --arch, --size or --select.")
    if contract:
        planning.require_possible(contract, plan, left_out)
    if measure.pretrained and not models:
        progress.say(
            f"None of these benchmarks has real weights at size {plan.size}, so the kit carries none."
        )
    _require_locks(workloads.values(), context.workspace)
    carried = replace(
        selection, entries=tuple(each for each in selection.entries if each.name not in left_out)
    )
    rehearsal = planning.for_vendors(
        planning.rehearsal_for(carried, measure, target, plan.seed), where.build, target
    )
    return KitSpec(where, target, plan, rehearsal, tuple(workloads.values()), models, files, baseline)


def exporter_for(options: ClusterOptions, target: Target, cache: BuildCache) -> Exporter:
    """Return what builds and saves a kit's images. Raises NotReadyError without Docker or Podman."""
    runtime = choose_runtime(options.runtime, target, options.build, cache.progress)
    if traits(runtime).image_format != "oci":
        raise NotReadyError(
            f"Making a kit needs Docker or Podman, not {runtime}.", "Apptainer can run the kit."
        )
    return providers.exporter(runtime, target, options.build, cache.base, cache.progress)


def _with_pinned_images(
    selection: Selection, options: ClusterOptions, target: Target, cache: BuildCache
) -> Selection:
    """Fetch the images that workloads name, since the kit's fingerprints depend on them."""
    if not (named := [workload for workload in selection.workloads if workload.image]):
        return selection
    exporter = exporter_for(options, target, cache)
    digests = {workload.name: exporter.provide(workload).image_digest for workload in named}
    return replace(
        selection, entries=tuple(pinned(each, digests.get(each.workload.name)) for each in selection.entries)
    )


def _own_files(workloads: Iterable[Workload]) -> dict[str, Path]:
    """Return the files of the user's workloads, by their names in the kit. orch's own travel in its wheel."""
    return {
        f"{WORKLOADS}/{workload.name}/{name}": path
        for workload in workloads
        if workload.folder.parent != shipped("workloads")
        for name, path in workload.files.items()
    }


def _require_locks(workloads: Iterable[Workload], base: Workspace) -> None:
    if unlocked := [
        str(workload.folder)
        for workload in workloads
        if not workload.image and lock_for(workload, base, None).note
    ]:
        raise InputError(
            "Without a hashed lock, two vendors' kits could hold different libraries.",
            f"Run `orch lock {' '.join(unlocked)}` first.",
        )


def _baseline(contract: Contract, file: Path) -> Path | None:
    if not contract.needs_baseline:
        return None
    if not contract.baseline:
        raise InputError(
            f"{file} asks for a share of a baseline, but names none.",
            "Add `baseline: RUN` to it. The kit then carries that run, for whoever gets it to read.",
        )
    with open_orch_run(file.parent / contract.baseline) as baseline:
        refuse_secrets_in_baseline(baseline)
        return file.parent / contract.baseline
