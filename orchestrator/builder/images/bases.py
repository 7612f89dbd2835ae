"""Get the base image from the engine or a registry, or make it with mmdebstrap."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from docker.utils import parse_repository_tag

from orchestrator.builder import network
from orchestrator.builder.images.recipe import debian_suite
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.archive import archive_rootfs
from orchestrator.builder.oci.engine import BASE_LABEL, ENGINE_ERRORS, Engine, explained
from orchestrator.builder.oci.layers import StoredImage
from orchestrator.builder.oci.registry import Registry
from orchestrator.builder.stacks import default_base
from orchestrator.errors import BuildError

NO_BASE_REMEDY = (
    "Install mmdebstrap to make the base locally, name a local Debian image with --base-image, "
    "or a mirror of Docker Hub in ORCH_HUB_MIRROR."
)
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# mmdebstrap copies the host's name and resolver into the image, and the mirror's URL with its password.
_FORGET_HOST = 'cd "$1" && rm -f etc/hostname etc/resolv.conf etc/apt/apt.conf.d/99mmdebstrap'
_FORGET_MIRROR = ': > "$1/etc/apt/sources.list"'


def local_base(engine: Engine, reference: str, platform: str) -> tuple[str, StoredImage] | None:
    """Return a base image that the engine has, and its name there: its digest, if it was pulled."""
    for name in (reference, network.through_hub_mirror(reference)):
        found = engine.find(name)
        if found and found.platform != platform and (by_digest := engine.for_platform(name, platform)):
            if found := engine.find(by_digest):
                return by_digest, found
        elif found and found.platform == platform:
            return _registry_digest(name, found, found.pulled or reference == default_base()) or name, found
    return None


def pull_base(engine: Engine, reference: str, platform: str, log: BuildLog) -> tuple[str, StoredImage]:
    """Return a base image and its name, pulling it if the engine lacks it."""
    if local := local_base(engine, reference, platform):
        return local
    source = network.through_hub_mirror(reference)
    other = engine.find(reference)
    with log.step(f"pulling {source}"):
        failure = engine.pull(source, platform, log)
        found = None if failure else engine.find(source)
        if found and found.platform != platform and (by_digest := engine.for_platform(source, platform)):
            failure = engine.pull(
                by_digest, platform, log
            )  # the layers are cached, so this only adds the name
    if local := local_base(engine, reference, platform):
        return local
    if other := other or engine.find(source):
        raise BuildError(
            f"{reference} is an image for {other.platform}, not for {platform}.", "Check --platform."
        )
    raise BuildError(f"{reference} is not on this machine, and could not be pulled: {failure}.")


def can_bootstrap() -> bool:
    return shutil.which("mmdebstrap") is not None


def bootstrap(engine: Engine, reference: str, platform: str, scratch: Path, log: BuildLog) -> None:
    """Make the default base's release of Debian with mmdebstrap, add Python, and import it."""
    suite, mirror, bundle = debian_suite(), network.apt_mirror(), network.ca_bundle()
    tarball = scratch / "base.tar"
    command = [
        *("mmdebstrap", "--variant=apt", "--include=ca-certificates,python3"),
        f"--architectures={platform.removeprefix('linux/')}",
        *("--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-exclude=/usr/share/locale/*"),
        *([f'--aptopt=Acquire::https::CaInfo "{bundle}"'] if bundle else []),
        f"--customize-hook={_FORGET_HOST}",
        *([f"--customize-hook={_FORGET_MIRROR}"] if mirror else []),
        *(suite, str(tarball), *([mirror] if mirror else [])),
    ]
    with log.step(f"making Debian {suite} with mmdebstrap"):
        if not log.run(command, {**os.environ, **network.proxies()}):
            raise log.failure("mmdebstrap could not make the base image.", "ORCH_APT_MIRROR names a mirror.")
        _import(engine, tarball, reference, platform, log)


def base_obstacle(engine: Engine, platform: str) -> str | None:
    """Return why the default base can be neither pulled nor made, with the remedy, or None."""
    if can_bootstrap() or local_base(engine, default_base(), platform):
        return None
    if engine.api.images(quiet=True, filters={"label": BASE_LABEL}):
        return None
    source = network.through_hub_mirror(default_base())
    try:
        if engine.name == "docker":
            engine.api.inspect_distribution(source)
        elif Registry(platform).find(source) is None:  # Podman has no such call, and no proxy of its own
            raise BuildError("it is not there")
    except (*ENGINE_ERRORS, BuildError) as error:
        return f"There is no base image, and {source} can't be pulled ({explained(error)}). {NO_BASE_REMEDY}"
    return None


def _import(engine: Engine, tarball: Path, reference: str, platform: str, log: BuildLog) -> None:
    """Load a root file system as an image. It goes as an archive, since the SDK's import takes no platform."""
    config = {"Env": [f"PATH={_PATH}"], "Cmd": ["bash"], "Labels": {BASE_LABEL: reference}}
    archive = archive_rootfs(tarball, reference, platform, config)
    if engine.find(reference) is None and (failure := engine.load(archive, log)):
        raise log.failure(f"The engine refused the base image: {failure}.")


def _registry_digest(name: str, image: StoredImage, pulled: bool) -> str | None:
    """Return the digest that a registry gave the image, if any.

    Images that no registry has seen get digests too: from Podman, and their own ID from containerd.
    """
    repository = parse_repository_tag(name)[0].removeprefix("docker.io/").removeprefix("library/")
    for digest in image.digests:
        made_up = digest.startswith("localhost/") or (digest.endswith(image.id) and not pulled)
        if digest.partition("@")[0].endswith(repository) and not made_up:
            return digest
    return None
