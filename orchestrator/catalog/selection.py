"""Select a command's benchmarks by `--config`, `--select`, `--exclude` and `--set`."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.catalog.catalog import Catalog, CatalogEntry
from orchestrator.catalog.overrides import apply_override
from orchestrator.catalog.patterns import matching
from orchestrator.catalog.suite import Defaults, Suite, find_suite, load_suite
from orchestrator.catalog.workload import Workload
from orchestrator.errors import InputError
from orchestrator.schema.options import SelectOptions
from orchestrator.schema.plan import PlannedScore

DEFAULT_SUITE = "standard"


@dataclass(frozen=True)
class Selection:
    """The benchmarks that some options picked, and the settings of their suite."""

    entries: tuple[CatalogEntry, ...]
    options: SelectOptions
    suite: str | None = None
    defaults: Defaults = field(default_factory=Defaults)
    notes: tuple[str, ...] = ()
    """What the user should be told about the suite's file."""
    scores: tuple[PlannedScore, ...] = ()
    """The suite's named scores that cover any of these benchmarks."""

    @property
    def workloads(self) -> tuple[Workload, ...]:
        return tuple({entry.workload.name: entry.workload for entry in self.entries}.values())


def load_selection(options: SelectOptions) -> Selection:
    """Read as much of the catalog as the options need, and return the benchmarks that they pick."""
    labels = [word.rpartition(":")[2] for word in options.select]
    if labels and not options.config and all(re.fullmatch(r"[\w.-]+", label) for label in labels):
        with suppress(InputError):  # only the whole catalog can tell a mistake, and what was meant
            return choose(Catalog.load(options.workload_dirs, labels), options)
    return choose(Catalog.load(options.workload_dirs), options)


def choose(catalog: Catalog, options: SelectOptions) -> Selection:
    """Return the benchmarks that the options pick from this catalog, with `--set` applied."""
    config, select = options.config, options.select
    path = find_suite(config or DEFAULT_SUITE) if config or not select else None
    suite = load_suite(path, catalog) if path else Suite(catalog.entries)
    wanted = set() if select else set(suite.entries)
    for word in select:
        names = suite.entries.keys() & matching(word, catalog.entries.values())
        if not names:
            cause = f"Nothing in the suite {config} matches {word!r}."
            raise InputError("\n".join([cause, *suite.notes]), "Leave out --config.")
        wanted |= names
    for word in options.exclude:
        wanted -= set(matching(word, catalog.entries.values()))
    entries = {name: entry for name, entry in suite.entries.items() if name in wanted}
    if not entries:
        remedy = (
            "Exclude less, or select more. " * bool(suite.entries) + "`orch list` shows orch's benchmarks."
        )
        raise InputError("\n".join(["No benchmark is selected.", *suite.notes]), remedy)
    for text in options.overrides:
        entries = apply_override(text, entries)
    scores = tuple(score for score in suite.scores.values() if score.weights.keys() & entries.keys())
    return Selection(
        tuple(entries.values()), options, path.stem if path else None, suite.defaults, suite.notes, scores
    )
