"""Write a workload's install prefix: a virtual environment with the harness and the code, on top of the stack."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from orchestrator.builder.code import CODE, changed_meanwhile, copy_code, copy_files, executables
from orchestrator.builder.packages.inventory import Inventory
from orchestrator.catalog.workload import Workload
from orchestrator.catalog.workload_files import content_sha256
from orchestrator.files import source_files, value_sha256
from orchestrator.paths import PACKAGE
from orchestrator.schema.environment import Environment

LAYOUT = 1
"""Raise it when the installer or `write_prefix` would lay the same inputs out differently."""
PYTHON = "bin/python"
MANIFEST = "environment.json"


class PrefixManifest(Environment):
    """The environment.json inside an image or a virtual environment, which says what it was built from."""

    shared_layers: int = 0
    """How many of an image's layers lie under the prefix."""

    def environment(self, **known_outside: object) -> Environment:
        """Return the manifest as an Environment, with the fields that only its reader knows, such as the image's ID."""
        fields = {name: getattr(self, name) for name in Environment.model_fields}
        return Environment.model_validate({**fields, **known_outside})


def prefix_sha256(workload: Workload) -> str:
    """Return the hash of all that `write_harness` and `write_prefix` copy."""
    return value_sha256(
        [LAYOUT, harness_sha256(), workload.name, workload.code_sha256, executables(workload)]
    )


def write_harness(prefix: Path, inventory: Inventory) -> Path:
    """Copy the harness into a prefix, and return the folder that holds it."""
    site = _site_packages(prefix, inventory)
    copy_files({str(path.relative_to(PACKAGE.parent)): path for path in _harness_files(PACKAGE)}, site)
    require_unchanged_harness(site / PACKAGE.name)
    return site


def require_unchanged_harness(package: Path) -> None:
    """Raise BuildError unless orch's package, or a fresh copy of it, has the harness that was hashed."""
    if _hash_harness(package) != harness_sha256():
        raise changed_meanwhile(PACKAGE / "harness")


def write_prefix(prefix: Path, workload: Workload, inventory: Inventory, manifest: PrefixManifest) -> None:
    """Write a workload's prefix, apart from the harness.

    Nothing in it names its own path, so that it can be copied into an image or mounted on one.
    """
    site = _site_packages(prefix, inventory)
    for folder in (site, prefix / "bin"):
        folder.mkdir(parents=True)
    copy_code(workload, prefix / CODE)
    (site / "orch.pth").write_text("".join(f"import site; site.addsitedir({s!a})\n" for s in inventory.sites))
    home = Path(inventory.executable).parent
    (prefix / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = false\n")
    (prefix / "lib64").symlink_to("lib")
    links = {Path(script).name: script for script in reversed(inventory.scripts)}
    for name, target in {**links, "python": inventory.executable, "python3": "python"}.items():
        (prefix / "bin" / name).symlink_to(target)
    (prefix / MANIFEST).write_text(manifest.model_dump_json(indent=1))


def _site_packages(prefix: Path, inventory: Inventory) -> Path:
    return prefix / "lib" / f"python{inventory.python_version}" / "site-packages"


def _harness_files(package: Path) -> list[Path]:
    return [package / "__init__.py", *source_files(package / "harness")]


def _hash_harness(package: Path) -> str:
    return value_sha256(
        {path.relative_to(package).as_posix(): content_sha256(path) for path in _harness_files(package)}
    )


@cache
def harness_sha256() -> str:
    """Return the hash of the part of orch that runs inside images."""
    return _hash_harness(PACKAGE)
