"""Image archives, as `docker save` and `podman save` write them."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orchestrator.files import file_sha256


def wrap_root(root: Path, reference: str, platform: str, config: dict[str, Any]) -> Path:
    """An archive, beside `root`, of an image whose one layer is that tar file."""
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
        _add(tar, name, described)
        _add(tar, "manifest.json", json.dumps(manifest).encode())
    return archive


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))
