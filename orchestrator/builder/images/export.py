"""Push built images to a registry, or save them in an archive."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from orchestrator.builder.images.provider import ImageProvider
from orchestrator.builder.images.recipe import in_registry
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.archive import write_archive
from orchestrator.catalog.workload import Workload
from orchestrator.schema.environment import Environment


class Exporter(ImageProvider):
    """An image provider that can also push and save its images, for `orch build --push`, `--save` and kits."""

    def push(self, workload: Workload) -> Environment:
        """Build and push an image, and return its environment under its name in the registry."""
        environment = self.provide(workload)
        return environment.model_copy(update={"reference": self.push_built(workload, environment)})

    def push_built(self, workload: Workload, environment: Environment) -> str:
        """Push an image that the engine has, and return its name in the registry."""
        registry, log, engine = self.options.registry, self.log(workload), self.engine
        assert registry
        with self.engine_failures(log), log.step(f"pushing to {registry}"):
            for reference in self._tags(workload, log):
                remote = in_registry(reference, registry)
                engine.tag(reference, remote)
                try:
                    failure = engine.push(remote, log)
                finally:
                    engine.remove(remote)
                if failure:
                    remedy = f"If the registry is private, run `{engine.name} login` first."
                    raise log.failure(f"{remote} could not be pushed: {failure}.", remedy)
        return in_registry(environment.reference, registry)

    def save(self, workloads: Iterable[Workload], path: Path) -> None:
        """Write the workloads' images to one archive.

        A base that the user named goes too, since the tags depend on it. Its layers are there anyway.
        """
        log = BuildLog(self.cache.base.logs / "save.log", "archive", self.cache.progress)
        references: set[str] = set()
        with self.engine_failures(log), log.step(f"writing {path}"):
            for workload in workloads:
                references.update(self._tags(workload, log))
                base = None if workload.image else self.recipe(workload, log).base_image
                if base and base.given and self.engine.find(base.reference):
                    references.add(base.reference)
            write_archive(path, self.engine.save(sorted(references)), log)

    def _tags(self, workload: Workload, log: BuildLog) -> list[str]:
        if workload.image:
            return self.foreign.tags_to_ship(workload, log)
        chain = self.recipe(workload, log).chain
        return [image.reference for image in chain if self.engine.find(image.reference)]
