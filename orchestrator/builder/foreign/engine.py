"""Find, load or pull a third-party image into Docker or Podman."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from orchestrator.builder.foreign.environment import pinned_tag, require_pinned, shipping_tag
from orchestrator.builder.images import bases
from orchestrator.builder.images.recipe import in_registry
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.archive import ImageArchive
from orchestrator.builder.oci.connection import ENGINES
from orchestrator.builder.oci.engine import ENGINE_ERRORS, Engine
from orchestrator.builder.oci.layers import StoredImage
from orchestrator.catalog.workload import Workload
from orchestrator.errors import NotReadyError
from orchestrator.schema.environment import BuildOptions, Target


def entry_point(image: str) -> tuple[list[str], str]:
    """Return the command and the folder with which `docker run` would start an image, if an engine here has it."""
    for name in ENGINES:
        with contextlib.suppress(NotReadyError, *ENGINE_ERRORS):
            config = Engine(name).api.inspect_image(image).get("Config") or {}
            command = [*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ())]
            return command, config.get("WorkingDir") or ""
    return [], ""


@dataclass(frozen=True)
class ForeignImages:
    """The third-party images that workloads name, in one engine."""

    engine: Engine
    target: Target
    options: BuildOptions

    def image(self, workload: Workload, log: BuildLog) -> StoredImage:
        """Return a workload's image, which the engine then has under its pinned tag.

        `--image-archive` and `--registry` come first, so that a site's older image of that name doesn't win.
        """
        assert workload.image
        digest = workload.image_digest
        image = (
            (self._with_digest(workload, digest) if digest else None)
            or self._from_archive(workload, log)
            or self._from_registry(workload, log)
            or bases.pull_base(self.engine, workload.image, self.target.platform, log)[1]
        )
        return self.pin(workload, require_pinned(workload, image))

    def pin(self, workload: Workload, image: StoredImage) -> StoredImage:
        """Give one of the engine's images the workload's pinned tag, and return it."""
        if not self._with_digest(workload, image.identity):
            self.engine.tag(image.id, pinned_tag(workload, image.identity))
        return image

    def tags_to_ship(self, workload: Workload, log: BuildLog) -> list[str]:
        """Tag a workload's image for an archive or a registry, and return the tags."""
        image = self.image(workload, log)
        self.engine.tag(image.id, shipping_tag(workload, self.target))
        return [shipping_tag(workload, self.target), pinned_tag(workload, image.identity)]

    def _with_digest(self, workload: Workload, digest: str) -> StoredImage | None:
        found = self.engine.find(pinned_tag(workload, digest))
        return found if found and (found.identity, found.platform) == (digest, self.target.platform) else None

    def _from_archive(self, workload: Workload, log: BuildLog) -> StoredImage | None:
        if not self.options.image_archive:
            return None
        path = Path(self.options.image_archive)
        with contextlib.closing(ImageArchive(path)) as archive:
            listed = {
                name: archive.find(name)
                for name in (shipping_tag(workload, self.target), str(workload.image))
            }
        for name, image in listed.items():
            if image and image.platform == self.target.platform:
                return self._with_digest(workload, image.identity) or self._load(path, name, log)
        return None

    def _load(self, archive: Path, name: str, log: BuildLog) -> StoredImage:
        self.engine.load_file(archive, log)
        return self.engine.get(name)

    def _from_registry(self, workload: Workload, log: BuildLog) -> StoredImage | None:
        if not self.options.registry:
            return None
        remote = in_registry(shipping_tag(workload, self.target), self.options.registry)
        with log.step(f"looking in {self.options.registry}"):
            if failure := self.engine.pull(remote, self.target.platform, log):
                log.announce(
                    f"{workload.name} can't be pulled from there, so orch looks for {workload.image}: {failure}."
                )
                return None
        image = self.pin(workload, self.engine.get(remote))
        self.engine.remove(remote)
        return image
