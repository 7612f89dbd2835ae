"""Store model weights under `--base`. A model's folder appears complete and checked, or not at all."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from orchestrator.builder.weights.source import (
    ModelFile,
    ModelFolder,
    ModelListing,
    ModelSource,
    UnavailableError,
)
from orchestrator.catalog.benchmark import Pretrained
from orchestrator.errors import BuildError, InputError, NotReadyError
from orchestrator.files import exclusive, file_sha256, value_sha256, write_atomically
from orchestrator.paths import Workspace
from orchestrator.schema.base import Document, Record
from orchestrator.terminal import Progress

MANIFEST = ".manifest.json"
RETRY_SECONDS = (1, 4)
GIB = 1 << 30


class StoredFile(Record):
    size_bytes: int
    sha256: str


class WeightsManifest(Document):
    """The record of a stored model: its revision, and each file's size and checksum."""

    repository: str
    revision: str | None
    files: dict[str, StoredFile]


@dataclass(frozen=True)
class Weights:
    """A stored model's folder and manifest."""

    folder: Path
    manifest: WeightsManifest

    @property
    def sha256(self) -> str:
        """Return one hash of the files' contents, wherever they came from."""
        return value_sha256({name: file.sha256 for name, file in self.manifest.files.items()})


def locate(model: Pretrained, base: Workspace) -> Weights:
    """Return a prepared model, or raise NotReadyError. Only sizes are checked: hashing 140 GB would be slow."""
    if weights := _stored(model, base):
        return weights
    raise NotReadyError(
        f"The weights of {model.repository} are missing from {base.weights}, or incomplete.",
        "Run `orch prepare --pretrained` with the same selection, --size and --base.",
    )


def fetch(
    models: Iterable[Pretrained], base: Workspace, progress: Progress, folder: Path | None = None
) -> None:
    """Get the models that are missing or damaged, from the hub or from `folder`.

    Nothing is transferred until all of them are known to be readable and to fit on the disk.
    """
    wanted = list({_model_folder(model, base): model for model in models}.values())
    source = _source(folder, only_model=len(wanted) == 1)
    try:
        lacking = [model for model in wanted if not _intact(model, base, progress)]
        listings = _listings(lacking, source)
        _require_room(listings, base)
        for model, listing in listings.items():
            _install(model, listing, source, base, progress)
    except OSError as error:
        raise BuildError(f"The weights could not be prepared: {error}.", "Run it again to go on.") from error
    finally:
        progress.clear()


def _source(folder: Path | None, only_model: bool) -> ModelSource:
    if folder is None:
        from orchestrator.builder.weights.hub import Hub

        return Hub()
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder.", "Give --weights-from the folder that holds the models."
        )
    return ModelFolder(folder, only_model)


def _model_folder(model: Pretrained, base: Workspace) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model.repository, re.ASCII):
        raise InputError(f"{model.repository!r} is not a model's name.", "Write `repository` as OWNER/NAME.")
    return base.weights / f"{model.repository.replace('/', '--')}-{value_sha256(sorted(model.files))[:8]}"


def _staging(model: Pretrained, listing: ModelListing, base: Workspace) -> Path:
    """Return the folder of a download in progress. Each revision has its own, so that none are mixed."""
    identity = value_sha256([listing.revision, [(file.location, file.size_bytes) for file in listing.files]])
    return base.weights / f".{_model_folder(model, base).name}.{identity[:8]}.partial"


def _stored(model: Pretrained, base: Workspace) -> Weights | None:
    home = _model_folder(model, base)
    try:
        manifest = WeightsManifest.model_validate_json((home / MANIFEST).read_bytes())
        whole = all((home / name).stat().st_size == file.size_bytes for name, file in manifest.files.items())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None
    except OSError as error:
        raise NotReadyError(
            f"Can't read {error.filename}: {error.strerror}.", "Check its permissions."
        ) from None
    return Weights(home, manifest) if whole else None


def _intact(model: Pretrained, base: Workspace, progress: Progress) -> bool:
    if not (weights := _stored(model, base)):
        return False
    for name, file in weights.manifest.files.items():
        progress.status(f"{model.repository}: checking {name}")
        if file_sha256(weights.folder / name) != file.sha256:
            progress.say(f"{model.repository}: {name} has changed since it was prepared.")
            return False
    progress.say(f"{model.repository}: already prepared.")
    return True


def _listings(models: list[Pretrained], source: ModelSource) -> dict[Pretrained, ModelListing]:
    listings, obstacles = {}, []
    for model in models:
        try:
            listings[model] = source.list_files(model)
        except UnavailableError as error:
            obstacles.append(f"  {model.repository} {error}")
    if obstacles:
        raise NotReadyError("\n".join(["No weights were fetched, because:", *obstacles]), source.remedy)
    return listings


def _require_room(listings: dict[Pretrained, ModelListing], base: Workspace) -> None:
    base.weights.mkdir(parents=True, exist_ok=True)
    needed = sum(
        (file.size_bytes or 0) - _size(_staging(model, listing, base) / file.name)
        for model, listing in listings.items()
        for file in listing.files
    )
    if needed > (free := shutil.disk_usage(base.weights).free):
        raise NotReadyError(
            f"The weights need {needed / GIB:.1f} GiB, and {base.weights} has {free / GIB:.1f} GiB free.",
            "Select fewer benchmarks, or put --base on a larger disk.",
        )


def _install(
    model: Pretrained, listing: ModelListing, source: ModelSource, base: Workspace, progress: Progress
) -> None:
    home, staging = _model_folder(model, base), _staging(model, listing, base)
    lock = home.with_name(f".{home.name}.lock")
    with exclusive(lock, lambda: progress.say(f"{model.repository}: waiting for another orch.")):
        if _intact(model, base, progress):
            return
        for stale in set(base.weights.glob(f".{home.name}.*.partial")) - {staging}:
            shutil.rmtree(stale)
        files = {file.name: _transfer(file, source, staging / file.name, progress) for file in listing.files}
        manifest = WeightsManifest(repository=model.repository, revision=listing.revision, files=files)
        write_atomically(staging / MANIFEST, manifest.model_dump_json(indent=2))
        if home.exists():
            shutil.rmtree(home)
        staging.rename(home)
    progress.say(f"{model.repository}: {sum(f.size_bytes for f in files.values()) / GIB:.2f} GiB in {home}")


def _transfer(file: ModelFile, source: ModelSource, path: Path, progress: Progress) -> StoredFile:
    path.parent.mkdir(parents=True, exist_ok=True)
    for pause_seconds in RETRY_SECONDS:
        try:
            _append_rest(file, source, path, progress)
            break
        except ConnectionError:
            time.sleep(pause_seconds)
    else:
        _append_rest(file, source, path, progress)
    stored = StoredFile(size_bytes=_size(path), sha256=file_sha256(path))
    if file.size_bytes not in (None, stored.size_bytes) or file.sha256 not in (None, stored.sha256):
        path.unlink()
        raise BuildError(f"{file.name} does not match its size or checksum, and was discarded.", "Try again.")
    return stored


def _append_rest(file: ModelFile, source: ModelSource, path: Path, progress: Progress) -> None:
    # Only a checksum shows that an earlier part belongs with the rest.
    with path.open("ab" if file.sha256 and file.size_bytes else "wb") as stream:
        if stream.tell() and stream.tell() >= (file.size_bytes or 0):
            return
        for chunk in source.read(file, stream.tell()):
            stream.write(chunk)
            progress.status(
                f"{file.name}: {stream.tell() / GIB:.2f} of {(file.size_bytes or 0) / GIB:.2f} GiB"
            )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
