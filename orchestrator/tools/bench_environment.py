"""Describe where a user's model file runs: their own Python, or an image. Neither needs orch installed."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path

from orchestrator.backends.cluster import Cluster
from orchestrator.backends.runtimes.registry import HOST_RUNTIME, first_engine
from orchestrator.errors import InputError, NotReadyError
from orchestrator.paths import PACKAGE
from orchestrator.programs import captured
from orchestrator.schema.environment import Environment, RuntimeName, runtimes_with, traits
from orchestrator.terminal import Progress

_HARNESS, _MODEL = "/orch/lib", "/orch/model"


def runtime_for(image: str | None, runtime: str, progress: Progress) -> RuntimeName:
    """Return the runtime for a file: the user's own Python, or an engine that can run their image."""
    if image is None:
        if runtime != "auto" and traits(runtime).locked:
            raise InputError(
                f"A file runs in your own Python, not in {runtime}.", "Name an image with --image."
            )
        return HOST_RUNTIME
    if runtime != "auto" and not traits(runtime).containerized:
        raise InputError(f"The {runtime} runtime has no images.", "Leave out --runtime, or --image.")
    wanted = runtimes_with("sif")[0] if runtime == "auto" and image.endswith(".sif") else runtime
    return first_engine(wanted, None, "No engine here can run the image:", progress)


def own_python(cluster: Cluster, python: str | None, scratch: Path) -> Environment:
    """Describe the user's Python. It keeps their folder and caches, so that the file finds what it usually does."""
    if python is None:  # orch may be installed as a tool, apart from any torch
        python = sys.executable if importlib.util.find_spec("torch") else "python3"
    if not (found := shutil.which(python)):
        raise InputError(f"There is no Python at {python}.", "Name one that has torch, with --python.")
    home = os.environ.get("HOME", str(scratch))
    env = {
        "PYTHONPATH": _search_path(str(_copy_harness(scratch)), os.environ.get("PYTHONPATH")),
        "HOME": home,
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", f"{home}/.cache"),
        "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0"),
    }
    python = str(Path(found).absolute())
    return _environment(cluster, reference=python, python=python, workdir=str(Path.cwd()), env=env)


def named_image(cluster: Cluster, image: str, python: str | None, file: Path, scratch: Path) -> Environment:
    """Describe the user's image, with the file's folder as its read-only working directory."""
    return _environment(
        cluster,
        reference=image,
        python=python or "python3",
        workdir=_MODEL,
        env={"PYTHONPATH": _search_path(_HARNESS, _image_variables(cluster, image).get("PYTHONPATH"))},
        mounts={str(_copy_harness(scratch)): _HARNESS, str(file.parent): _MODEL},
    )


def _environment(cluster: Cluster, **fields: object) -> Environment:
    made = {"workload": "bench", "arch": cluster.target.arch, "stack": "own", "content_hash": ""}
    return Environment.model_validate(made | fields)


def _copy_harness(scratch: Path) -> Path:
    """Copy the harness to a folder of its own, since orch's site-packages would shadow the user's packages."""
    package = scratch / "lib" / PACKAGE.name
    shutil.copytree(PACKAGE / "harness", package / "harness", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(PACKAGE / "__init__.py", package)
    return package.parent


def _image_variables(cluster: Cluster, image: str) -> dict[str, str]:
    if traits(cluster.runtime).image_format != "oci":
        return {}
    inspect = [cluster.runtime, "image", "inspect", "--format", "{{json .Config.Env}}", "--", image]
    answer = captured(inspect)
    if answer.returncode:
        raise NotReadyError(
            answer.stderr.strip(), f"If the image is not here yet, `{cluster.runtime} pull` it."
        )
    listed: list[str] = json.loads(answer.stdout) or []
    return dict(variable.partition("=")[::2] for variable in listed)


def _search_path(*folders: str | None) -> str:
    return os.pathsep.join(filter(None, folders))
