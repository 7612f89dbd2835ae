"""List the recipes by which a workload's image may have been built."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from orchestrator.builder.code import require_programs
from orchestrator.builder.images.recipe import BaseImage, Recipe, default_bases
from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.locks import lock_for
from orchestrator.builder.stacks import stack_for
from orchestrator.catalog.workload import Workload
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions, Target


@dataclass(frozen=True)
class Recipes:
    """The image recipes for one target and one set of build options.

    Each fallback changes the hash. Listing them all lets an image be found again without the network.
    """

    target: Target
    options: BuildOptions
    base: Workspace
    identify: Callable[[str, BuildLog | None], str]
    """The function that gives the content hash of an image that the user named."""
    _identities: dict[str, str] = field(default_factory=dict)

    def candidates(self, workload: Workload, log: BuildLog | None) -> list[Recipe]:
        """Return a workload's recipes, the preferred one first. Without a log, nothing is resolved or pulled."""
        require_programs(workload)
        stack = stack_for(workload.stack, self.target, self.options.stack_image)
        tuned = stack.preinstalled and stack.base == self.options.stack_image
        given = stack.base if tuned else None if stack.preinstalled else self.options.base_image
        lock = lock_for(workload, self.base, log)
        if given and given not in self._identities:
            self._identities[given] = self.identify(given, log)
        bases = [BaseImage(given, self._identities[given])] if given else default_bases(stack)
        sources = stack.wheels or (None,)
        built = [Recipe(workload, lock, stack, base, wheels, tuned) for base in bases for wheels in sources]
        if given or not (ready := stack.on_image):
            return built
        return [Recipe(workload, lock, ready, BaseImage(ready.base, ready.base), None, tuned), *built]


def dockerfiles(workloads: Iterable[Workload], recipes: Recipes) -> str:
    """Return the Dockerfiles of the preferred recipes, once each, in the order of building."""
    chains = (recipes.candidates(workload, None)[0].chain for workload in workloads if not workload.image)
    images = {image.reference: image for chain in chains for image in chain}
    return "\n".join(f"# {reference}\n{image.dockerfile()}" for reference, image in images.items())
