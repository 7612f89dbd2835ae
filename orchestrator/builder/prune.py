"""Remove stale images, old environments and caches, for `orch clean`."""

from __future__ import annotations

import contextlib
import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.builder.cache import HASH_LENGTH, NEEDS, BuildCache
from orchestrator.builder.images.candidates import Recipes
from orchestrator.builder.oci.connection import ENGINES
from orchestrator.builder.oci.engine import BASE_LABEL, HELPER_PREFIX, Engine
from orchestrator.builder.oci.layers import short_name
from orchestrator.builder.stacks import all_targets
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.files import exclusive
from orchestrator.paths import Workspace
from orchestrator.schema.environment import BuildOptions
from orchestrator.terminal import Progress

ABANDONED_SECONDS = 3600
"""A younger untagged image or helper container may belong to a build that is going on under another --base."""
_FOREIGN_TAG = re.compile(rf"orch/[^:]+:(image|named)-[0-9a-f]{{{HASH_LENGTH}}}")
"""orch's tag on an image that it didn't build. Removing it leaves the image, if that has another name."""


def remove(
    base: Workspace, workloads: Sequence[Workload], *, everything: bool = False, dry_run: bool = False
) -> Iterator[str]:
    """Remove what no workload can use any more, or everything that orch built, and yield each name."""
    cache = BuildCache(base, Progress())

    def refuse() -> None:
        raise NotReadyError(f"Another orch is building in {base.root}.", "Clean up when it has ended.")

    for lock in cache.scratch.glob("*.lock"):
        with exclusive(lock, refuse):
            pass
    for path in _all_files(cache) if everything else _stale_files(cache):
        if not dry_run:
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        yield str(path)
    for name in ENGINES:
        with contextlib.suppress(NotReadyError):
            engine = Engine(name)
            yield from _remove_helpers(engine, dry_run)
            tagged = _tagged(engine) if everything else stale_images(engine, base, workloads)
            for reference in (
                *_foreign_tags(engine, keep_newest=not everything),
                *tagged,
                *_abandoned(engine),
            ):
                if dry_run or engine.remove(reference):
                    yield f"{name} image {reference}"


def stale_images(engine: Engine, base: Workspace, workloads: Sequence[Workload]) -> list[str]:
    """Return the tagged images that no workload can use now.

    Where today's hash is known, all others are stale. Elsewhere, all but the newest of a name are.
    """
    current, known = _current(base, workloads)
    tagged = _tagged(engine)
    layers = {reference: engine.get(reference).layers for reference in tagged}
    # Podman can hold two images of one short name: one that it built, and one under localhost/ that it loaded.
    systems = {name for name in current if name.startswith("orch-system:")}
    own_systems = [
        engine.get(image["Id"]).layers
        for image in engine.api.images(filters={"label": BASE_LABEL})
        if systems.intersection(map(short_name, image.get("RepoTags") or ()))
    ]
    kept, seen = [], set()
    for reference, image in tagged.items():
        name = reference[:-HASH_LENGTH]
        judged = name in known and any(_is_built_on(layers[reference], system) for system in own_systems)
        kind = (name, image["Labels"][BASE_LABEL])
        if reference in current or (name.startswith("orch/") and not judged and kind not in seen):
            kept.append(layers[reference])
        seen.add(kind)

    def is_kept(reference: str) -> bool:
        if reference.startswith("orch/"):
            return layers[reference] in kept
        return any(_is_built_on(other, layers[reference]) for other in kept)

    return [reference for reference in tagged if not is_kept(reference)]


def _is_built_on(layers: tuple[str, ...], under: tuple[str, ...]) -> bool:
    return layers[: len(under)] == under


def _current(base: Workspace, workloads: Sequence[Workload]) -> tuple[set[str], set[str]]:
    """Return the tags that these workloads could use on any target, and the same tags without the hash."""
    current, known = set(), set()
    for target in all_targets():
        recipes = Recipes(target, BuildOptions(), base, lambda reference, _log: reference)
        for workload in (workload for workload in workloads if not workload.image):
            with contextlib.suppress(BuildError):  # it has no stack there, or its lock is stale
                for recipe in recipes.candidates(workload, None):
                    current |= {recipe.base_image.reference, *(image.reference for image in recipe.chain)}
                    known.add(recipe.final.name)
    return current, known


def _tagged(engine: Engine) -> dict[str, dict[str, Any]]:
    """Return orch's images by tag, newest first, so that each is removed before the one that it was built on.

    Users' images inherit the label from orch's, so the name must fit too.
    """
    images = sorted(engine.api.images(filters={"label": BASE_LABEL}), key=lambda image: -image["Created"])
    named = ((short_name(tag), image) for image in images for tag in image.get("RepoTags") or ())
    stages = ("base", "system", "stack", "packages", "libraries", "harness")
    ours = ("orch/", *(f"orch-{stage}:" for stage in stages))
    return {
        name: image for name, image in named if name.startswith(ours) and not _FOREIGN_TAG.fullmatch(name)
    }


def _foreign_tags(engine: Engine, *, keep_newest: bool) -> list[str]:
    images = sorted(engine.api.images(), key=lambda image: -image["Created"])
    names = (short_name(tag) for image in images for tag in image.get("RepoTags") or ())
    tags = list(filter(_FOREIGN_TAG.fullmatch, names))
    newest = {tag[:-HASH_LENGTH]: tag for tag in reversed(tags)}.values() if keep_newest else ()
    return [tag for tag in tags if tag not in newest]


def _abandoned(engine: Engine) -> list[str]:
    dangling = engine.api.images(filters={"label": BASE_LABEL, "dangling": True})
    return [image["Id"] for image in dangling if time.time() - image["Created"] > ABANDONED_SECONDS]


def _remove_helpers(engine: Engine, dry_run: bool) -> Iterator[str]:
    for container in engine.api.containers(all=True, filters={"name": HELPER_PREFIX, "label": BASE_LABEL}):
        if time.time() - container["Created"] > ABANDONED_SECONDS:
            if not dry_run:
                engine.api.remove_container(container["Id"], force=True, v=True)
            yield f"{engine.name} container {container['Names'][0].lstrip('/')}"


def _all_files(cache: BuildCache) -> list[Path]:
    caches = [cache.environments, cache.scratch, cache.facts]
    caches += [cache.base.cache / name for name in ("uv", "wheels", "pythons")]
    # A kit's own orch can't remove the files that it runs from.
    kits = [kit for kit in cache.base.kits.glob("*") if not Path(sys.prefix).resolve().is_relative_to(kit)]
    return [path for path in (*caches, *sorted(kits)) if path.exists()]


def _stale_files(cache: BuildCache) -> list[Path]:
    """Return all but the last used environment of each workload, runtime and stack, and what those need."""
    uses = sorted(cache.environments.glob(f"*/{NEEDS}"), key=lambda path: path.stat().st_mtime_ns)
    last = {use.parent.name[:-HASH_LENGTH]: use for use in uses}.values()
    kept = {name for use in last for name in (use.parent.name, *use.read_text().splitlines())}
    unfinished = [path for path in cache.scratch.glob("*") if path.is_dir()]
    return [*unfinished, *sorted(path for path in cache.environments.glob("*") if path.name not in kept)]
