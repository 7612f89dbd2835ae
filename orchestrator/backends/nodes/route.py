"""Define how a command reaches another node, as through ssh or srun."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence


class Route(ABC):
    """The command, such as ssh or srun, that reaches one node."""

    name: str
    remedy: str
    """The words that tell the user how to try the route by hand."""
    address: str | None = None
    """The address by which other nodes reach it, where the route knows better than the node."""
    python = "python3"
    shares_files = False
    """Whether this machine's paths are valid there."""
    silence_seconds = 20.0
    """A node's agent sends a heartbeat every second. After this long without one, the node is taken for lost."""

    @abstractmethod
    def wrap(self, command: Sequence[str]) -> list[str]:
        """Return the local command that runs `command` there, with its input and output connected."""
