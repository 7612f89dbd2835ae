"""Define `Context`, the workspace and the progress display that every stage of a command may need."""

from __future__ import annotations

from typing import NamedTuple

from orchestrator.paths import Workspace
from orchestrator.terminal import Progress


class Context(NamedTuple):
    """Where orch keeps its files, and where it says what it is doing."""

    workspace: Workspace
    progress: Progress
