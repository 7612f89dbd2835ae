"""Pin each third-party image to its digest, which is part of its workload's fingerprint."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from orchestrator.builder.providers import Provider
from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.catalog.fingerprint import fingerprint, fingerprint_parts
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError
from orchestrator.schema.environment import Environment
from orchestrator.schema.plan import PlannedBenchmark


@dataclass(frozen=True)
class PinnedImages:
    """A provider that has fetched the workloads' own images ahead of the plan, and answers for them from memory."""

    builder: Provider
    fetched: dict[str, Environment | BuildError] = field(default_factory=dict)

    def fetch(self, workloads: Iterable[Workload]) -> dict[str, str]:
        """Find or pull each workload's image, and return the digests of those that could be had, by workload."""
        for workload in {workload.name: workload for workload in workloads}.values():
            try:
                self.fetched[workload.name] = self.builder.provide(workload)
            except BuildError as error:
                self.fetched[workload.name] = error
        ready = (each for each in self.fetched.values() if isinstance(each, Environment))
        return {each.workload: each.image_digest for each in ready if each.image_digest}

    def provide(self, workload: Workload) -> Environment:
        """Return a workload's environment, or raise the error that fetching it gave."""
        found = self.fetched.get(workload.name) or self.builder.provide(workload)
        if isinstance(found, BuildError):
            raise found
        return found


def pinned(entry: CatalogEntry, digest: str | None) -> CatalogEntry:
    """Return a benchmark whose image, if it names one, must have this content."""
    return replace(entry, workload=entry.workload.with_digest(digest))


def with_fingerprints(
    benchmarks: Iterable[PlannedBenchmark], entries: Mapping[str, CatalogEntry]
) -> tuple[PlannedBenchmark, ...]:
    """Return the planned benchmarks with the digests, and so the fingerprints, of the pinned entries."""

    def updated(planned: PlannedBenchmark, entry: CatalogEntry) -> PlannedBenchmark:
        changes = {
            "image_digest": entry.workload.image_digest,
            "fingerprint": fingerprint(entry, planned.size, planned.variant),
            "fingerprint_parts": fingerprint_parts(entry, planned.size),
        }
        return planned.model_copy(update=changes) if entry.workload.image else planned

    return tuple(updated(planned, entries[planned.name]) for planned in benchmarks)
