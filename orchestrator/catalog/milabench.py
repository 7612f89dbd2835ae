"""Read which benchmarks a milabench suite file enables, and their weights. Nothing in it is evaluated."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from orchestrator.errors import InputError, suggestion
from orchestrator.schema.yaml_file import line_of, mistakes_in, read_yaml
from orchestrator.schema.yaml_parser import Mistake

MAX_INCLUDE_DEPTH = 16
MAX_FILES = 200
_EVERY = "*"
_BUILT_IN_PARENT = "_defaults"
_TAKEN = {"enabled", "weight", "inherits"}
_MILABENCH_KEYS = _TAKEN | {"definition", "plan", "argv", "install_group", "voir", "max_duration", "matrix"}
COUNTERPARTS = {
    "vllm-dense-physics-gpus": "serve-70b-bf16-short",
    "vllm-moe-code-gpus": "serve-moe-bf16-long",
    "vllm-sweep-moe": "serve-moe-bf16-long",
}
"""orch's nearest benchmark to each of milabench's on vLLM, all of which serve one model across a node in bf16."""


class MilabenchSuite(NamedTuple):
    """What orch takes from a milabench suite."""

    weights: dict[str, float]
    """The weights of the enabled benchmarks, in the files' order."""
    ignored: tuple[str, ...]
    """The keys that orch does not take."""

    @property
    def note(self) -> str:
        taken = "Read as a milabench suite: its names, `enabled` and `weight` are taken."
        return f"{taken} Ignored: {', '.join(self.ignored)}." if self.ignored else taken


@dataclass(frozen=True)
class _Setting:
    value: Any
    path: Path
    owner: str
    key: str

    def mistake(self, text: str) -> InputError:
        line = line_of(self.path, self.owner, self.key)
        return mistakes_in(self.path, [Mistake(line, f"{self.owner}.{self.key} {text}")])

    def read(self, kind: Any, wanted: str) -> Any:
        try:
            return TypeAdapter(kind).validate_python(self.value)
        except ValidationError:
            raise self.mistake(f"is {self.value!r}. Write {wanted}; orch evaluates no expression.") from None


@dataclass
class _Layers:
    """The settings of the files read so far, merged in order."""

    entries: dict[str, dict[str, _Setting]] = field(default_factory=dict)
    files: int = 0


def is_suite(path: Path) -> bool:
    """Return whether a file is a milabench suite, whose top-level keys are benchmarks and not settings."""
    for _ in range(MAX_INCLUDE_DEPTH):
        try:
            content = read_yaml(path, foreign=True)
        except InputError:  # orch's own reader will report the mistakes
            return False
        if not isinstance(content, dict) or "benchmarks" in content:
            return False
        entries = [value for name, value in content.items() if name != "include" and not _deletes(value)]
        if not all(isinstance(entry, dict) for entry in entries):
            return False
        if any(_MILABENCH_KEYS & set(entry) for entry in entries):
            return True
        if not (included := _included(path, content)) or not included[0].is_file():
            return False
        path = included[0]  # a file that only includes others is of their kind
    return False


def read_suite(path: Path) -> MilabenchSuite:
    """Read a milabench suite, following `include` and `inherits`."""
    layers = _Layers()
    _merge_file(layers, path, ())
    weights = {}
    for name in layers.entries:
        if name.startswith("_") or name == _EVERY:
            continue
        settings = _inherited(name, layers.entries) | layers.entries.get(_EVERY, {})
        enabled, weight = settings.get("enabled"), settings.get("weight")
        if not enabled or enabled.read(bool, "true or false"):
            amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
            weights[name] = weight.read(amount, "a number, 0 or more") if weight else 0.0
    ignored = {key for entry in layers.entries.values() for key in entry} - _TAKEN
    return MilabenchSuite(weights, tuple(sorted(ignored)))


def _merge_file(layers: _Layers, path: Path, includers: tuple[Path, ...]) -> None:
    layers.files += 1
    content = read_yaml(path, foreign=True) or {}
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a milabench suite.", "It should hold a key for each benchmark.")
    chain = (*includers, path.resolve())
    for included in _included(path, content):
        if obstacle := _include_obstacle(included, chain, layers.files):
            raise mistakes_in(path, [Mistake(line_of(path, "include"), obstacle)])
        _merge_file(layers, included, chain)
    for name, entry in content.items():
        if name != "include":
            _merge_entry(layers, path, name, entry)


def _include_obstacle(included: Path, chain: tuple[Path, ...], files: int) -> str | None:
    try:
        included.open("rb").close()
    except FileNotFoundError:
        return f"there is no file {included}. Copy the included files along with this one."
    except OSError as error:
        return f"{included} can't be read: {error.strerror}."
    if included.resolve() in chain:
        return f"{included.name} includes itself. Break the circle."
    if len(chain) > MAX_INCLUDE_DEPTH or files >= MAX_FILES:
        return f"includes go over {MAX_INCLUDE_DEPTH} deep or {MAX_FILES} files. Merge some."
    return None


def _merge_entry(layers: _Layers, path: Path, name: str, entry: Any) -> None:
    if _deletes(entry):
        layers.entries.pop(name, None)
        return
    if not isinstance(entry, dict):
        raise mistakes_in(path, [Mistake(line_of(path, name), f"{name} should hold `key: value` lines.")])
    settings = layers.entries.setdefault(name, {})
    if "matrix" in entry and isinstance(job := entry.get("job"), dict):  # a template of several benchmarks
        entry = job | {key: value for key, value in entry.items() if key != "job"}
    for key, value in entry.items():
        if _deletes(value):
            settings.pop(key, None)
        else:
            settings[key] = _Setting(value, path, name, key)


def _inherited(name: str, entries: dict[str, dict[str, _Setting]]) -> dict[str, _Setting]:
    settings, seen = dict(entries[name]), {name}
    while link := settings.pop("inherits", None):
        parent = str(link.value)
        if parent in seen:
            raise link.mistake(f"leads back to {parent}. Break the circle.")
        if parent not in entries and parent != _BUILT_IN_PARENT:
            raise link.mistake(f"names {parent!r}, which no file defines. {suggestion(parent, entries)}")
        seen.add(parent)
        settings = entries.get(parent, {}) | settings
    return settings


def _included(path: Path, content: dict[str, Any]) -> list[Path]:
    names = content.get("include") or []
    return [path.parent / str(name) for name in (names if isinstance(names, list) else [names])]


def _deletes(value: object) -> bool:
    """Return whether a value is milabench's `!delete`, which without its tag is an empty value."""
    return value is None or value == ""
