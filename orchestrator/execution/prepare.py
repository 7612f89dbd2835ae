"""Build or find what benchmarks need before their first launch: environments, data and weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.context import Context
from orchestrator.errors import BuildError, InputError
from orchestrator.execution.datasets import Datasets
from orchestrator.execution.images import PinnedImages, pinned, with_fingerprints
from orchestrator.execution.sources import ResumedRun, Schedule, Source
from orchestrator.paths import Workspace
from orchestrator.schema.environment import Environment
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.terminal import Progress

if TYPE_CHECKING:
    from orchestrator.builder.weights.store import Weights


@dataclass(frozen=True)
class Artifacts:
    """All that one benchmark's launches need."""

    entry: CatalogEntry
    environment: Environment
    inputs: dict[str, Path]


def pin_images(
    source: Source, schedule: Schedule, cluster: Cluster, context: Context
) -> tuple[Source, Schedule]:
    """Fetch the images that workloads name, and return the source and the schedule with their digests.

    An image that a new run can't get fails only its own trials. One that a stored plan has pinned is required.
    """
    named = [
        workload for each in schedule.benchmarks if (workload := source.entries[each.name].workload).image
    ]
    if not named:
        return source, schedule
    if isinstance(source, ResumedRun) and (unpinned := [each for each in named if not each.image_digest]):
        raise InputError(
            f"{unpinned[0].image} could not be had when the run was planned, so no fingerprint covers it.",
            "Start a new run.",
        )
    provider = PinnedImages(source.provider or cluster.builder(context))
    digests = provider.fetch(named)
    for workload in filter(lambda workload: workload.image_digest, named):
        provider.provide(workload)
    entries = {
        name: pinned(entry, digests.get(entry.workload.name)) for name, entry in source.entries.items()
    }
    plan = schedule.plan.model_copy(
        update={"benchmarks": with_fingerprints(schedule.plan.benchmarks, entries)}
    )
    return replace(source, entries=entries, provider=provider), schedule._replace(plan=plan)


def prepare(
    source: Source, benchmarks: Sequence[PlannedBenchmark], seed: int, cluster: Cluster, context: Context
) -> dict[str, Artifacts | BuildError]:
    """Return each benchmark's artifacts, or the error that kept them from being built."""
    provider = source.provider or cluster.builder(context)
    weights = locate_weights(benchmarks, source.entries, context.workspace)
    datasets = Datasets(cluster, seed, context)
    environments: dict[str, Environment | BuildError] = {}
    prepared: dict[str, Artifacts | BuildError] = {}
    for benchmark in benchmarks:
        entry = source.entries[benchmark.name]
        if isinstance(environment := environments.get(benchmark.workload), BuildError):
            prepared[entry.name] = environment
            continue
        try:
            environment = environments[benchmark.workload] = environment or provider.provide(entry.workload)
            inputs = {"data": data} if (data := datasets.provide(entry, benchmark.size, environment)) else {}
            inputs |= {"weights": weights[entry.name].folder} if entry.name in weights else {}
            prepared[entry.name] = Artifacts(entry, environment, inputs)
        except BuildError as error:
            context.progress.say(str(error))
            environments.setdefault(benchmark.workload, error)
            prepared[entry.name] = error
    return prepared


def send_to_nodes(
    cluster: Cluster, artifacts: Mapping[str, Artifacts | BuildError], progress: Progress
) -> None:
    """Give every node the images, data and weights that it lacks."""
    ready = [each for each in artifacts.values() if isinstance(each, Artifacts)]
    environments = list({each.environment.workload: each.environment for each in ready}.values())
    inputs = [path for each in ready for path in each.inputs.values()]
    cluster.on_each(lambda launcher: launcher.ensure(environments, inputs, progress), progress)


def locate_weights(
    benchmarks: Sequence[PlannedBenchmark], entries: Mapping[str, CatalogEntry], workspace: Workspace
) -> dict[str, Weights]:
    """Return the real weights by benchmark. Raise NotReadyError unless `orch prepare` has fetched them."""
    wanting = [b for b in benchmarks if "pretrained" in b.variant and not b.skipped]
    if not wanting:
        return {}
    from orchestrator.builder.weights.store import locate

    return {b.name: locate(entries[b.name].benchmark.pretrained[b.size], workspace) for b in wanting}
