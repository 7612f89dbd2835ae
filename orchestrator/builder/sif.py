"""Convert workloads' images into environments for Apptainer.

SIF files share no layers, so a stack is one SIF file and each workload's prefix is a folder mounted on it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter

from orchestrator.builder import network
from orchestrator.builder.cache import HASH_LENGTH, BuildCache
from orchestrator.builder.code import CODE, require_intact
from orchestrator.builder.foreign.sif import ForeignSif
from orchestrator.builder.images.candidates import Recipes
from orchestrator.builder.images.provider import ImageProvider
from orchestrator.builder.images.recipe import WORKLOAD_PREFIX, Recipe, in_registry
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.archive import ImageArchive, write_engine_layout
from orchestrator.builder.oci.engine import ENGINE_ERRORS, any_engine, explained
from orchestrator.builder.oci.layers import (
    LayerSource,
    StoredImage,
    build_sif,
    extract_folder,
    fetch_layer,
    write_layout,
)
from orchestrator.builder.oci.registry import Registry
from orchestrator.builder.prefix import MANIFEST, PrefixManifest
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.schema.environment import BuildOptions, Environment, Target

IMAGE_RECORD = "image.json"


class SifProvider:
    """Apptainer's provider, which converts workloads' images into SIF files and prefixes."""

    def __init__(self, target: Target, options: BuildOptions, cache: BuildCache) -> None:
        self.recipes = Recipes(target, options, cache.base, self._identify)
        self._target, self._options, self._cache = target, options, cache

    def provide(self, workload: Workload) -> Environment:
        log = self._cache.log(workload, self._target)
        try:
            if workload.image:
                return ForeignSif(workload, self._target, self._options, self._cache, log).provide()
            recipes = self.recipes.candidates(workload, log)
            converted = next(filter(None, map(self._converted, recipes)), None)
            environment = converted or self._convert(self._locate(recipes, log), log)
        except ENGINE_ERRORS as error:
            raise log.failure(f"The image could not be fetched: {explained(error)}.") from error
        self._cache.announce(environment.notes)
        return environment

    @cached_property
    def images(self) -> ImageProvider:
        """Return an engine's image provider, for images that no archive or registry has."""
        try:
            return ImageProvider(any_engine().name, self._target, self._options, self._cache)
        except NotReadyError as error:
            raise BuildError(error.cause, error.remedy) from None

    def _converted(self, recipe: Recipe) -> Environment | None:
        """Return a recipe's environment if its prefix and its SIF file are both in the cache."""
        prefix = self._prefix(recipe)
        if not prefix.exists():
            return None
        image = TypeAdapter(StoredImage).validate_json((prefix / IMAGE_RECORD).read_bytes())
        manifest = recipe.checked_manifest((prefix / MANIFEST).read_text(), image)
        sif = self._sif(manifest, _stack_of(image, manifest))
        if not sif.exists():
            return None
        require_intact(recipe.workload, prefix / CODE)
        self._cache.record_use(prefix, [sif])
        mounts = {str(prefix): WORKLOAD_PREFIX}
        return manifest.environment(reference=str(sif), mounts=mounts, image_id=image.id, layers=image.layers)

    def _convert(self, located: _InLayers | _InEngine, log: BuildLog) -> Environment:
        def unpack(prefix: Path) -> None:
            prefix.mkdir()
            with log.step("unpacking its prefix"):
                located.extract_prefix(prefix, log)
            located.recipe.checked_manifest(_manifest_text(prefix), located.image)
            (prefix / IMAGE_RECORD).unlink(missing_ok=True)
            (prefix / IMAGE_RECORD).write_bytes(TypeAdapter(StoredImage).dump_json(located.image))

        def convert(sif: Path) -> None:
            with log.step(f"converting the {manifest.stack} stack for Apptainer"):
                located.write_layout(stack, sif.parent / "layout", log)
                build_sif(sif, log)

        prefix = self._cache.ensure_path(self._prefix(located.recipe), unpack)
        manifest = located.recipe.checked_manifest(_manifest_text(prefix), located.image)
        stack = _stack_of(located.image, manifest)
        self._cache.ensure_path(self._sif(manifest, stack), convert)
        if environment := self._converted(located.recipe):
            return environment
        raise BuildError(f"{prefix} was unpacked from another build of this image.", "Remove that folder.")

    def _locate(self, recipes: list[Recipe], log: BuildLog) -> _InLayers | _InEngine:
        """Find the image in `--image-archive` or `--registry`, or else have Docker or Podman provide it."""
        reasons = []
        for source, registry in self._sources():
            try:
                if located := _first_in(source, registry, recipes):
                    return located
                name = recipes[0].final.name
                reasons.append(f"{registry or source} has no {name}* for these sources and options.")
            except BuildError as error:
                reasons.append(str(error))
        try:
            images = self.images
        except BuildError as error:
            raise BuildError(" ".join([*reasons, error.cause]), error.remedy) from None
        recipe = images.recipe(recipes[0].workload, log)
        return _InEngine(recipe, images.engine.get(recipe.final.reference), images)

    def _sources(self) -> Iterator[tuple[LayerSource, str | None]]:
        if self._options.image_archive:
            yield self._archive, None
        if self._options.registry:
            yield Registry(self._target.platform), self._options.registry

    @cached_property
    def _archive(self) -> ImageArchive:
        return ImageArchive(Path(self._options.image_archive or ""))

    def _identify(self, reference: str, log: BuildLog | None) -> str:
        for source, registry in self._sources():
            with contextlib.suppress(BuildError):  # the engine is tried last, and reports any failure
                if image := source.find(network.through_hub_mirror(reference) if registry else reference):
                    return image.identity
        return self.images.identify(reference, log)

    def _prefix(self, recipe: Recipe) -> Path:
        name = f"apptainer+{recipe.workload.name}+{recipe.stack.name}-{recipe.final.identity}"
        return self._cache.environments / name

    def _sif(self, manifest: PrefixManifest, stack: StoredImage) -> Path:
        framework = manifest.stack.partition("-")[0]
        return self._cache.environments / f"{framework}-{stack.identity[:HASH_LENGTH]}.sif"


@dataclasses.dataclass(frozen=True)
class _InLayers:
    """A workload's image in an archive or a registry, whose layers can be read one by one."""

    recipe: Recipe
    image: StoredImage
    source: LayerSource
    reference: str

    def extract_prefix(self, destination: Path, log: BuildLog) -> None:
        """Unpack the top layer, and then the further layers that its manifest counts as the prefix's."""
        *lower, top = range(len(self.image.layers))
        self._extract(top, destination, log)
        manifest = self.recipe.checked_manifest(_manifest_text(destination), self.image)
        for index in lower[manifest.shared_layers :]:
            self._extract(index, destination, log)

    def write_layout(self, stack: StoredImage, folder: Path, log: BuildLog) -> None:
        write_layout(self.source, self.reference, stack, folder, log)

    def _extract(self, index: int, destination: Path, log: BuildLog) -> None:
        stream = self.source.open_layer(self.reference, index)
        with fetch_layer(stream, self.image.layers[index], destination.parent, log).open("rb") as layer:
            extract_folder(layer, WORKLOAD_PREFIX, destination)


@dataclasses.dataclass(frozen=True)
class _InEngine:
    """A workload's image in Docker or Podman."""

    recipe: Recipe
    image: StoredImage
    images: ImageProvider

    def extract_prefix(self, destination: Path, log: BuildLog) -> None:
        with tempfile.TemporaryFile(dir=destination.parent) as copy:
            self.images.engine.copy_out(self.image.id, WORKLOAD_PREFIX, copy)
            extract_folder(copy, PurePosixPath(WORKLOAD_PREFIX).name, destination)

    def write_layout(self, stack: StoredImage, folder: Path, log: BuildLog) -> None:
        reference = self.recipe.final.reference
        write_engine_layout(self.images.engine.save([reference]), reference, stack, folder, log)


def _first_in(source: LayerSource, registry: str | None, recipes: list[Recipe]) -> _InLayers | None:
    for recipe in recipes:
        reference = in_registry(recipe.final.reference, registry) if registry else recipe.final.reference
        if image := source.find(reference):
            return _InLayers(recipe, image, source, reference)
    return None


def _manifest_text(prefix: Path) -> str:
    path = prefix / MANIFEST
    return path.read_text(errors="replace") if path.is_file() else ""


def _stack_of(image: StoredImage, manifest: PrefixManifest) -> StoredImage:
    return dataclasses.replace(image, layers=image.layers[: manifest.shared_layers])
