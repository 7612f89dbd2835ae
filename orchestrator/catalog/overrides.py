"""Apply `--set BENCHMARK.KEY=VALUE` to the selected benchmarks."""

from __future__ import annotations

from typing import Any

from pydantic import ValidationError

from orchestrator.catalog.catalog import CatalogEntry
from orchestrator.catalog.patterns import matching
from orchestrator.catalog.secret_args import refuse_secrets
from orchestrator.catalog.suite import Change
from orchestrator.errors import InputError, UnknownNameError, suggestion
from orchestrator.schema.yaml_parser import parse
from orchestrator.schema.yaml_scalars import argument

SETTINGS = ("weight", "size", "timeout_seconds")


def apply_override(text: str, entries: dict[str, CatalogEntry]) -> dict[str, CatalogEntry]:
    """Return the benchmarks with one `--set` applied.

    KEY is an argument or one of SETTINGS; `args.KEY` adds an argument. A glob sets KEY wherever it exists.
    """
    target, equals, written = text.partition("=")
    _refuse_secret(target, written)
    if not equals or "." not in target:
        raise InputError(f"--set {text}: this is not BENCHMARK.KEY=VALUE.", "Try resnet50.batch_size=64.")
    # A benchmark's name may have dots of its own.
    word = max(
        (name for name in entries if target.startswith(f"{name}.")), key=len, default=target.split(".")[0]
    )
    key = target[len(word) + 1 :]
    try:
        names = matching(word if ":" in word else f"name:{word}", entries.values())
    except UnknownNameError:
        hint = suggestion(word, entries, "Add it to --select.")
        raise InputError(f"--set {text}: no selected benchmark is called {word!r}.", hint) from None
    changes = {name: change for name in names if (change := _change(entries[name], key, written, text))}
    if not changes:
        known = [*SETTINGS, *(known for name in names for known in entries[name].known_args)]
        hint = f"{suggestion(key, known)} To add an argument, write {word}.args.{key}={written}."
        raise InputError(f"--set {text}: {word} has no setting {key!r}.", hint)
    return entries | {name: change.applied_to(entries[name]) for name, change in changes.items()}


def _refuse_secret(target: str, written: str) -> None:
    """Raise InputError if a `--set` holds a secret. It comes first, because every other error quotes the value."""
    key = target.partition(".")[2].rpartition("args.")[2] or target
    try:
        refuse_secrets({key: [written, argument(parse(written).value)]})
    except ValueError as error:
        raise InputError(f"--set: {error}") from None


def _change(entry: CatalogEntry, key: str, written: str, text: str) -> Change | None:
    path = key.removeprefix("args.").split(".")
    current: Any = entry.known_args
    for part in path:
        current = current.get(part, ...) if isinstance(current, dict) else ...
    if current is ... and not key.startswith("args."):
        try:
            return Change.model_validate({key: written}) if key in SETTINGS else None
        except ValidationError as error:
            raise InputError(f"--set {text}: {error.errors()[0]['msg']}.") from None
    value = _value(written, current, text)
    for part in reversed(path):
        value = {part: value}
    return Change.model_construct(args=value)


def _value(written: str, current: Any, text: str) -> Any:
    if isinstance(current, str):
        return written
    document = parse(written)
    if document.mistakes:
        raise InputError(f"--set {text}: {document.mistakes[0].text}")
    value = argument(document.value)
    for kind, types in (("true or false", (bool,)), ("a number", (int, float))):
        if type(current) in types and type(value) not in types:
            raise InputError(f"--set {text}: the value should be {kind}, like its default, {current}.")
    return float(value) if isinstance(current, float) and isinstance(value, int) else value
