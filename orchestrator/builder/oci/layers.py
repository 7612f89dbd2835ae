"""Describe images by their configuration and layers, and unpack them without an engine."""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import os
import re
import shutil
import tarfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any, Protocol

from orchestrator.builder.log import BuildLog
from orchestrator.errors import BuildError
from orchestrator.files import CHUNK_BYTES, value_sha256

# The default, gzip, takes several times as long on a stack. Not every mksquashfs has zstd.
COMPRESSIONS = (("--mksquashfs-args", "-comp zstd -Xcompression-level 1"), ())
_OCI = "application/vnd.oci.image"
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


@dataclass(frozen=True)
class StoredImage:
    """An image as an engine, an archive or a registry describes it."""

    id: str
    platform: str
    layers: tuple[str, ...]
    """The digests of the uncompressed layers, the lowest first."""
    env: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    digests: tuple[str, ...] = ()
    """The image's names in the registries that it came from or went to. Some engines also make some up."""
    pulled: bool = False
    """Whether the image is known to have come from a registry."""

    @classmethod
    def from_config(cls, text: bytes) -> StoredImage:
        """Parse an OCI image configuration."""
        image = json.loads(text)
        config, layers = image.get("config") or {}, tuple(image["rootfs"]["diff_ids"])
        if not all(re.fullmatch("sha256:[0-9a-f]{64}", layer) for layer in layers):
            raise ValueError("a layer's digest is malformed")
        return cls(
            id=f"sha256:{hashlib.sha256(text).hexdigest()}",
            platform=f"{image['os']}/{image['architecture']}",
            layers=layers,
            env=tuple(config.get("Env") or ()),
            labels=config.get("Labels") or {},
        )

    @property
    def identity(self) -> str:
        """Return a content hash that, unlike the ID, is the same in every engine, archive and registry."""
        return value_sha256([self.layers, self.env])


class LayerSource(Protocol):
    """An archive or a registry, from which single layers can be read."""

    def find(self, reference: str) -> StoredImage | None: ...

    def open_layer(self, reference: str, index: int) -> IO[bytes]:
        """Open one layer as a tar stream, which may be compressed."""


def short_name(reference: str) -> str:
    """Return an image's name as `docker images` shows it. Podman writes the same names in full."""
    name = re.sub(r"^(localhost/|docker\.io/(library/)?)", "", reference)
    return name if re.search(r"[:@][^/]*$", name) else f"{name}:latest"


def fetch_layer(stream: IO[bytes], digest: str, folder: Path, log: BuildLog) -> Path:
    """Store a layer uncompressed under its digest, check it against that, and return its path."""
    import zstandard

    path, found = folder / digest.removeprefix("sha256:"), hashlib.sha256()
    damaged = BuildError(f"The layer {digest} is damaged.", "Copy the archive, or push the image, again.")
    try:
        with stream, path.open("wb") as file:
            plain: Any = io.BufferedReader(stream)
            if (magic := plain.peek(4)).startswith(_GZIP):
                plain = gzip.GzipFile(fileobj=plain)
            elif magic.startswith(_ZSTD):
                plain = zstandard.ZstdDecompressor().stream_reader(plain, read_across_frames=True)
            while chunk := plain.read(CHUNK_BYTES):
                found.update(chunk)
                file.write(chunk)
                log.show(f"{file.tell() / 1e9:.1f} GB of layer {path.name[:12]}")
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error, zstandard.ZstdError) as error:
        raise damaged from error
    if found.hexdigest() != path.name:
        raise damaged
    return path


def extract_folder(layer: IO[bytes], inside: str, destination: Path) -> None:
    """Unpack what a layer has under one folder. Its links may point anywhere, so none is written through."""
    root, destination = PurePosixPath(inside.strip("/")), destination.resolve()
    with tarfile.open(fileobj=layer) as tar:
        for member in tar:
            name = PurePosixPath(member.name.lstrip("/"))
            if not name.is_relative_to(root) or name.name.startswith(".wh."):
                continue
            path = destination / name.relative_to(root)
            if ".." in name.parts or path.parent.resolve() != path.parent or path.is_symlink():
                raise BuildError(f"The image has a file outside its prefix: {member.name}.")
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := tar.extractfile(member):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file, CHUNK_BYTES)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)


def write_layout(
    source: LayerSource, reference: str, image: StoredImage, folder: Path, log: BuildLog
) -> None:
    """Write an OCI layout of `image`, whose layers are the lowest ones of `reference`."""
    blobs = folder / "blobs" / "sha256"
    blobs.mkdir(parents=True)

    def describe(kind: str, path: Path) -> dict[str, object]:
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{path.name}", "size": path.stat().st_size}

    def add(kind: str, **document: object) -> dict[str, object]:
        text = json.dumps(document).encode()
        (path := blobs / hashlib.sha256(text).hexdigest()).write_bytes(text)
        return describe(f"{kind}.v1+json", path)

    files = [fetch_layer(source.open_layer(reference, i), d, blobs, log) for i, d in enumerate(image.layers)]
    system, _, cpu = image.platform.partition("/")
    rootfs = {"type": "layers", "diff_ids": image.layers}
    config = add("config", os=system, architecture=cpu, config={"Env": image.env}, rootfs=rootfs)
    layers = [describe("layer.v1.tar", path) for path in files]
    media_type = f"{_OCI}.manifest.v1+json"
    manifest = add("manifest", schemaVersion=2, mediaType=media_type, config=config, layers=layers)
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def build_sif(sif: Path, log: BuildLog) -> None:
    """Build a SIF file from the OCI layout beside it.

    Apptainer's temporary files go there too, because /tmp is seldom large enough.
    """
    scratch = {f"APPTAINER_{name}": str(sif.parent) for name in ("TMPDIR", "CACHEDIR")}
    for compression in COMPRESSIONS:
        command = ["apptainer", "build", "--force", "--disable-cache", *compression, sif.name, "oci:layout"]
        if log.run(command, {**os.environ, **scratch}, cwd=sif.parent):
            return
    raise log.failure("Apptainer could not convert the image.")
