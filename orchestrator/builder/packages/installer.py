"""Install wheels into a prefix on the host, for a Python that may be another version on another CPU."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from orchestrator.builder import network
from orchestrator.builder.cache import BuildCache
from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.conda import install_programs
from orchestrator.builder.packages.inventory import Inventory
from orchestrator.builder.packages.locks import Lock
from orchestrator.builder.packages.uv import NETWORK_REMEDY, uv_pip
from orchestrator.builder.stacks import Stack, Wheels
from orchestrator.errors import BuildError
from orchestrator.paths import Workspace

T = TypeVar("T")

SITE = "lib/python/site-packages"
"""The folder of a prefix's packages. It is as deep as Python's own, as some wheels find libraries by relative path."""
_MANYLINUX_MINORS = (17, 28, *range(31, 41))
_LOCAL_LINKS = re.compile(r"^(?:-f|--find-links)[ =]+([^:$]+)$")
_HOST_TAG = re.compile(r"^Tag: .*-linux_", re.MULTILINE)
_HOST_SHEBANG = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|.*python[\d.]*)\n")
_INDEX_REMEDY = (
    "PyTorch's index links to files on download-r2.pytorch.org. Allow that host too, name a mirror in "
    "ORCH_TORCH_INDEX, or build on the vendor's image with --stack-image."
)


class TorchIndexError(BuildError):
    """PyTorch's index, or a file that it links to, can't be fetched."""


def from_first_source(
    stack: Stack, cache: BuildCache, log: BuildLog, build: Callable[[Wheels | None], T]
) -> T:
    """Build with the stack's preferred wheels, or with the next if PyTorch's index fails."""

    def attempt(wheels: Wheels | None) -> T:
        if wheels and wheels.index:
            with cache.fail_once(stack.name):
                _require_reachable(wheels.index, stack)
        return build(wheels)

    *preferred, last = stack.wheels or (None,)
    for wheels in preferred:
        try:
            return attempt(wheels)
        except TorchIndexError as error:
            log.write(error.cause)
    return attempt(last)


def _require_reachable(folder: str, stack: Stack) -> None:
    index = network.torch_index(folder)
    if reason := network.unreachable(f"{index}/torch/"):
        raise TorchIndexError(
            f"PyTorch's index at {network.redacted(index)} is out of reach ({reason}), and no other has the "
            f"{stack.name} build.",
            "Name a mirror of it in ORCH_TORCH_INDEX, or build on the vendor's image with --stack-image.",
        )


@dataclass(frozen=True)
class Installer:
    """An installer of wheels, through uv, for one target Python."""

    onto: Inventory
    """The Python that will run the packages, and what it has already."""
    base: Workspace
    log: BuildLog
    native: bool = False
    """Whether the target Python is the one that runs orch."""

    def framework(self, wheels: Wheels, prefix: Path) -> None:
        """Install a stack's framework into `prefix`."""
        if wheels.lock_file:
            self.libraries(Lock.read(wheels.lock_file), prefix)
            if wheels.conda:
                install_programs(wheels.conda, prefix, self.base, self.log)
            return
        # Passed as --find-links: as an index it would be asked for every package, bypassing the site's PyPI mirror.
        index = network.torch_index(wheels.index or "")
        names = [*(requirement.partition("==")[0] for requirement in wheels.requirements), *wheels.also]
        try:
            self._install(
                [*wheels.requirements], prefix, prefix.parent, [f"{index}/{name}/" for name in names]
            )
        except BuildError as error:
            if re.search(r"Failed to (download|read|fetch):?\s+.*(torch|triton|--find-links)", error.cause):
                raise TorchIndexError(error.cause, f"{_INDEX_REMEDY} The log is {self.log.path}") from None
            raise

    def libraries(self, lock: Lock, prefix: Path, folder: Path | None = None) -> None:
        """Install a lock's packages into `prefix`. Paths in the lock start from `folder`."""
        requirements, folder = prefix.with_name("requirements.txt"), folder or prefix.parent
        options = self.write_requirements(lock, requirements, folder)
        self._install([*options, str(requirements)], prefix, folder)

    def write_requirements(self, lock: Lock, path: Path, folder: Path) -> list[str]:
        """Write the pins that the stack lacks to a requirements file, and return uv's options for it."""
        have = self.onto.packages
        pins = [pin for pin in lock.pins if pin.version is None or have.get(pin.name) != pin.version]
        sources = [
            _LOCAL_LINKS.sub(lambda m: f"-f {(folder / m[1]).as_uri()}", line) for line in lock.sources
        ]
        path.write_text("\n".join([*sources, *lock.local, *(pin.line for pin in pins)]))
        hashes = ["--require-hashes"] if all(pin.hashed for pin in pins) and not lock.local else []
        return ["--no-deps", *hashes, "--requirements"]

    def _install(self, arguments: list[str], prefix: Path, cwd: Path, links: Sequence[str] = ()) -> None:
        python = ["--compile-bytecode"] if self.native else self._foreign_python()
        command = ["install", *arguments, *python, "--prefix", str(prefix)]
        if not uv_pip(command, self.base, self.log, cwd, links):
            raise self.log.failure("The packages could not be installed.", NETWORK_REMEDY)
        make_portable(prefix)

    def _foreign_python(self) -> list[str]:
        if not self.onto.glibc:
            raise BuildError(
                "The base image has no glibc, which wheels need.", "Use a Debian or Ubuntu image."
            )
        has = int(self.onto.glibc.split(".")[1])
        minor = max((minor for minor in _MANYLINUX_MINORS if minor <= has), default=_MANYLINUX_MINORS[0])
        platform = f"{self.onto.markers['platform_machine']}-manylinux_2_{minor}"
        return ["--python-version", self.onto.markers["python_full_version"], "--python-platform", platform]


def compiled_here(prefix: Path) -> bool:
    """Return whether a package was built against the host's libraries, and so is no manylinux wheel."""
    return any(_HOST_TAG.search(path.read_text()) for path in prefix.glob(f"{SITE}/*.dist-info/WHEEL"))


def make_portable(prefix: Path) -> None:
    """Remove every trace of the host's Python: its version from the layout, and its path from scripts."""
    for folder in list(prefix.glob("lib*/python3*/site-packages")):
        if (prefix / SITE).exists():  # some distributions keep compiled packages apart, in lib64
            shutil.copytree(folder, prefix / SITE, copy_function=os.rename, dirs_exist_ok=True)
            shutil.rmtree(folder)
        else:
            os.renames(folder, prefix / SITE)
    (prefix / SITE).mkdir(parents=True, exist_ok=True)
    (prefix / ".lock").unlink(missing_ok=True)
    for script in prefix.glob("bin/*"):
        if script.is_file() and _HOST_SHEBANG.match(content := script.read_bytes()):
            script.unlink()  # it may be a hard link into uv's cache
            script.write_bytes(_HOST_SHEBANG.sub(b"#!/usr/bin/env python3\n", content))
            script.chmod(0o755)
