"""Define the interface of a place that holds models, and read them from a local folder for `--weights-from`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from orchestrator.catalog.benchmark import Pretrained
from orchestrator.files import chunks_of, source_files


class UnavailableError(Exception):
    """One model can't be fetched. The store gathers these, so that the user hears of all at once."""


@dataclass(frozen=True)
class ModelFile:
    """One file of a model, and where to read it."""

    name: str
    location: str
    size_bytes: int | None
    sha256: str | None = None


@dataclass(frozen=True)
class ModelListing:
    """The wanted files of one revision of a model."""

    revision: str | None
    files: tuple[ModelFile, ...]


class ModelSource(Protocol):
    """A place from which models can be listed and read."""

    @property
    def remedy(self) -> str:
        """Return what to do about the models that are unavailable."""

    def list_files(self, model: Pretrained) -> ModelListing:
        """Return the model's files, each known to be readable. Nothing is transferred."""

    def read(self, file: ModelFile, start: int) -> Iterator[bytes]:
        """Yield a file's bytes from an offset on."""


def wanted_names(model: Pretrained, names: Iterable[str]) -> list[str]:
    """Return the file names that the model's globs match. `*` matches no `/`, no hidden name and no `..`."""

    def matches(name: str, glob: str) -> bool:
        parts, patterns = name.split("/"), glob.split("/")
        visible = all(part and not part.startswith(".") for part in parts)
        return visible and len(parts) == len(patterns) and all(map(fnmatchcase, parts, patterns))

    known = sorted(names)
    if unmatched := [glob for glob in model.files if not any(matches(name, glob) for name in known)]:
        raise UnavailableError(f"has no file that matches {' or '.join(unmatched)}")
    return [name for name in known if any(matches(name, glob) for glob in model.files)]


@dataclass(frozen=True)
class ModelFolder:
    """A Hugging Face cache, a folder of models, or one model's own folder."""

    root: Path
    only_model: bool
    """Whether just one model is wanted, which `root` itself may then be."""

    @property
    def remedy(self) -> str:
        return (
            f"{self.root} should be a Hugging Face cache, or hold each model as OWNER/NAME or NAME. "
            "When only one model is selected, it may be that model's own folder."
        )

    def list_files(self, model: Pretrained) -> ModelListing:
        folder, revision = self._find(model.repository)
        paths = {path.relative_to(folder).as_posix(): path for path in source_files(folder)}
        files = (ModelFile(n, str(paths[n]), paths[n].stat().st_size) for n in wanted_names(model, paths))
        return ModelListing(revision, tuple(files))

    def read(self, file: ModelFile, start: int) -> Iterator[bytes]:
        with Path(file.location).open("rb") as stream:
            stream.seek(start)
            yield from chunks_of(stream)

    def _find(self, repository: str) -> tuple[Path, str | None]:
        for cache in (self.root, self.root / "hub"):
            cached = cache / f"models--{repository.replace('/', '--')}"
            if (main := cached / "refs" / "main").is_file():
                revision = main.read_text().strip()
                return cached / "snapshots" / revision, revision
        for folder in (self.root / repository, self.root / repository.rpartition("/")[2]):
            if folder.is_dir():
                return folder, None
        if self.only_model:
            return self.root, None
        raise UnavailableError("is not in the folder")
