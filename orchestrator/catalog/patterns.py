"""Match the words of `--select` and `--exclude` against benchmark names, workloads and tags."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.errors import UnknownNameError

_KINDS: dict[str, Callable[[CatalogEntry], Iterable[str]]] = {
    "name": lambda entry: [entry.name],
    "workload": lambda entry: [entry.workload.name],
    "tag": lambda entry: entry.benchmark.tags,
}


def matching(word: str, entries: Iterable[CatalogEntry]) -> list[str]:
    """Return the names of the benchmarks that a word or glob stands for. Raises if there are none."""
    kind, colon, pattern = word.rpartition(":")
    if colon and kind.lower() not in _KINDS:
        raise UnknownNameError("kind of selector", kind, _KINDS)
    kinds = [kind.lower()] if colon else list(_KINDS)
    labels = {entry.name: [label for kind in kinds for label in _KINDS[kind](entry)] for entry in entries}
    found = [
        name
        for name, own in labels.items()
        if any(fnmatchcase(each.lower(), pattern.lower()) for each in own)
    ]
    if not found:
        what = kinds[0].replace("name", "benchmark") if colon else "benchmark, workload or tag"
        known = (label for own in labels.values() for label in own)
        raise UnknownNameError(what, pattern, known, "`orch list` shows them all.")
    return found
