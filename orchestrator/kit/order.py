"""What a buyer asks a kit to hold, checked before anything is built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.builder.environment import Target
from orchestrator.builder.packages.locks import lock_for
from orchestrator.builder.stacks import choose_target
from orchestrator.catalog.catalog import Catalog
from orchestrator.catalog.selection import choose
from orchestrator.catalog.workload import Pretrained, Workload
from orchestrator.decisions.contract import Contract
from orchestrator.decisions.loading import own_run
from orchestrator.errors import InputError, NotReadyError
from orchestrator.files import source_files
from orchestrator.kit import planning
from orchestrator.kit.manifest import CONTRACT, WORKLOADS, KitPlan
from orchestrator.kit.secrecy import refuse_secrets
from orchestrator.places import Base, shipped
from orchestrator.results.plan import Request
from orchestrator.terminal import Progress
from orchestrator.userfiles.reader import read_model


@dataclass(frozen=True)
class Order:
    request: Request
    target: Target
    plan: KitPlan
    rehearsal: KitPlan
    workloads: tuple[Workload, ...]
    """Those that need an image."""
    models: Mapping[str, Pretrained]
    """By benchmark."""
    files: Mapping[str, Path]
    """The user's own workloads and the contract, by their names in the kit."""
    baseline: Path | None


def make_order(
    request: Request, env: Mapping[str, str], contract_file: Path | None, base: Base, progress: Progress
) -> Order:
    target = choose_target(request.arch, request.platform, None)
    catalog = Catalog.load(request.workload_dirs)
    choice = choose(catalog, request.config, request.select, request.exclude, request.overrides)
    contract = read_model(contract_file, Contract) if contract_file else None
    plan = planning.plan_for(choice, request, target, contract)
    files = _own_files(choice.workloads) | ({CONTRACT: contract_file} if contract_file else {})
    refuse_secrets(env, plan.model_dump_json(), files.values())
    for note in choice.notes:
        progress.say(note)
    workloads, models = {}, {}
    for entry, planned in zip(choice.entries, plan.benchmarks, strict=True):
        if reason := planning.why_left_out(entry, planned.size, target):
            progress.say(f"{entry.name} will be skipped: {reason}.")
            continue
        workloads[planned.workload] = entry.workload
        if "pretrained" in planned.variant:
            models[entry.name] = entry.benchmark.pretrained[planned.size]
    if not workloads:
        raise NotReadyError("Nothing that was selected could run.", "Change --arch, --size or --select.")
    if request.pretrained and not models:
        progress.say(
            f"None of these benchmarks has real weights at size {plan.size}, so the kit carries none."
        )
    _require_locks(workloads.values(), base)
    rehearsal = planning.rehearsal_for(choice, request, target, plan.seed)
    baseline = _baseline(contract, contract_file) if contract and contract_file else None
    return Order(request, target, plan, rehearsal, tuple(workloads.values()), models, files, baseline)


def _own_files(workloads: Iterable[Workload]) -> dict[str, Path]:
    """orch's own workloads travel in its wheel."""
    return {
        f"{WORKLOADS}/{workload.name}/{path.relative_to(workload.folder).as_posix()}": path
        for workload in workloads
        if workload.folder.parent != shipped("workloads")
        for path in source_files(workload.folder)
    }


def _require_locks(workloads: Iterable[Workload], base: Base) -> None:
    if unlocked := [str(workload.folder) for workload in workloads if lock_for(workload, base, None).note]:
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
    with own_run(file.parent / contract.baseline):
        return file.parent / contract.baseline
