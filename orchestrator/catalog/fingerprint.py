"""Compute a benchmark's fingerprint and its data's recipe, which say whether two runs did the same work."""

from __future__ import annotations

from typing import Any

from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.catalog.workload import LOCK
from orchestrator.files import value_sha256
from orchestrator.harness import DATA_REVISION, FRAMEWORK_REVISIONS, REVISION

MAX_FILES_NAMED = 100
"""A plan lists the hashes of a larger workload by its top folders, so that it stays small."""
_UNMETERED = 1
"""The stand-in for the meter's version in the fingerprint of a tool, which times itself."""


def data_recipe(entry: CatalogEntry, size: str) -> dict[str, Any] | None:
    """Return all that determines a benchmark's generated data, or None if it reads none.

    Workloads that use one of the harness's generators alike have one recipe, and so share one copy.
    """
    if entry.dataset is None:
        return None
    is_shared = any(word.startswith("orchestrator.harness.") for word in entry.dataset.command)
    return {
        "command": entry.dataset.command,
        "args": entry.dataset.args_at(size),
        "code": DATA_REVISION if is_shared else entry.workload.code_sha256,
        **({"image": entry.workload.image_digest} if entry.workload.image else {}),
    }


def fingerprint(entry: CatalogEntry, size: str, variant: tuple[str, ...]) -> str:
    """Return the hash of a benchmark's code, lock, arguments and data.

    The stack, the seed and the device count are left out: a comparison shows them.
    """
    return value_sha256(_inputs(entry, size, variant))[:16]


def fingerprint_parts(entry: CatalogEntry, size: str) -> dict[str, str]:
    """Return a short hash of each file and setting in a fingerprint, by the name that a message gives it.

    The arguments and the variant are not among them, since a plan has those in full.
    """
    inputs, files = _inputs(entry, size, ()), entry.workload.code_hashes
    parts: dict[str, object] = dict(files) if len(files) <= MAX_FILES_NAMED else _by_folder(files)
    if lock := inputs.pop("lock"):
        parts[LOCK] = lock
    if recipe := inputs.pop("data"):  # where the workload's own code makes the data, the files say so
        parts["the data recipe"] = [recipe["command"], recipe["args"]]
    parts["orch's timed code"] = inputs.pop("harness")
    parts |= {f"`{key}`": value for key, value in inputs.items() if key not in ("code", "args", "variant")}
    return {name: value_sha256(value)[:12] for name, value in parts.items()}


def _by_folder(files: dict[str, str]) -> dict[str, object]:
    groups: dict[str, dict[str, str]] = {}
    for name, sha256 in files.items():
        top, slash, _ = name.partition("/")
        groups.setdefault(top + slash, {})[name] = sha256
    return dict(groups) if len(groups) <= MAX_FILES_NAMED else {"the workload's folder": files}


def _timed_code(entry: CatalogEntry) -> object:
    """Return the versions of those parts of the harness that a benchmark's figures depend on."""
    meter = _UNMETERED if entry.benchmark.tool else REVISION
    frameworks = {name: FRAMEWORK_REVISIONS[name] for name in entry.workload.harness_frameworks}
    return {"meter": meter, **frameworks} if frameworks else meter


def _inputs(entry: CatalogEntry, size: str, variant: tuple[str, ...]) -> dict[str, Any]:
    benchmark = entry.benchmark
    scoring = benchmark.model_dump(
        include={"metrics", "primary", "cases", "reader", "checks"}, exclude_defaults=True
    )
    if not benchmark.tool:  # a further figure from the same samples changes neither the work nor the score
        scoring["metrics"] = scoring.get("metrics", {}).get(benchmark.primary)
    optional = {
        "image": entry.workload.image_digest or entry.workload.image,
        "workdir": entry.workload.workdir,
        # The folders' paths are left out, since each site has its own.
        "folders": {name: folder.scratch for name, folder in benchmark.folders.items()},
    }
    return {
        "code": entry.workload.code_sha256,
        "command": entry.workload.command,
        "lock": entry.workload.lock_sha256,
        "args": entry.args_at(size),
        "layout": entry.benchmark.layout,
        "unit": entry.benchmark.unit,
        "data": data_recipe(entry, size),
        "variant": variant,
        "harness": _timed_code(entry),
        # Each only where it is set, so that a benchmark without them keeps its fingerprint.
        **{key: value for key, value in (scoring | optional).items() if value},
    }
