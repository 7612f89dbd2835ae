"""Compare a stored plan with today's catalog, machines and results, for `--resume`, `--like` and kits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.catalog.catalog import Catalog, CatalogEntry
from orchestrator.catalog.fingerprint import fingerprint, fingerprint_parts
from orchestrator.errors import refuse_if
from orchestrator.execution.images import pinned
from orchestrator.hardware.machine import Machine, count_models
from orchestrator.results.fingerprints import changed_parts
from orchestrator.results.reader import Run
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.plan import PlannedBenchmark, PlannedTrial, Provenance, TrialKey


def entries_of(
    benchmarks: Sequence[PlannedBenchmark], workload_dirs: Sequence[str], refusal: str, remedy: str
) -> dict[str, CatalogEntry]:
    """Return the catalog's benchmarks as a plan set them. Raise InputError if a fingerprint has changed."""
    catalog, entries, differences = Catalog.load(workload_dirs), {}, []
    for planned in benchmarks:
        if planned.name not in catalog.entries:
            differences.append(
                f"{planned.name} is not in the catalog: its workload, {planned.workload}, is missing"
            )
            continue
        overrides = {key: planned.args[key] for key in planned.changed_args if key in planned.args}
        entry = replace(catalog.entries[planned.name], size=planned.size, overrides=overrides)
        entries[planned.name] = entry = pinned(entry, planned.image_digest)
        if fingerprint(entry, planned.size, planned.variant) != planned.fingerprint:
            differences.append(_difference(planned, entry))
    refuse_if(differences, refusal, remedy)
    return entries


def repeat_with(release: str) -> str:
    """Return the remedy for a run whose fingerprints today's catalog does not give."""
    return f"Repeat it with {release}, which made it, and the same workloads (--workloads)."


def machine_changes(env: Provenance, machines: Mapping[str, Machine]) -> list[str]:
    """Return how the machines differ from a run's. Other devices of the same model are no difference."""
    if len(env.nodes) != len(machines):
        return [f"it had {len(env.nodes)} nodes, and now has {len(machines)}"]
    changes = []
    for node, now in zip(env.nodes, machines.values(), strict=True):
        for what, before, after in (
            ("devices were", count_models(node.machine.devices), count_models(now.devices)),
            ("driver was", node.machine.driver, now.driver),
        ):
            if before != after:
                changes.append(f"{node.name}'s {what} {before}, and now {after}")
    return changes


def unfinished(run: Run, *, retry_failed: bool) -> list[PlannedTrial]:
    """Return the trials that a run still lacks.

    A trial or a round of pairs runs again whole, since it must run together. An invalid one is evidence, and stays.
    """
    redo = {"interrupted", *(FAILURES if retry_failed else ())}
    statuses: dict[TrialKey, list[str]] = {}
    for result in run.counted:
        statuses.setdefault(result.trial_key, []).append(result.status)
    open_trials = [trial for trial in run.plan.trials if "invalid" not in statuses.get(trial.key, ())]
    turns = {
        trial.turn
        for trial in open_trials
        if len(found := statuses.get(trial.key, [])) < len(trial.launches) or redo & set(found)
    }
    return [trial for trial in open_trials if trial.turn in turns]


def _difference(planned: PlannedBenchmark, entry: CatalogEntry) -> str:
    before = {"layout": planned.layout, "unit": planned.unit, **planned.args}
    now = {"layout": entry.benchmark.layout, "unit": entry.benchmark.unit, **entry.args_at(planned.size)}
    changed = [
        f"{k} was {before.get(k)}, and is {now.get(k)}" for k in before | now if before.get(k) != now.get(k)
    ]
    if parts := changed_parts(fingerprint_parts(entry, planned.size), planned.fingerprint_parts):
        changed.append(parts)
    otherwise = "its workload's code, command, lock or data recipe differs, or the harness's timed code does"
    return f"{planned.name}: {'; '.join(changed) or otherwise}"
