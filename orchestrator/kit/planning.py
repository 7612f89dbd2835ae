"""Plan a kit's run and its rehearsal, and check that the run could meet the contract."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from orchestrator.builder.stacks import supports
from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.catalog.releases import release_of
from orchestrator.catalog.selection import Selection
from orchestrator.catalog.suite import Defaults
from orchestrator.errors import refuse_if
from orchestrator.execution.planning import make_experiment
from orchestrator.schema.contract import Contract, same_hash
from orchestrator.schema.environment import BuildOptions, Target
from orchestrator.schema.experiment import Experiment
from orchestrator.schema.options import ClusterOptions, MeasureOptions
from orchestrator.schema.plan import PlannedBenchmark

REHEARSAL_SIZE = "debug"


def plan_for(
    selection: Selection, options: MeasureOptions, target: Target, contract: Contract | None
) -> Experiment:
    """Return the kit's experiment. The contract's size, seed and repeats apply where no option gives them."""
    terms = contract.model_dump(include={"size", "seed", "repeats"}, exclude_none=True) if contract else {}
    if "repeats" in terms:  # it asks for at least so many
        terms["repeats"] = max(terms["repeats"], selection.defaults.repeats or 1)
    return make_experiment(
        replace(selection, defaults=selection.defaults.model_copy(update=terms)), options, target
    )


def require_possible(contract: Contract, plan: Experiment, left_out: Mapping[str, str]) -> None:
    """Raise InputError if no run could meet the contract. `left_out` says why benchmarks would be skipped."""
    unmet = list(_unmet(contract, plan))
    unmet += [f"it names {name}, and {why}" for name, why in left_out.items() if name in contract.benchmarks]
    unmet += _unmet_durations(contract, [each for each in plan.benchmarks if each.name not in left_out])
    refuse_if(unmet, "No run of this kit could meet the contract", "Change the contract, or the options.")


def rehearsal_for(selection: Selection, options: MeasureOptions, target: Target, seed: int) -> Experiment:
    """Return the rehearsal: every benchmark once at debug size, without the settings that make a run long."""
    entries = tuple(
        replace(entry, size=None, overrides=_debug_overrides(entry)) for entry in selection.entries
    )
    short = {"size": REHEARSAL_SIZE, "repeats": 1, "seed": seed, "pretrained": False}
    short |= {"duration_seconds": None, "target_error": None}
    return make_experiment(
        replace(selection, entries=entries, defaults=Defaults()), options.model_copy(update=short), target
    )


def why_left_out(entry: CatalogEntry, size: str, target: Target) -> str | None:
    """Return why a benchmark can run on no machine of this kind, so that it needs no image."""
    if not supports(entry.workload.stack, target):
        return f"there is no {entry.workload.stack} stack for {target.arch} on {target.platform}"
    return None if entry.benchmark.has_size(size) else f"it has no size {size}"


def for_vendors(
    experiment: Experiment, build: BuildOptions, target: Target, nodes_per_job: int | None = None
) -> Experiment:
    """Return the experiment with the kit's target, and without the buyer's own folders and registries."""
    where = ClusterOptions(
        arch=":".join(filter(None, [target.arch, target.variant])),
        platform=target.platform,
        build=BuildOptions(base_image=build.base_image, stack_image=build.stack_image),
        nodes_per_job=nodes_per_job,
    )
    return experiment.with_options(where, config=experiment.suite, workload_dirs=())


def _debug_overrides(entry: CatalogEntry) -> dict[str, object]:
    """Return a benchmark's overrides, except of the arguments that its debug size sets."""
    shrunk = entry.benchmark.sizes.get(entry.benchmark.size_aliases.get(REHEARSAL_SIZE, REHEARSAL_SIZE), {})
    return {key: value for key, value in entry.overrides.items() if key not in shrunk}


def _unmet(contract: Contract, plan: Experiment) -> Iterator[str]:
    for key, wanted, found in (("size", contract.size, plan.size), ("seed", contract.seed, plan.seed)):
        if wanted not in (None, found):
            yield f"it asks for the {key} {wanted}, and the kit has {found}"
    if plan.repeats < (contract.repeats or 0):
        yield f"it asks for {contract.repeats} repeats, and the kit has {plan.repeats}"
    fingerprints = {planned.name: planned.fingerprint for planned in plan.benchmarks}
    for name, terms in contract.benchmarks.items():
        if name not in fingerprints:
            yield f"it names {name}, which is not selected"
        elif terms.fingerprint and not same_hash(terms.fingerprint, fingerprints[name]):
            release = release_of(name, terms.fingerprint)
            wanted = f"{terms.fingerprint} of orch {release}" if release else terms.fingerprint
            yield f"it asks for {name} with the fingerprint {wanted}, and the kit's is {fingerprints[name]}"


def _unmet_durations(contract: Contract, benchmarks: Sequence[PlannedBenchmark]) -> Iterator[str]:
    for planned in benchmarks:
        is_covered = planned.name in contract.benchmarks or not contract.benchmarks
        least, most = contract.terms_of(planned.name).min_duration_seconds, planned.longest_seconds
        if is_covered and least and least > most:
            yield (
                f"it asks that {planned.name} measure for {least:g} s, and the kit's stops at {most:g} s "
                "(--duration sets that, with the warm-up)"
            )
