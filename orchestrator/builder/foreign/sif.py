"""Convert a third-party image to a SIF file for Apptainer. From an archive or a registry, this needs no engine."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from orchestrator.builder import network
from orchestrator.builder.cache import HASH_LENGTH, BuildCache
from orchestrator.builder.foreign.engine import ForeignImages
from orchestrator.builder.foreign.environment import environment_of, pinned_tag, require_pinned, shipping_tag
from orchestrator.builder.images import bases
from orchestrator.builder.images.recipe import in_registry
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.archive import ImageArchive, write_engine_layout
from orchestrator.builder.oci.engine import any_engine
from orchestrator.builder.oci.layers import LayerSource, StoredImage, build_sif, write_layout
from orchestrator.builder.oci.registry import Registry
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.files import value_sha256, write_atomically
from orchestrator.schema.environment import BuildOptions, Environment, Target

Found = tuple[StoredImage, Callable[[Path], None] | None]
"""An image, and the function that writes its OCI layout. There is none for an image that is converted already."""


@dataclass(frozen=True)
class ForeignSif:
    """The conversion of one workload's third-party image to a SIF file."""

    workload: Workload
    target: Target
    options: BuildOptions
    cache: BuildCache
    log: BuildLog

    def provide(self) -> Environment:
        """Return the workload's environment, converting its image unless that was done before."""
        digest = self.workload.image_digest
        image, write = (
            (self._converted(digest) if digest else None)
            or self._in_archive()
            or self._in_site_registry()
            or self._in_engine()
            or self._converted(self._name_key)  # like an engine, reuse the image last seen under this name
            or self._in_its_registry()
        )

        def convert(sif: Path) -> None:
            assert write
            with self.log.step(f"converting {self.workload.image} for Apptainer"):
                write(sif.parent / "layout")
                build_sif(sif, self.log)

        sif = self.cache.ensure_path(self._sif(require_pinned(self.workload, image)), convert)
        with contextlib.suppress(OSError):  # a base may be shared read-only
            self.cache.facts.mkdir(parents=True, exist_ok=True)
            for key in (image.identity, *([] if digest else [self._name_key])):
                write_atomically(self._record(key), TypeAdapter(StoredImage).dump_json(image))
        return environment_of(self.workload, image, sif, self.target, self.cache)

    @property
    def _name_key(self) -> str:
        return value_sha256([self.workload.image, self.target.platform])

    def _record(self, key: str) -> Path:
        return self.cache.facts / f"image-{key}.json"

    def _sif(self, image: StoredImage) -> Path:
        return self.cache.environments / f"image-{image.identity[:HASH_LENGTH]}.sif"

    def _converted(self, key: str) -> Found | None:
        if not self._record(key).exists():
            return None
        image = TypeAdapter(StoredImage).validate_json(self._record(key).read_bytes())
        return (image, None) if self._sif(image).exists() else None

    def _in(self, source: LayerSource, reference: str) -> Found | None:
        image = source.find(reference)
        if image is None or image.platform != self.target.platform:
            return None
        return image, partial(write_layout, source, reference, image, log=self.log)

    def _in_archive(self) -> Found | None:
        if not self.options.image_archive:
            return None
        archive = ImageArchive(Path(self.options.image_archive))
        digest = self.workload.image_digest
        pinned = [pinned_tag(self.workload, digest)] if digest else []
        names = [*pinned, shipping_tag(self.workload, self.target), str(self.workload.image)]
        return next(filter(None, (self._in(archive, name) for name in names)), None)

    def _in_site_registry(self) -> Found | None:
        if not self.options.registry:
            return None
        reference = in_registry(shipping_tag(self.workload, self.target), self.options.registry)
        try:
            return self._in(Registry(self.target.platform), reference)
        except BuildError as error:
            self.log.announce(f"{error.cause} orch looks for {self.workload.image} instead.")
            return None

    def _in_engine(self) -> Found | None:
        try:
            engine = any_engine()
        except NotReadyError:
            return None
        if not (local := bases.local_base(engine, str(self.workload.image), self.target.platform)):
            return None
        image = ForeignImages(engine, self.target, self.options).pin(self.workload, local[1])
        tag = pinned_tag(self.workload, image.identity)
        return image, lambda folder: write_engine_layout(engine.save([tag]), tag, image, folder, self.log)

    def _in_its_registry(self) -> Found:
        name = str(self.workload.image)
        remedy = "Check the name, or bring it with `docker save` and --image-archive."
        try:
            found = self._in(Registry(self.target.platform), network.through_hub_mirror(name))
        except BuildError as error:
            raise BuildError(
                f"{name} is not on this machine. {error.cause}", error.remedy or remedy
            ) from None
        if not found:
            raise BuildError(
                f"{name} is not on this machine, and its registry has none for {self.target.platform}.",
                remedy,
            )
        return found
