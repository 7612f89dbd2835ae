"""Tag a third-party image, and describe the environment in which a workload runs in it."""

from __future__ import annotations

import sys
from pathlib import Path

from orchestrator.builder.cache import HASH_LENGTH, BuildCache
from orchestrator.builder.code import CODE, require_programs, snapshot
from orchestrator.builder.foreign.supervisor import python_command, supervisor_folder
from orchestrator.builder.images.recipe import WORKLOAD_PREFIX
from orchestrator.builder.oci.layers import StoredImage
from orchestrator.builder.stacks import this_platform
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError
from orchestrator.files import value_sha256
from orchestrator.schema.environment import Environment, Target

_SUPERVISOR = "/orch/supervisor"


def pinned_tag(workload: Workload, digest: str) -> str:
    """Return orch's tag for one content of the image. Launches use it, so moving the user's tag can't change a run."""
    return f"orch/{workload.name.lower()}:image-{digest[:HASH_LENGTH]}"


def shipping_tag(workload: Workload, target: Target) -> str:
    """Return the tag that stands for the image's name in an archive or a registry.

    Loading the name itself would replace the receiver's image of that name, and a name by digest isn't saved at all.
    """
    return (
        f"orch/{workload.name.lower()}:named-{value_sha256([workload.image, target.platform])[:HASH_LENGTH]}"
    )


def require_pinned(workload: Workload, image: StoredImage) -> StoredImage:
    """Return the image, or raise BuildError if the workload's fingerprint is of another."""
    if workload.image_digest not in (None, image.identity):
        raise BuildError(
            f"{workload.image} now has other content than the image that was planned.",
            "Get that image back, or start a new run.",
        )
    return image


def environment_of(
    workload: Workload, image: StoredImage, sif: Path | None, target: Target, cache: BuildCache
) -> Environment:
    """Return the environment of an image that is in an engine, or else in a SIF file."""
    require_programs(workload)
    runs_here = sys.platform == "linux" and target.platform == this_platform()
    supervisors = [supervisor_folder(cache)] if runs_here else []
    code = snapshot(workload, "sif" if sif else "image", cache, [*supervisors, *([sif] if sif else [])])
    workdir = f"{WORKLOAD_PREFIX}/{CODE}"
    preload = [
        value for name, _, value in (each.partition("=") for each in image.env) if name == "LD_PRELOAD"
    ]
    return Environment(
        workload=workload.name,
        arch=target.arch,
        stack="image",
        content_hash=value_sha256([image.identity, workload.code_sha256])[:HASH_LENGTH],
        reference=str(sif or pinned_tag(workload, image.identity)),
        python="",
        supervisor_python=python_command(_SUPERVISOR) if runs_here else (),
        workdir=workdir,
        env={"LD_PRELOAD": preload[-1]} if preload else {},
        mounts={str(code): workdir} | {str(folder): _SUPERVISOR for folder in supervisors},
        image_id=image.id,
        image_digest=image.identity,
        layers=image.layers,
        base_image=workload.image,
    )
