"""Find the host folders that benchmarks mount (`--folder`), and check them on every node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.backends.base import Launcher, SiteFolder
from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.catalog.workload_files import is_private
from orchestrator.errors import InputError, UnknownNameError
from orchestrator.schema.plan import Plan
from orchestrator.terminal import Progress


def site_folders(entry: CatalogEntry, given: Mapping[str, str]) -> dict[str, SiteFolder]:
    """Return a benchmark's folders by name, with the paths that `--folder` gives. Raises InputError."""
    folders = {}
    for name, folder in entry.benchmark.folders.items():
        if not (path := given.get(name) or folder.path):
            raise InputError(
                f"{entry.name} needs the folder {name}.", f"Say where with --folder {name}=PATH."
            )
        if name not in given and not folder.scratch and is_private(Path(path)):
            raise InputError(
                f"{entry.name} asks to read {path}, which may hold credentials or the system's own files.",
                f"If you trust it, allow that with --folder {name}={path}.",
            )
        folders[name] = SiteFolder(path, folder.scratch)
    return folders


def planned_folders(plan: Plan, entries: Mapping[str, CatalogEntry]) -> list[SiteFolder]:
    """Return the folders of all the benchmarks that will run. Raises InputError for one that has no path."""
    known = {name for entry in entries.values() for name in entry.benchmark.folders}
    for name in plan.request.folders.keys() - known:
        raise UnknownNameError("folder", name, known, "" if known else "No selected benchmark has `folders`.")
    running = (entries[planned.name] for planned in plan.benchmarks if not planned.skipped)
    each = (folder for entry in running for folder in site_folders(entry, plan.request.folders).values())
    return list(dict.fromkeys(each))


def file_systems(
    cluster: Cluster, folders: Iterable[SiteFolder], progress: Progress
) -> dict[str, dict[str, str]]:
    """Return each folder's type of file system, by node and path. A node that can't use one is given up."""

    def on_node(launcher: Launcher) -> dict[str, str]:
        return {folder.path: launcher.file_system(folder) for folder in folders}

    return cluster.on_each(on_node, progress)
