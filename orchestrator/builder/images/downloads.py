"""Run the build steps that need the network: downloading Debian packages, and compiling Python libraries.

Each runs in a throwaway container, and only its output is copied into the image. No build has a network, so
no proxy, mirror or certificate can end up in a layer or in an image's history. Build secrets would do the
same, but they need BuildKit, which Docker's command has only with the buildx plug-in.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from orchestrator.builder import network
from orchestrator.builder.code import copy_code
from orchestrator.builder.images.recipe import Image, Recipe
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.context import context_chunks
from orchestrator.builder.oci.engine import ENGINE_ERRORS, Engine, build_remedy
from orchestrator.builder.oci.layers import extract_folder
from orchestrator.builder.packages.installer import Installer, make_portable
from orchestrator.builder.packages.locks import Lock, Pin
from orchestrator.builder.stacks import this_platform
from orchestrator.paths import shipped

_INPUTS = "/tmp/files"
_OUTPUT = "/tmp/output"
_INDEX_SETTINGS = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX", "UV_INSECURE_HOST", "UV_HTTP_")


def download_debs(engine: Engine, parent: str, image: Image, folder: Path, log: BuildLog) -> None:
    """Download into `folder` the Debian packages that `image` adds to the image `parent`."""
    (inputs := folder.with_name("inputs")).mkdir()
    shutil.copy(shipped("images") / "apt-download.sh", inputs)
    command = ["sh", f"{_INPUTS}/apt-download.sh", *image.variables["packages"]]
    env = {"APT_MIRROR": network.apt_mirror() or "", "APT_REPOSITORY": image.variables["repository"] or ""}
    if not _run_online(engine, parent, command, env, inputs, folder, log):
        raise log.failure("The system packages could not be downloaded.", build_remedy(log))


def compile_libraries(engine: Engine, recipe: Recipe, installer: Installer, prefix: Path) -> None:
    """Install a workload's libraries into `prefix` from inside its stack, where they can be compiled."""
    from uv import find_uv_bin

    log, inputs = installer.log, prefix.with_name("inputs")
    if os.uname().sysname == "Linux" and recipe.stack.target.platform == this_platform():
        (inputs / "bin").mkdir(parents=True)
        shutil.copy(find_uv_bin(), inputs / "bin")
    else:
        installer.libraries(Lock((Pin("uv", None, f"uv=={version('uv')}"),)), inputs)
    copy_code(recipe.workload, inputs / "workload")
    settings = {**network.uv_settings(), **os.environ}
    env = {name: value for name, value in settings.items() if name.startswith(_INDEX_SETTINGS)}
    workload = Path(_INPUTS, "workload")
    options = installer.write_requirements(recipe.lock, inputs / "requirements.txt", workload)
    command = [f"{_INPUTS}/bin/uv", "pip", "install", "--directory", str(workload), "--color", "never"]
    command += ["--python", "python3", "--prefix", _OUTPUT, *options, f"{_INPUTS}/requirements.txt"]
    shutil.rmtree(prefix, ignore_errors=True)
    if not _run_online(engine, recipe.packages.reference, command, env, inputs, prefix, log):
        remedy = "List what they need, such as g++ and python3-dev, under system_packages in workload.yaml."
        raise log.failure("The packages could not be compiled.", remedy)
    make_portable(prefix)


def _run_online(
    engine: Engine,
    image: str,
    command: list[str],
    env: dict[str, str],
    inputs: Path,
    output: Path,
    log: BuildLog,
) -> bool:
    """Run a command with the host's network, proxies and CA bundle, and return whether it succeeded."""

    def follow() -> bool:
        for chunk in engine.api.logs(container, stream=True, follow=True):
            log.write(chunk.decode(errors="replace"))
        return bool(engine.api.wait(container)["StatusCode"] == 0)

    def kill() -> None:
        with contextlib.suppress(*ENGINE_ERRORS):
            engine.api.kill(container)

    if bundle := network.ca_bundle() or network.system_bundle():
        shutil.copyfile(bundle, inputs / "ca.pem")
        env = env | dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), f"{_INPUTS}/ca.pem")
    with engine.container(image, command, env | network.proxies()) as container:
        engine.api.put_archive(container, "/tmp", context_chunks("", inputs))
        engine.api.start(container)
        if not log.wait_for(follow, kill):
            return False
        with tempfile.TemporaryFile(dir=inputs) as copy:
            copy.writelines(engine.api.get_archive(container, _OUTPUT)[0])
            copy.seek(0)
            extract_folder(copy, Path(_OUTPUT).name, output)
    return True
