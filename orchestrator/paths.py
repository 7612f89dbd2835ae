"""Locate orch's own files: those that it ships, and those that it keeps under `--base`."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

PACKAGE = Path(__file__).resolve().parent


def shipped(folder: Literal["images", "workloads", "configs"]) -> Path:
    """Return a folder that orch ships. A wheel has these inside the package, and a checkout beside it."""
    inside = PACKAGE / folder
    return inside if inside.is_dir() else PACKAGE.parent / folder


@dataclass(frozen=True)
class Workspace:
    """The home of data, caches and runs. Whoever writes to a folder creates it."""

    root: Path

    @classmethod
    def at(cls, folder: Path | None) -> Workspace:
        return cls((folder or _user_data_folder() / "orch").expanduser().resolve())

    @property
    def nearest_folder(self) -> Path:
        """Return the root, or its nearest parent that exists."""
        return next(folder for folder in (self.root, *self.root.parents) if os.path.lexists(folder))

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def weights(self) -> Path:
        return self.root / "weights"

    @property
    def kits(self) -> Path:
        return self.root / "kits"

    @property
    def secrets(self) -> Path:
        return self.root / "secrets"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def logs(self) -> Path:
        return self.root / "logs"


def _user_data_folder() -> Path:
    if chosen := os.environ.get("XDG_DATA_HOME"):
        return Path(chosen)
    try:
        home = Path.home()
    except RuntimeError:  # no HOME and no passwd entry
        home = Path.cwd()
    return home / ("Library/Application Support" if sys.platform == "darwin" else ".local/share")
