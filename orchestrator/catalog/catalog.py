"""Load the catalog of benchmarks: orch's own, and those in the user's folders."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from orchestrator.catalog.benchmark import Benchmark
from orchestrator.catalog.workload import DEFINITION, USUAL_SIZES, Dataset, Workload, WorkloadFile
from orchestrator.errors import InputError, UnknownNameError
from orchestrator.paths import shipped
from orchestrator.schema.yaml_file import line_of, read_model

WORKLOAD_NAME = re.compile(r"[a-z0-9]+([._-][a-z0-9]+)*", re.IGNORECASE)
"""What an image's name may hold."""
_RUN_FILE = re.compile(r".*\.(json|csv|md|html)|sha256sums", re.IGNORECASE)


@dataclass(frozen=True)
class CatalogEntry:
    """A benchmark, with its workload and whatever a suite or `--set` changed."""

    name: str
    workload: Workload
    benchmark: Benchmark
    size: str | None = None
    """A size of its own, in place of the run's."""
    overrides: dict[str, Any] = field(default_factory=dict)
    duration_seconds: float | None = None
    """A time of its own to measure for, in place of the suite's."""

    @property
    def dataset(self) -> Dataset | None:
        return self.workload.datasets[self.benchmark.dataset] if self.benchmark.dataset else None

    @property
    def known_args(self) -> dict[str, Any]:
        """Return the arguments of every size together."""
        return reduce(merged, (*self.benchmark.sizes.values(), self.overrides), self.benchmark.args)

    def size_for(self, run_size: str) -> str:
        """Return the size that the benchmark runs at, following its aliases."""
        size = self.size or run_size
        names = {**{name: name for name in self.benchmark.sizes}, **self.benchmark.size_aliases}
        return next((meant for name, meant in names.items() if name.lower() == size.lower()), size)

    def args_at(self, size: str) -> dict[str, Any]:
        """Return the arguments at a size, with the overrides applied."""
        return merged(self.benchmark.args_at(size), self.overrides)


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Return one mapping laid over another. Mappings merge at every depth; anything else is replaced."""
    both = {**under, **over}
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(under.get(key), dict):
            both[key] = merged(under[key], value)
    return both


def require_known_size(size: str, entries: Iterable[CatalogEntry]) -> None:
    """Raise UnknownNameError unless the size is a usual one or one of these benchmarks'."""
    known = {
        name.lower() for entry in entries for name in (*entry.benchmark.sizes, *entry.benchmark.size_aliases)
    }
    if size.lower() not in known.union(USUAL_SIZES):
        raise UnknownNameError("size", size, known.union(USUAL_SIZES))


@dataclass(frozen=True)
class Catalog:
    """The workloads and the benchmarks, each by name."""

    workloads: dict[str, Workload]
    entries: dict[str, CatalogEntry]

    @classmethod
    def load(cls, workload_dirs: Iterable[str | Path] = (), labels: Collection[str] | None = None) -> Catalog:
        """Read orch's workloads and those in the given folders, and report all their mistakes together.

        With `labels`, leave out those of orch's own that mention none of them, and none of the others' names.
        """
        ours = [path.parent for path in sorted(shipped("workloads").glob(f"*/{DEFINITION}"))]
        given = (folder for parent in workload_dirs for folder in _workload_folders(Path(parent).resolve()))
        problems: list[str] = []
        workloads = list(
            _load_each(dict.fromkeys(folder for folder in given if folder not in ours), problems)
        )
        if labels is not None:
            names = [*labels, *(name for each in workloads for name in (each.name, *each.benchmarks))]
            ours = [folder for folder in ours if _mentions(folder, names)]
        workloads[:0] = _load_each(ours, problems)
        if problems := problems or _clashes(workloads):
            raise InputError("\n".join(problems))
        return cls(
            {workload.name: workload for workload in workloads},
            {
                name: CatalogEntry(name, w, benchmark)
                for w in workloads
                for name, benchmark in w.benchmarks.items()
            },
        )


def load_workload(folder: Path) -> Workload:
    """Read one folder's workload.yaml."""
    if not WORKLOAD_NAME.fullmatch(folder.name):
        raise InputError(
            f"{folder}: a workload's folder names its image, and {folder.name!r} can't.",
            "Rename it with letters and digits, joined by single dots, dashes or underscores.",
        )
    definition = read_model(folder / DEFINITION, WorkloadFile)
    return Workload.model_construct(folder=folder, **dict(definition))


def _load_each(folders: Iterable[Path], problems: list[str]) -> Iterator[Workload]:
    for folder in folders:
        try:
            yield load_workload(folder)
        except InputError as error:
            problems.append(str(error))


def _mentions(folder: Path, labels: Iterable[str]) -> bool:
    text = f"{folder.name} {(folder / DEFINITION).read_text(encoding='utf-8')}"
    return not {*re.findall(r"[\w.-]+", text.lower())}.isdisjoint(map(str.lower, labels))


def _workload_folders(parent: Path) -> list[Path]:
    """Return `parent` if it is a workload, and else the workloads in it. One that can't be read is an error."""

    def is_workload(folder: Path) -> bool:
        return folder.is_dir() and any(path.name == DEFINITION for path in folder.iterdir())

    try:
        if is_workload(parent):
            return [parent]
        folders = [path for path in sorted(parent.glob("[!.]*")) if path.name != "lost+found"]
        found = [folder for folder in folders if is_workload(folder)]
    except OSError as error:
        raise InputError(
            f"Can't look for workloads in {error.filename}: {error.strerror}.",
            "Make it readable, or give --workloads each workload's own folder.",
        ) from None
    if not found:
        raise InputError(f"No folder in {parent} has a {DEFINITION}.", "`orch new NAME` writes one.")
    return found


def _clashes(workloads: list[Workload]) -> list[str]:
    """Return a message for each name that is used twice.

    Case is ignored, because run folders travel to file systems that ignore it.
    """
    problems = []
    folders: dict[str, Path] = {}
    owners: dict[str, Workload] = {}
    for workload in workloads:
        if (first := folders.setdefault(workload.name.lower(), workload.folder)) != workload.folder:
            problems.append(f"{workload.folder}: there is a workload of this name in {first}. Rename it.")
            continue
        for name in workload.benchmarks:
            problem = None
            if _RUN_FILE.fullmatch(name):
                problem = f"{name!r} could be taken for one of a run folder's files"
            elif name.lower() in owners:
                problem = f"the workload {owners[name.lower()].name} already has a benchmark {name!r}"
            if problem:
                path = workload.folder / DEFINITION
                problems.append(f"{path}:{line_of(path, 'benchmarks', name)}: {problem}. Rename it.")
            owners.setdefault(name.lower(), workload)
    return problems
