"""Define and validate a workload.yaml, and hash the code in its folder."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from orchestrator.catalog.benchmark import Benchmark, Sized
from orchestrator.catalog.command import require_values
from orchestrator.catalog.harness_imports import frameworks_used
from orchestrator.catalog.secret_args import refuse_secrets
from orchestrator.catalog.workload_files import content_sha256, is_code, list_files
from orchestrator.errors import InputError, suggestion
from orchestrator.files import value_sha256
from orchestrator.schema.environment import is_image_name
from orchestrator.schema.fields import (
    AnyCase,
    Name,
    OneOrMore,
    UserModel,
    Word,
)

Framework = Literal["torch", "jax", "python", "serving"]
Command = Annotated[tuple[Word, ...], Field(min_length=1), AfterValidator(refuse_secrets)]

USUAL_SIZES = ("debug", "small", "standard")
DEFINITION = "workload.yaml"
LOCK = "requirements.txt"
REQUIREMENTS = "requirements.in"


def image_name(reference: str) -> str:
    """Return an image's name without Apptainer's docker://, or raise ValueError."""
    name = reference.strip().removeprefix("docker://")
    if name.endswith(".sif"):
        raise ValueError(
            "a SIF file can't be named here. Name the image that it was made from: orch converts it."
        )
    if not is_image_name(name):
        raise ValueError(
            "it takes a name such as registry.example.org/team/tool:1.2, with no scheme or password."
        )
    return name


class Dataset(Sized):
    """A recipe for generated data. Its command runs once, like a launch, and fills `ORCH_RESULTS`."""

    command: Command


class WorkloadFile(UserModel):
    """The contents of a workload.yaml."""

    description: str = ""
    stack: Annotated[Framework, AnyCase] = "torch"
    image: Annotated[Word, AfterValidator(image_name)] | None = None
    """Someone else's image to run in, in place of a stack."""
    command: Command = ("python", "main.py")
    workdir: str | None = None
    """The folder in which the command starts. The default is the workload's own."""
    system_packages: OneOrMore[Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9+.-]+$")]] = ()
    """Debian packages that its image needs."""
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    benchmarks: Annotated[dict[Name, Benchmark], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _image_replaces_the_stack(cls, data: Any) -> Any:
        given = (
            {str(key).lower() for key, value in data.items() if value} if isinstance(data, dict) else set()
        )
        if "image" not in given:
            return data
        if clashing := sorted(given & {"stack", "system_packages"}):
            raise ValueError(
                f"orch adds nothing to an `image`, so it can't have `{clashing[0]}` too. Remove one."
            )
        if "command" not in given:
            raise ValueError("an `image` needs a `command`, since its own entry point is not run. Add one.")
        return data | {"stack": "python"}  # as on that stack, it gets no torchrun and no --compile

    @model_validator(mode="after")
    def _placeholders_have_values(self) -> Self:
        words = [*self.command, self.workdir or ""]
        for name, benchmark in self.benchmarks.items():
            for size in benchmark.sizes or [""]:
                try:
                    require_values(
                        words, benchmark.args_at(size), benchmark.folders, has_data=bool(benchmark.dataset)
                    )
                    if dataset := self.datasets.get(benchmark.dataset or ""):
                        require_values(dataset.command, dataset.args_at(size))
                except ValueError as error:
                    raise ValueError(f"for {name}{size and f' at the size {size}'}, {error}") from None
        return self

    @model_validator(mode="after")
    def _baselines_exist(self) -> Self:
        for name, benchmark in self.benchmarks.items():
            if benchmark.scales_from not in (None, *self.benchmarks):
                hint = suggestion(str(benchmark.scales_from), self.benchmarks, "Name one in this file.")
                raise ValueError(
                    f"{name} scales from {benchmark.scales_from!r}, which is no benchmark. {hint}"
                )
        return self

    @model_validator(mode="after")
    def _datasets_exist(self) -> Self:
        for name, benchmark in self.benchmarks.items():
            if benchmark.dataset and benchmark.dataset not in self.datasets:
                hint = suggestion(benchmark.dataset, self.datasets, "Define it under `datasets`.")
                raise ValueError(
                    f"{name} reads the data set {benchmark.dataset!r}, which is not defined. {hint}"
                )
        return self


class Workload(WorkloadFile):
    """A workload.yaml, and the folder of code that it stands in."""

    folder: Path
    image_digest: str | None = None
    """The content of its `image`, once that has been looked up."""

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def lock(self) -> Path | None:
        return self.files.get(LOCK)

    def with_digest(self, digest: str | None) -> Workload:
        """Return the workload with its `image`, if it has one, tied to this content."""
        return self.model_copy(update={"image_digest": digest}) if self.image and digest else self

    @cached_property
    def files(self) -> dict[str, Path]:
        """Return the workload's files by their relative names, following links. Raises InputError."""
        return list_files(self.folder)

    @cached_property
    def code_hashes(self) -> dict[str, str]:
        """Return the SHA-256 of each file that a launch can read: all but documents, definition and requirements.

        They are taken once, so the fingerprint and every copy of the code are held to the same content.
        """
        apart = (DEFINITION, LOCK, REQUIREMENTS)
        return {
            name: _sha256(path) for name, path in self.files.items() if name not in apart and is_code(name)
        }

    @cached_property
    def code_sha256(self) -> str:
        return value_sha256(self.code_hashes)

    @cached_property
    def harness_frameworks(self) -> frozenset[str]:
        """Return the frameworks whose parts of the harness it imports, whatever its stack is."""
        programs = (self.files[name] for name in self.code_hashes if name.endswith((".py", ".sh")))
        return frameworks_used([*self.command, *(path.read_text(errors="replace") for path in programs)])

    @cached_property
    def lock_sha256(self) -> str | None:
        return _sha256(self.lock) if self.lock else None


def _sha256(path: Path) -> str:
    try:
        return content_sha256(path)
    except OSError as error:
        raise InputError(
            f"Can't read {path}: {error.strerror}.", "Mend it, or move it out of the workload."
        ) from None
