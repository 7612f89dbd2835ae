"""Read suites, which are the YAML files that select benchmarks and change their settings."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from orchestrator.catalog import milabench
from orchestrator.catalog.catalog import Catalog, CatalogEntry, merged, require_known_size
from orchestrator.catalog.patterns import matching
from orchestrator.errors import InputError, UnknownNameError
from orchestrator.paths import shipped
from orchestrator.schema.fields import Amount, AnyCase, Arguments, Name, OneOrMore, Seconds, UserModel, Word
from orchestrator.schema.plan import PlannedScore, ScoreScope
from orchestrator.schema.yaml_file import line_of, mistakes_in, read_model
from orchestrator.schema.yaml_parser import Location, Mistake

MAX_INCLUDE_DEPTH = 16
MAX_INCLUDES = 256


class Change(UserModel):
    """What a suite or `--set` changes in a benchmark."""

    enabled: bool = True
    weight: Amount | None = None
    size: Annotated[Name, AnyCase] | None = None
    timeout_seconds: Seconds | None = None
    duration_seconds: Seconds | None = None
    args: Arguments = Field(default_factory=dict)

    def applied_to(self, entry: CatalogEntry) -> CatalogEntry:
        settings = self.model_dump(include={"weight", "timeout_seconds"}, exclude_none=True)
        return replace(
            entry,
            benchmark=entry.benchmark.model_copy(update=settings),
            size=self.size or entry.size,
            duration_seconds=self.duration_seconds or entry.duration_seconds,
            overrides=merged(entry.overrides, self.args),
        )


class Defaults(UserModel):
    """Settings of the whole run. An option on the command line wins over each."""

    size: Annotated[Name, AnyCase] | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    target_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A fraction: 0.01 is 1%."""
    duration_seconds: Seconds | None = None
    max_heat_seconds: Amount | None = None


class ScoreDefinition(UserModel):
    """A named score: the weighted geometric mean of a fixed list of benchmarks."""

    description: str = ""
    per: Annotated[ScoreScope, AnyCase] = "node"
    """`device` scores the mean device, whatever their number. It takes only `per-device` benchmarks."""
    weights: Annotated[dict[Name, Annotated[float, Field(gt=0)]], Field(min_length=1)]
    """By benchmark name. They are the score's own: `weight` elsewhere in a suite does not change them."""


class SuiteFile(Defaults):
    """A suite. Its keys apply in this order: include, select, benchmarks, exclude."""

    description: str = ""
    include: OneOrMore[Word] = ()
    """Other suites: files, relative to this one, or the names of orch's own."""
    select: OneOrMore[Word] = ()
    benchmarks: dict[str, Change] = Field(default_factory=dict)
    """By benchmark name or glob. Naming a benchmark picks it."""
    exclude: OneOrMore[Word] = ()
    scores: dict[Name, ScoreDefinition] = Field(default_factory=dict)
    """Named scores, beside `score`. Each replaces an included suite's score of the same name."""


@dataclass(frozen=True)
class Suite:
    """A suite with its includes followed."""

    entries: dict[str, CatalogEntry] = field(default_factory=dict)
    defaults: Defaults = field(default_factory=Defaults)
    notes: tuple[str, ...] = ()
    scores: dict[str, PlannedScore] = field(default_factory=dict)


def shipped_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("configs").glob("*.yaml"))}


def find_suite(reference: str, beside: Path = Path()) -> Path:
    """Return the path of a suite, given a file's path from `beside` or the name of one of orch's own."""
    if (path := beside / reference).is_file():
        return path.resolve()
    known = shipped_suites()
    if own := known.get(reference.lower().removesuffix(".yaml")):
        return own
    if "/" in reference or path.suffix:
        raise InputError(f"There is no file {path}.", f"Check the path, or name one of {', '.join(known)}.")
    raise UnknownNameError("suite", reference, known)


def load_suite(path: Path, catalog: Catalog) -> Suite:
    """Read a suite in orch's or milabench's format, following its includes."""
    return _Loader(catalog).load(path, ())


class _Loader:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._files_read = 0

    def load(self, path: Path, includers: tuple[Path, ...]) -> Suite:
        self._files_read += 1
        if path.parent != shipped("configs") and milabench.is_suite(path):
            return _from_milabench(milabench.read_suite(path), self._catalog)
        file = read_model(path, SuiteFile)
        mistakes: list[Mistake] = []

        def note(error: InputError, at: Location) -> None:
            mistakes.append(Mistake(line_of(path, *at), str(error)))

        def names(word: str, *at: str | int) -> list[str]:
            try:
                return matching(word, self._catalog.entries.values())
            except InputError as error:
                note(error, at)
                return []

        entries: dict[str, CatalogEntry] = {}
        defaults: dict[str, Any] = {}
        notes: list[str] = []
        scores: dict[str, PlannedScore] = {}
        for index, reference in enumerate(file.include):
            try:
                included = self._follow(reference, (*includers, path))
            except InputError as error:
                note(error, ("include", index))
                continue
            suite = self.load(included, (*includers, path))
            # A later include that merely picks a benchmark doesn't undo an earlier one's changes.
            entries |= {
                n: e for n, e in suite.entries.items() if n not in entries or e != self._catalog.entries[n]
            }
            notes += suite.notes
            scores |= suite.scores
            defaults |= suite.defaults.model_dump(exclude_none=True)
        for index, word in enumerate(file.select):
            for name in names(word, "select", index):
                entries.setdefault(name, self._catalog.entries[name])
        for word, change in file.benchmarks.items():
            chosen = names(word if ":" in word else f"name:{word}", "benchmarks", word)
            for typo, at in _typos(change.size, change.args, [self._catalog.entries[n] for n in chosen]):
                note(typo, ("benchmarks", word, *at))
            for name in chosen:
                entries[name] = change.applied_to(entries.get(name, self._catalog.entries[name]))
                if not change.enabled:
                    del entries[name]
        for index, word in enumerate(file.exclude):
            for name in names(word, "exclude", index):
                entries.pop(name, None)
        for typo, at in _typos(file.size, {}, list(self._catalog.entries.values())):
            note(typo, at)
        for name, definition in file.scores.items():
            scores[name] = PlannedScore(name=name, **definition.model_dump())
            for problem, benchmark in _score_errors(definition, entries):
                note(problem, ("scores", name, "weights", benchmark))
        if mistakes:
            raise mistakes_in(path, mistakes)
        defaults |= file.model_dump(include=set(Defaults.model_fields), exclude_none=True)
        return Suite(entries, Defaults(**defaults), tuple(notes), scores)

    def _follow(self, reference: str, chain: tuple[Path, ...]) -> Path:
        included = find_suite(reference, chain[-1].parent)
        if included in chain:
            circle = " includes ".join(path.name for path in (*chain, included))
            raise InputError(f"the includes go in a circle: {circle}.", "Remove one.")
        if len(chain) >= MAX_INCLUDE_DEPTH or self._files_read >= MAX_INCLUDES:
            limits = f"{MAX_INCLUDE_DEPTH} deep and {MAX_INCLUDES} in all"
            raise InputError(f"includes are limited to {limits}.", "Merge some of the files.")
        return included


def _typos(
    size: str | None, args: Iterable[str], entries: list[CatalogEntry]
) -> Iterator[tuple[InputError, Location]]:
    """Yield an error for each argument that looks like a misspelt known one, and would silently change nothing."""
    known = {key for entry in entries for key in entry.known_args}
    for key in args:
        if key not in known and difflib.get_close_matches(key.lower(), known, cutoff=0.8):
            yield UnknownNameError("argument", key, known), ("args", key)
    if size and entries:
        try:
            require_known_size(size, entries)
        except InputError as error:
            yield error, ("size",)


def _score_errors(
    definition: ScoreDefinition, entries: dict[str, CatalogEntry]
) -> Iterator[tuple[InputError, str]]:
    """Yield an error, with the benchmark's name, for each benchmark that a named score can't cover."""
    for name in definition.weights:
        if name not in entries:
            yield UnknownNameError("benchmark in this suite", name, entries, "Select it too."), name
        elif definition.per == "device" and (layout := entries[name].benchmark.layout) != "per-device":
            cause = f"{name} is {layout}, so it has no rate for one device."
            yield InputError(cause, "Leave it out, or write `per: node`."), name


def _from_milabench(suite: milabench.MilabenchSuite, catalog: Catalog) -> Suite:
    weights: dict[str, float] = {}
    notes, unknown = [suite.note], []
    for name, weight in suite.weights.items():
        ours = name if name in catalog.entries else milabench.COUNTERPARTS.get(name, name)
        if ours not in catalog.entries:
            unknown.append(name)
            continue
        weights[ours] = weights.get(ours, 0.0) + weight
        if ours != name:
            notes.append(f"{ours} runs in place of {name}. Its model and its requests are not the same.")
    if unknown:
        notes.append(f"Left out, as orch has none of these names: {', '.join(unknown)}.")
    entries = {
        name: Change(weight=weight).applied_to(catalog.entries[name]) for name, weight in weights.items()
    }
    return Suite(entries, notes=tuple(notes))
