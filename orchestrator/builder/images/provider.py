"""Find, pull or build a workload's image for Docker or Podman."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from orchestrator.builder.cache import BuildCache
from orchestrator.builder.foreign.engine import ForeignImages
from orchestrator.builder.foreign.environment import environment_of
from orchestrator.builder.images import bases
from orchestrator.builder.images.build import ImageBuilder
from orchestrator.builder.images.candidates import Recipes
from orchestrator.builder.images.recipe import WORKLOAD_PREFIX, BaseImage, Recipe, in_registry
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.connection import EngineName
from orchestrator.builder.oci.engine import ENGINE_ERRORS, Engine, explained
from orchestrator.builder.oci.layers import StoredImage
from orchestrator.builder.packages.installer import from_first_source
from orchestrator.builder.prefix import MANIFEST
from orchestrator.builder.stacks import Wheels
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError
from orchestrator.schema.environment import BuildOptions, Environment, Target

_NO_ANSWER = re.compile("dial tcp|timeout|deadline exceeded|certificate", re.IGNORECASE)


class ImageProvider:
    """The provider for Docker or Podman, which finds, loads, pulls or builds each workload's image."""

    def __init__(self, engine: EngineName, target: Target, options: BuildOptions, cache: BuildCache) -> None:
        self.engine = Engine(engine)
        self._recipes = Recipes(target, options, cache.base, self.identify)
        self.foreign = ForeignImages(self.engine, target, options)
        self._target = target
        self.options = options
        self.cache = cache
        self._registry_failure: str | None = None
        self._unloaded = [Path(options.image_archive)] if options.image_archive else []

    def provide(self, workload: Workload) -> Environment:
        log = self.log(workload)
        with self.engine_failures(log):
            if workload.image:
                return environment_of(
                    workload, self.foreign.image(workload, log), None, self._target, self.cache
                )
            recipes = self._recipes.candidates(workload, log)
            recipe, image = self._present(recipes) or (self._obtain(recipes, log), None)
            self.cache.announce(recipe.notes)
            return self._environment(recipe, image or self.engine.get(recipe.final.reference))

    def log(self, workload: Workload) -> BuildLog:
        return self.cache.log(workload, self._target)

    @contextlib.contextmanager
    def engine_failures(self, log: BuildLog) -> Iterator[None]:
        """Turn the Docker SDK's errors into a BuildError that quotes the log."""
        try:
            yield
        except ENGINE_ERRORS as error:
            raise log.failure(f"{self.engine.name.capitalize()} failed: {explained(error)}.") from error

    def recipe(self, workload: Workload, log: BuildLog) -> Recipe:
        """Find, load, pull or build the workload's image, and return its recipe."""
        recipes = self._recipes.candidates(workload, log)
        return found[0] if (found := self._present(recipes)) else self._obtain(recipes, log)

    def _obtain(self, recipes: list[Recipe], log: BuildLog) -> Recipe:
        """Load, pull or build one of the images, none of which the engine has."""
        if self._load_archive(log) and (loaded := self._present(recipes)):
            return loaded[0]
        if pulled := self._from_registry(recipes, log):
            return pulled
        if started := self._partly_built(recipes):
            return self._build(started, log)
        if recipes[0].stack == recipes[-1].stack.on_image:
            if self._try_pull_base(recipes[0].base_image, log):
                return self._build(recipes[0], log)
            recipes = recipes[1:]

        def build(wheels: Wheels | None) -> Recipe:
            wanted = self._base_image(recipes, log), wheels
            return self._build(
                next(each for each in recipes if (each.base_image, each.wheels) == wanted), log
            )

        return from_first_source(recipes[0].stack, self.cache, log, build)

    def _build(self, recipe: Recipe, log: BuildLog) -> Recipe:
        self.cache.announce(recipe.notes)
        ImageBuilder(recipe, self.engine, self.cache, log).build()
        return recipe

    def _present(self, recipes: list[Recipe]) -> tuple[Recipe, StoredImage] | None:
        """Return the first recipe whose final image the engine has, and that image."""
        return next(
            ((each, image) for each in recipes if (image := self.engine.find(each.final.reference))), None
        )

    def _load_archive(self, log: BuildLog) -> bool:
        if not self._unloaded:
            return False
        self.engine.load_file(self._unloaded.pop(), log)
        return True

    def _from_registry(self, recipes: list[Recipe], log: BuildLog) -> Recipe | None:
        if not (registry := self.options.registry):
            return None
        with log.step(f"looking in {registry}"):
            for recipe in recipes:
                if not (failure := self._pull(recipe.final.reference, registry, log)):
                    # The images under it cost no more bytes, and with them an edit needs no package index.
                    for image in recipe.chain[:-1]:
                        self._pull(image.reference, registry, log)
                    return recipe
            log.announce(f"{recipes[0].workload.name} can't be pulled, so it is built here: {failure}.")
            for recipe in recipes:
                if self._partly_built(recipes) or not self._pull(recipe.framework.reference, registry, log):
                    break
        return None

    def _pull(self, reference: str, registry: str, log: BuildLog) -> str | None:
        """Pull an image from the registry unless the engine has it, and return why that failed, or None."""
        if self.engine.find(reference):
            return None
        if self._registry_failure:
            return self._registry_failure
        remote = in_registry(reference, registry)
        if failure := self.engine.pull(remote, self._target.platform, log):
            if _NO_ANSWER.search(failure):  # every further try would take as long
                self._registry_failure = failure
            return failure
        self.engine.tag(remote, reference)
        self.engine.remove(remote)
        return None

    def _partly_built(self, recipes: list[Recipe]) -> Recipe | None:
        """Return the first recipe whose stack image the engine has."""
        return next((recipe for recipe in recipes if self.engine.find(recipe.framework.reference)), None)

    def _try_pull_base(self, base: BaseImage, log: BuildLog) -> bool:
        """Pull an image that has a fallback, and return whether that worked."""
        try:
            with self.cache.fail_once(base.reference):
                bases.pull_base(self.engine, base.reference, self._target.platform, log)
        except BuildError as error:
            log.announce(error.cause)
            return False
        return True

    def _base_image(self, recipes: list[Recipe], log: BuildLog) -> BaseImage:
        """Return a base image that the engine has, or else pull the preferred one, or else bootstrap Debian."""
        platform, preferred, last = self._target.platform, recipes[0].base_image, recipes[-1].base_image
        for recipe in recipes:
            has_base = bases.local_base(self.engine, recipe.base_image.reference, platform)
            if has_base or self.engine.find(recipe.system.reference):
                return recipe.base_image
        with self.cache.fail_once(preferred.reference):
            try:
                bases.pull_base(self.engine, preferred.reference, platform, log)
                return preferred
            except BuildError as error:
                if not last.bootstrapped:
                    raise
                if not bases.can_bootstrap():
                    raise BuildError(error.cause, bases.NO_BASE_REMEDY) from error
                log.announce(error.cause)
            self.cache.ensure(
                last.reference,
                lambda: self.engine.find(last.reference),
                lambda scratch: bases.bootstrap(self.engine, last.reference, platform, scratch, log),
            )
        return last

    def identify(self, reference: str, log: BuildLog | None) -> str:
        """Return the content hash of an image that the user named. Given a log, pull it if need be."""
        local = bases.local_base(self.engine, reference, self._target.platform)
        if local or log is None:
            return local[1].identity if local else reference
        self._load_archive(log)
        with self.cache.fail_once(reference):
            return bases.pull_base(self.engine, reference, self._target.platform, log)[1].identity

    def _environment(self, recipe: Recipe, image: StoredImage) -> Environment:
        def read() -> str:
            return self.engine.read(image.id, f"{WORKLOAD_PREFIX}/{MANIFEST}").decode(errors="replace")

        text = self.cache.cached_text(f"manifest-{image.id[-64:]}", read)
        return recipe.checked_manifest(text, image).environment(image_id=image.id, layers=image.layers)


docker_provider = partial(ImageProvider, "docker")
podman_provider = partial(ImageProvider, "podman")
