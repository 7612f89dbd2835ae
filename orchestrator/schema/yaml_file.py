"""Read a user's YAML file into a model, or report all its mistakes, each with its line and its fix."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from orchestrator.errors import InputError, suggestion
from orchestrator.schema.text_file import read_text
from orchestrator.schema.yaml_parser import Mistake, parse

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

M = TypeVar("M", bound=BaseModel)
MAX_MISTAKES_SHOWN = 30


def read_yaml(path: Path, *, foreign: bool = False) -> Any:
    """Return a YAML file's value, with no model to check it against."""
    document = parse(read_text(path), foreign=foreign)
    if document.mistakes:
        raise mistakes_in(path, document.mistakes)
    return document.value


def read_model(path: Path, model: type[M]) -> M:
    """Return a YAML file as a validated model, or raise InputError with all its mistakes."""
    document = parse(read_text(path))
    mistakes = list(document.mistakes)
    if document.readable:
        try:
            value = model.model_validate(document.value)
            if not mistakes:
                return value
        except ValidationError as invalid:
            keys = _keys_of(model)
            found = (Mistake(document.line_of(e["loc"]), _describe(e, keys)) for e in _causes(invalid))
            noted = {mistake.line for mistake in mistakes}
            mistakes += [mistake for mistake in found if mistake.line not in noted]
    raise mistakes_in(path, mistakes)


def line_of(path: Path, *location: str | int) -> int:
    """Return the line of a key, for mistakes that show only later, such as a name that matches nothing."""
    return parse(read_text(path), foreign=True).line_of(location)


def mistakes_in(path: Path, mistakes: Iterable[Mistake]) -> InputError:
    """Return one error that lists a file's mistakes by line."""
    lines = [f"{path}:{mistake.line}: {mistake.text}" for mistake in sorted(set(mistakes))]
    if len(lines) == 1:
        return InputError(lines[0])
    return InputError("\n".join([f"{path} has {len(lines)} mistakes.", *lines[:MAX_MISTAKES_SHOWN]]))


def _causes(invalid: ValidationError) -> list[ErrorDetails]:
    """Return the validation errors, without lists that are too short only because their items were refused."""
    errors = invalid.errors(include_url=False)
    parents = {error["loc"][:-1] for error in errors}
    return [error for error in errors if not (error["type"] == "too_short" and error["loc"] in parents)]


def _keys_of(model: type[BaseModel]) -> set[str]:
    schema = model.model_json_schema()
    return {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())}


def _describe(error: ErrorDetails, keys: set[str]) -> str:
    path = [str(part) for part in error["loc"] if isinstance(part, str) and "[" not in part]
    where = ".".join(path) or "the file"
    given = repr(error["input"])[:60]
    match error["type"]:
        case "extra_forbidden":
            hint = "Check its indentation." if path[-1] in keys else suggestion(path[-1], keys, "Remove it.")
            return f"{where} is not a known key. {hint}"
        case "missing":
            return f"{where} is missing. Add it."
        case "value_error":
            return f"{where}: {error['ctx']['error']}"
        case "string_pattern_mismatch":
            return f"{where}: {given} is not a valid name. Use letters, digits, dots, dashes and underscores."
        case "model_type" | "dict_type":
            return f"{where} should hold `key: value` lines, not {given}."
        case "too_short":
            return f"{where} is empty. Give it at least one item."
    return f"{where} {error['msg'].removeprefix('Input ')}, not {given}."
