"""Build the images of one recipe that the engine lacks, and check each before tagging it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.builder.cache import BuildCache
from orchestrator.builder.code import CODE, require_unchanged
from orchestrator.builder.images import bases
from orchestrator.builder.images.downloads import compile_libraries, download_debs
from orchestrator.builder.images.recipe import LIBRARIES_PREFIX, STACK_PREFIX, WORKLOAD_PREFIX, Image, Recipe
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.engine import BASE_LABEL, OTHER_CPU_REMEDY, Engine
from orchestrator.builder.packages.installer import Installer, compiled_here
from orchestrator.builder.packages.inventory import (
    PROBE,
    Inventory,
    check_dependencies,
    check_framework,
    check_python,
)
from orchestrator.builder.prefix import PYTHON, PrefixManifest, write_harness, write_prefix
from orchestrator.builder.stacks import this_platform
from orchestrator.errors import BuildError
from orchestrator.files import value_sha256


@dataclass(frozen=True)
class ImageBuilder:
    """The build of one recipe's images in an engine, from the system up to the workload's code."""

    recipe: Recipe
    engine: Engine
    cache: BuildCache
    log: BuildLog

    def build(self) -> None:
        """Build each image of the chain that the engine lacks."""
        recipe = self.recipe
        makers: list[tuple[Image, Callable[[Path], None]]] = [
            (recipe.system, self._system),
            (recipe.framework, self._framework),
            (recipe.packages, self._packages),
            (recipe.libraries, self._libraries),
            (recipe.harness, self._harness),
            (recipe.final, self._final),
        ]
        # A stack that was pulled comes without the tags of the images under it, and doesn't need them.
        present = [index for index, (image, _) in enumerate(makers[:3]) if self.engine.find(image.reference)]
        for image, make in makers[max(present, default=0) :]:
            self.cache.ensure(image.reference, partial(self.engine.find, image.reference), make)

    def _system(self, scratch: Path) -> None:
        recipe, base_image = self.recipe, self.recipe.base_image.reference
        parent, _ = bases.pull_base(self.engine, base_image, recipe.stack.target.platform, self.log)
        with self.log.step("preparing the system"), self._building(recipe.system, scratch, parent) as image:
            inventory = self._inventory(image, [])
            check_python(inventory, base_image)
            if recipe.stack.preinstalled:
                check_framework(inventory, recipe.stack, base_image)

    def _framework(self, scratch: Path) -> None:
        recipe, stack, files = self.recipe, self.recipe.stack, scratch / "files"
        assert recipe.wheels
        system = self._inventory(recipe.system.reference, [])
        with self.log.step(f"fetching the {stack.name} stack"):
            # Whatever the base has installed is no part of the stack.
            bare = system.model_copy(update={"distributions": ()})
            Installer(bare, self.cache.base, self.log).framework(recipe.wheels, files)
        with (
            self.log.step(f"building the {stack.name} stack"),
            self._building(recipe.framework, scratch) as image,
        ):
            inventory = self._inventory(image, [STACK_PREFIX])
            check_framework(inventory, stack, f"the {stack.name} stack")
            check_dependencies(system, inventory, stack, ())

    def _packages(self, scratch: Path) -> None:
        with self.log.step("installing system packages"), self._building(self.recipe.packages, scratch):
            pass

    def _libraries(self, scratch: Path) -> None:
        recipe, files = self.recipe, scratch / "files"
        before = self._inventory(recipe.packages.reference, self._stack_prefixes)
        installer = Installer(before, self.cache.base, self.log)
        with self.log.step("installing libraries"):
            if not self._installed_on_host(installer, files):
                self.log.announce(
                    f"Some of {recipe.workload.name}'s libraries have no wheel, and are compiled."
                )
                compile_libraries(self.engine, recipe, installer, files)
            with self._building(recipe.libraries, scratch) as image:
                after = self._inventory(image, [LIBRARIES_PREFIX, *self._stack_prefixes])
                check_dependencies(before, after, recipe.stack, (pin.name for pin in recipe.lock.pins))

    def _installed_on_host(self, installer: Installer, files: Path) -> bool:
        try:
            installer.libraries(self.recipe.lock, files, self.recipe.workload.folder)
        except BuildError:
            if self.log.mentions("Failed to build", "The built wheel"):
                return False
            raise
        if self.recipe.lock.local:
            require_unchanged(self.recipe.workload, self.recipe.workload.folder)
        return not compiled_here(files)

    def _harness(self, scratch: Path) -> None:
        write_harness(scratch / "files", self._installed())
        with self.log.step("adding the harness"), self._building(self.recipe.harness, scratch):
            pass

    def _final(self, scratch: Path) -> None:
        recipe, files, inventory = self.recipe, scratch / "files", self._installed()
        check_framework(inventory, recipe.stack, recipe.base_image.reference)
        manifest = PrefixManifest(
            workload=recipe.workload.name,
            arch=recipe.stack.target.arch,
            stack=recipe.stack.name,
            content_hash=recipe.final.identity,
            reference=recipe.final.reference,
            python=f"{WORKLOAD_PREFIX}/{PYTHON}",
            workdir=f"{WORKLOAD_PREFIX}/{CODE}",
            base_image=self.engine.get(recipe.libraries.reference).labels.get(BASE_LABEL),
            packages=inventory.packages,
            tuned=recipe.tuned,
            notes=recipe.notes,
            shared_layers=len(self.engine.get(recipe.packages.reference).layers),
        )
        write_prefix(files, recipe.workload, inventory, manifest)
        with self.log.step("adding the code"), self._building(recipe.final, scratch) as image:
            self.cache.cached_text(f"manifest-{image[-64:]}", manifest.model_dump_json)

    def _installed(self) -> Inventory:
        """Return the Python packages of the stack and of the workload's libraries."""
        libraries = [LIBRARIES_PREFIX] if self.recipe.lock else []
        return self._inventory(self.recipe.libraries.reference, [*libraries, *self._stack_prefixes])

    @property
    def _stack_prefixes(self) -> list[str]:
        return [STACK_PREFIX] if self.recipe.wheels else []

    def _building(
        self, image: Image, scratch: Path, parent: str | None = None
    ) -> AbstractContextManager[str]:
        """Build one image from the files in `scratch`/files, downloading its Debian packages there first."""
        (files := scratch / "files").mkdir(exist_ok=True)
        if image.variables.get("packages"):
            download_debs(self.engine, parent or image.parent.reference, image, files, self.log)
        platform = self.recipe.stack.target.platform
        foreign = platform if platform != this_platform() else None
        return self.engine.building(image.reference, image.dockerfile(parent), files, self.log, foreign)

    def _inventory(self, reference: str, prefixes: list[str]) -> Inventory:
        """Return the Python packages in an image. The system's own count only in a vendor's image."""
        image = self.engine.get(reference)
        flags = ["-B"] if self.recipe.stack.preinstalled else ["-B", "-S", "-E"]
        command = ["python3", *flags, "-c", PROBE.read_text(), *prefixes]

        def probe() -> str:
            code, output = self.engine.output_of(image.id, command)
            if code:
                self.log.write(output)
                raise BuildError(
                    f"python3 doesn't run in {self.recipe.base_image.reference}: {output.strip()[-300:]}",
                    OTHER_CPU_REMEDY
                    if "format error" in output
                    else "Choose an image with python3 on its PATH.",
                )
            return output

        key = f"inventory-{value_sha256([image.id, command])}"
        return Inventory.parse(self.cache.cached_text(key, probe))
