"""Copy this machine's Python, cut down to what the supervisor needs, so that it runs in any Linux image.

The copy has its own dynamic loader and C library. It needs nothing of the image, which may have another libc or none.
"""

from __future__ import annotations

import json
import os
import py_compile
import re
import shutil
import subprocess
import sys
from pathlib import Path

from orchestrator.builder.cache import BuildCache
from orchestrator.builder.prefix import harness_sha256, require_unchanged_harness
from orchestrator.errors import BuildError
from orchestrator.files import file_sha256
from orchestrator.paths import PACKAGE

_PROBE = Path(__file__).with_name("probe.py")
_LOADER = re.compile(r"ld(64)?[-.].*")
_PYTHON = "bin/orch-python"
"""It is not called `python`, so that a command of that name still finds the image's own."""


def supervisor_folder(cache: BuildCache) -> Path:
    """Return the folder that holds the supervisor's Python, copying it there if need be."""
    python = [os.path.realpath(sys.executable), sys.version, os.uname().machine]
    folder = cache.environment_path("supervisor", *python, harness_sha256(), file_sha256(_PROBE))
    return cache.ensure_path(folder, _write_copy)


def python_command(folder: str) -> tuple[str, ...]:
    """Return the command that starts the supervisor's Python, when its folder is mounted at `folder`."""
    return (f"{folder}/bin/ld.so", "--library-path", f"{folder}/lib", f"{folder}/{_PYTHON}", "-B", "-Xutf8")


def _write_copy(folder: Path) -> None:
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    command = [sys.executable, "-I", "-S", "-B", str(_PROBE), str(PACKAGE.parent)]
    probe = subprocess.run(command, capture_output=True, text=True, check=False, env=env)
    loaded = json.loads(probe.stdout) if probe.returncode == 0 else {"libraries": []}
    libraries = [Path(name) for name in loaded["libraries"]]
    if not (loader := next((path for path in libraries if _LOADER.fullmatch(path.name)), None)):
        cause = probe.stderr.strip().rpartition("\n")[2] or "it is not dynamically linked"
        raise BuildError(
            f"{sys.executable} can't be copied into another image: {cause}.",
            "Install orch in another Python.",
        )
    files = {"bin/ld.so": loader, _PYTHON: Path(sys.executable)}
    for name, file in loaded["modules"].items():
        path, stem = Path(file), f"modules/{name.replace('.', '/')}"
        # Source is stored as bytecode: in a read-only folder, every launch would compile it again.
        if path.suffix == ".py":
            compiled = f"{stem}/__init__.pyc" if path.stem == "__init__" else f"{stem}.pyc"
            py_compile.compile(file, str(folder / compiled), dfile=f"{name}.py", doraise=True, optimize=0)
        else:
            files[stem + path.suffix] = path
    require_unchanged_harness(PACKAGE)
    files |= {f"lib/{path.name}": path for path in libraries if path not in files.values()}
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
        (folder / name).chmod(0o755)
    # With this file, Python looks nowhere else, and ignores the image's PYTHONHOME and PYTHONPATH.
    (folder / f"{_PYTHON}._pth").write_text("../modules\n")
