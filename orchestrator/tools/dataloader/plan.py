"""Plan what `orch dataloader` measures, from a factory named as FILE.py:FUNCTION or a YAML list of them."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from importlib import util
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, RootModel

from orchestrator.errors import suggestion
from orchestrator.schema.fields import Amount, Arguments, OneOrMore, Seconds, UserModel, Word
from orchestrator.schema.yaml_file import read_model, read_yaml
from orchestrator.tools.dataloader.config import DEFAULT_WARMUP_BATCHES, BenchmarkConfig
from orchestrator.tools.dataloader.errors import ConfigError
from orchestrator.tools.dataloader.isolation import in_fresh_process
from orchestrator.tools.dataloader.result import BenchmarkResult
from orchestrator.tools.dataloader.runs import Built, Factory, build_and_run, takes

_PLAIN_KEYS = {field.name for field in fields(BenchmarkConfig)} - {"name", "data_path", "num_workers"}


def _is_reference(text: str) -> str:
    file, _, function = text.rpartition(":")
    if not (file.endswith(".py") and function.isidentifier()):
        raise ValueError(f"{text!r} does not name a function. Write FILE.py:FUNCTION.")
    return text


ReferenceText = Annotated[str, AfterValidator(_is_reference)]
Count = Annotated[int, Field(ge=1)]


class ConfigEntry(UserModel):
    """One config of a YAML list. Its keys are those of BenchmarkConfig, and its paths are relative to the file."""

    dataloader_factory: ReferenceText
    dataset_factory: ReferenceText | None = None
    args: Arguments = Field(default_factory=dict)
    """The keyword arguments for the loader's factory."""
    name: Word | None = None
    data_path: Word | None = None
    num_epochs: Count = 1
    num_runs: Count = 1
    max_batches: Count | None = None
    max_time_seconds: Seconds | None = None
    warmup_batches: Annotated[int, Field(ge=0)] = DEFAULT_WARMUP_BATCHES
    warmup_time_seconds: Amount | None = None
    shuffle: bool = True
    num_workers: OneOrMore[Annotated[int, Field(ge=0)]] = ()
    """The numbers of workers to try. The loader is measured with each of them."""
    cold_cache: bool = False
    samples_per_batch: Count | None = None
    stall_timeout_seconds: Seconds | None = None


Configs = Annotated[list[ConfigEntry], Field(min_length=1)]


class ConfigFile(UserModel):
    """A YAML file of configs. It may also be the bare list."""

    configs: Configs
    shared_dataset_factory: ReferenceText | None = None


@dataclass(frozen=True)
class Reference:
    """A function in a Python file, written FILE.py:FUNCTION."""

    file: Path
    function: str

    @classmethod
    def of(cls, text: str, folder: Path) -> Reference:
        try:
            file, _, function = _is_reference(text).rpartition(":")
        except ValueError as error:
            raise ConfigError(str(error)) from None
        path = folder / Path(file).expanduser()
        if not path.is_file():
            raise ConfigError(f"There is no file {path}.", f"Check the path in {text}.")
        return cls(path.resolve(), function)

    def load(self) -> Factory:
        """Import and return the factory. Its module keeps the file's name, which spawned workers look for."""
        name, module = self.file.stem, sys.modules.get(self.file.stem)
        if getattr(module, "__file__", None) != str(self.file):
            sys.path.insert(0, str(self.file.parent))
            spec = util.spec_from_file_location(f"_user_{name}" if module else name, self.file)
            assert spec and spec.loader
            module = sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
        functions = {key: value for key, value in vars(module).items() if callable(value)}
        if self.function not in functions:
            hint = suggestion(self.function, [key for key in functions if not key.startswith("_")])
            raise ConfigError(f"{self.file} has no function {self.function!r}.", hint)
        return functions[self.function]


@dataclass(frozen=True)
class Candidate:
    """One config to measure, with its factories."""

    config: BenchmarkConfig
    loader: Reference
    args: Mapping[str, Any]
    dataset: Reference | None

    def run(self, number: int, shared: Built | None) -> BenchmarkResult:
        return in_fresh_process(self.config.run_name(number), partial(self._run, number, shared, os.getpid()))

    def _run(self, number: int, shared: Built | None, root_pid: int) -> BenchmarkResult:
        factory = partial(self.loader.load(), **self.args)
        if self.config.num_workers is not None and not takes(factory, "num_workers"):
            raise ConfigError(
                f"The number of workers can't be set for {self.loader.function}.",
                "Give it a parameter named num_workers, and leave that out of `args`.",
            )
        dataset = self.dataset.load() if self.dataset else shared
        return build_and_run(self.config, number, factory, dataset, root_pid)


def plan(target: str, overrides: Mapping[str, Any]) -> tuple[list[Candidate], Reference | None]:
    """Return the configs to measure for a factory or a YAML list, and the factory of their shared data set.

    `overrides` are keys of ConfigEntry that hold for every config, with absolute paths.
    """
    config_file, folder = _config_file(target)
    entries = [entry.model_copy(update=overrides) for entry in config_file.configs]
    needed = any(entry.dataset_factory is None for entry in entries)
    shared = config_file.shared_dataset_factory if needed else None
    candidates = [candidate for entry in entries for candidate in _candidates(entry, folder)]
    return candidates, Reference.of(shared, folder) if shared else None


def _config_file(target: str) -> tuple[ConfigFile, Path]:
    path = Path(target)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        if isinstance(read_yaml(path), list):
            return ConfigFile(configs=read_model(path, RootModel[Configs]).root), path.parent
        return read_model(path, ConfigFile), path.parent
    Reference.of(target, Path())
    return ConfigFile(configs=[ConfigEntry(dataloader_factory=target, shuffle=False)]), Path()


def _candidates(entry: ConfigEntry, folder: Path) -> list[Candidate]:
    loader = Reference.of(entry.dataloader_factory, folder)
    dataset = Reference.of(entry.dataset_factory, folder) if entry.dataset_factory else None
    config = BenchmarkConfig(
        name=entry.name or loader.function,
        data_path=entry.data_path and folder / Path(entry.data_path).expanduser(),
        num_workers=next(iter(entry.num_workers), None),
        **entry.model_dump(include=_PLAIN_KEYS),
    )
    sweep = [replace(config, name=f"{config.name}_workers_{n}", num_workers=n) for n in entry.num_workers]
    return [Candidate(each, loader, entry.args, dataset) for each in (sweep if len(sweep) > 1 else [config])]
