"""Read and write image archives in the format of `docker save` and `podman save`."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import tarfile
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.layers import StoredImage, short_name, write_layout
from orchestrator.errors import BuildError
from orchestrator.files import atomic_file, file_sha256


class ImageArchive:
    """An image archive, read in place so that extracting a prefix costs only its own layers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._images: dict[str, tuple[StoredImage, list[str]]] = {}
        try:
            self._tar = tarfile.open(path)  # noqa: SIM115 (open for as long as the archive is)
            for entry in json.load(self._open("manifest.json")):
                image = StoredImage.from_config(self._open(entry["Config"]).read())
                self._images |= {short_name(tag): (image, entry["Layers"]) for tag in entry["RepoTags"] or ()}
        except (tarfile.TarError, EOFError, KeyError, TypeError, ValueError) as error:
            cause = f"{path} is not an image archive, or is cut short."
            raise BuildError(cause, "`orch build --save` writes one.") from error

    def __str__(self) -> str:
        return str(self.path)

    def find(self, reference: str) -> StoredImage | None:
        return self._images.get(short_name(reference), (None,))[0]

    def open_layer(self, reference: str, index: int) -> IO[bytes]:
        return self._open(self._images[short_name(reference)][1][index])

    def close(self) -> None:
        self._tar.close()

    def _open(self, name: str) -> IO[bytes]:
        file = self._tar.extractfile(name)
        if file is None:
            raise KeyError(name)
        return file


def write_archive(path: Path, chunks: Iterable[bytes], log: BuildLog) -> None:
    """Write an archive from a stream. An earlier one at `path` stays until the new one is complete."""
    with atomic_file(path, sole_writer=True) as file:
        for chunk in chunks:
            file.write(chunk)
            log.show(f"{file.tell() / 1e9:.1f} GB")


def write_engine_layout(
    saved: Iterable[bytes], reference: str, image: StoredImage, folder: Path, log: BuildLog
) -> None:
    """Write an OCI layout of `image` from the stream in which an engine saves `reference`."""
    write_archive(path := folder.with_suffix(".tar"), saved, log)
    with contextlib.closing(ImageArchive(path)) as archive:
        write_layout(archive, reference, image, folder, log)
    path.unlink()


def archive_rootfs(root: Path, reference: str, platform: str, config: dict[str, Any]) -> Path:
    """Write an archive, beside `root`, of an image whose one layer is that tar file, and return its path."""
    system, _, cpu = platform.partition("/")
    created = datetime.now(UTC).isoformat()
    layers = {"type": "layers", "diff_ids": [f"sha256:{file_sha256(root)}"]}
    image = {"os": system, "architecture": cpu, "created": created, "config": config, "rootfs": layers}
    described = json.dumps({**image, "history": [{"created": created, "created_by": "mmdebstrap"}]}).encode()
    name = f"{hashlib.sha256(described).hexdigest()}.json"
    manifest = [{"Config": name, "RepoTags": [reference], "Layers": ["layer.tar"]}]
    archive = root.with_suffix(".image.tar")
    with tarfile.open(archive, "w") as tar:
        tar.add(root, "layer.tar")
        add_bytes(tar, name, described)
        add_bytes(tar, "manifest.json", json.dumps(manifest).encode())
    return archive


def add_bytes(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    """Add a file with this content to a tar archive."""
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))
