"""Pack this checkout with the wheels that another machine's Python lacks, for a shakedown there."""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.builder.cache import BuildCache
from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.locks import canonical
from orchestrator.catalog.workload import Workload
from orchestrator.errors import InputError, OrchError
from orchestrator.kit import wheels
from orchestrator.paths import Workspace
from orchestrator.terminal import Progress
from scripts.shakedown import ROOT, WHEELS
from scripts.shakedown.steps import one_device_benchmarks, requirements_of

MIB = 2**20
KEPT = {"torch", "torchvision", "triton", "jax", "jaxlib", "numpy", "pillow"}
"""The machine keeps its own of these, whatever we pin: its other packages were built for them."""
UNUSED = {"uv", "zstandard", "pandas"}
"""orch needs these only for environments, kits and data frames."""
FOR_TESTS = ("pytest", "pytest-timeout", "hypothesis")

Missing = Callable[[Sequence[Requirement]], list[Path]]
"""Returns the wheels that the machine lacks for some requirements."""


def read_packages(path: Path) -> dict[str, str]:
    """Return the versions in the output of `pip list --format freeze`. A name by itself has an empty one."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.", "Make it there with `pip list --format freeze`.")
    packages = {}
    for number, line in enumerate(path.read_text(errors="replace").splitlines(), start=1):
        if found := re.fullmatch(r"([A-Za-z0-9][\w.-]*)(?:==(\S+)| @ \S+)?", line.strip()):
            packages[canonical(found[1])] = (found[2] or "").partition("+")[0]
        elif line.strip() and not line.lstrip().startswith(("#", "-e ")):
            raise InputError(f"{path}:{number} is not NAME==VERSION.", "Use `pip list --format freeze`.")
    if "torch" not in packages:
        raise InputError(f"{path} lists no torch.", "For a machine without one, use `orch bundle create`.")
    return packages


def missing_wheels(
    has: Mapping[str, str], python: str, platform: str, scratch: Path, wanted: Sequence[Requirement]
) -> list[Path]:
    """Return the wheels to add to a machine's packages. One of unknown version will do, unless it is pinned."""
    progress = Progress()
    cache, log = BuildCache(Workspace.at(None), progress), BuildLog(scratch / "log", "shakedown", progress)
    pinned = {canonical(each.name) for each in wanted if "==" in str(each.specifier)}
    kept = {name for name, version in has.items() if name in KEPT or not (version or name in pinned)}
    lines = [str(each) for each in wanted]
    packages = wheels.resolve(lines, has, python, platform, scratch, cache, log, without=kept)
    return [
        wheels.fetch(each, scratch, cache, log)
        for each in packages
        if has.get(each["name"]) != each["version"]
    ]


def choose(workloads: Sequence[Workload], missing: Missing, room_bytes: float) -> list[Path]:
    """Return the wheels for orch and its tests, and for each workload in turn whose libraries still fit."""
    own = map(Requirement, (*wheels.requirements(), *FOR_TESTS))
    wanted = [each for each in own if each.name not in UNUSED]
    chosen = missing(wanted)
    if (over := size(chosen) - room_bytes) > 0:
        raise InputError(
            f"orch and its own libraries are {over / MIB:.1f} MiB too large.", "Raise --max-mib."
        )
    for workload in workloads:
        if not (more := [each for each in requirements_of(workload) if each not in wanted]):
            continue
        with_it = missing([*wanted, *more])
        if size(with_it) <= room_bytes:
            wanted, chosen = [*wanted, *more], with_it
        else:
            extra_mib = (size(with_it) - size(chosen)) / MIB
            print(f"Left out the libraries of {workload.name}, which would add {extra_mib:.1f} MiB.")
    return chosen


def size(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def checkout_files() -> list[Path]:
    """Return the files that git tracks, as they now are. Others may hold anything, so they stay behind."""
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def pack(options: argparse.Namespace, scratch: Path) -> None:
    has, tree = read_packages(options.packages), checkout_files()
    workloads = {
        entry.workload.name: entry.workload
        for entry in one_device_benchmarks()
        if entry.workload.stack in ("python", *has)
    }
    missing = partial(missing_wheels, has, options.python, options.platform, scratch)
    chosen = choose(list(workloads.values()), missing, options.max_mib * MIB - size(tree))
    shutil.rmtree(WHEELS, ignore_errors=True)
    WHEELS.mkdir(parents=True)
    copies = [Path(shutil.copy(wheel, WHEELS)) for wheel in chosen]
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(options.output, "w:gz") as archive:
        for file in (*tree, *copies):
            archive.add(file, Path("orch", file.relative_to(ROOT)))
    print("Packed", ", ".join(" ".join(wheel.name.split("-")[:2]) for wheel in copies) or "no wheel")
    print(f"The checkout has {size(tree) / MIB:.1f} MiB, and {WHEELS} has {size(copies) / MIB:.1f} MiB.")
    print(f"{options.output} holds both, in {size([options.output]) / MIB:.1f} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.shakedown.pack", description=__doc__)
    add = parser.add_argument
    add("packages", type=Path, help="the output of `pip list --format freeze` on that machine")
    add("--python", default="3.12", metavar="X.Y", help="its Python (default 3.12)")
    add("--platform", default="linux/amd64", choices=wheels.CPUS, help="its CPU (default linux/amd64)")
    add("--max-mib", type=float, default=60, help="the most that checkout and wheels may take (default 60)")
    add("--output", type=Path, default=ROOT / "dist" / "shakedown.tar.gz", metavar="FILE")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            pack(parser.parse_args(), Path(scratch))
    except OrchError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
