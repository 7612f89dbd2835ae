"""Run a short command on a node, and return its output."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence

from orchestrator.backends.nodes.node import Node
from orchestrator.errors import NotReadyError

TIMEOUT_SECONDS = 60


def check_output(node: Node, command: Sequence[str], remedy: str) -> str:
    """Run a short command on a node, and return its output. Raise NotReadyError, with `remedy`, unless it succeeds."""
    what = f"`{' '.join(command[:2])}` on {node.name}"
    try:
        process = node.spawn(command)
    except FileNotFoundError:
        raise NotReadyError(f"{command[0]} is not installed on {node.name}.", remedy) from None
    with process:
        try:
            output = process.communicate(timeout=TIMEOUT_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise NotReadyError(f"{what} gave no answer in {TIMEOUT_SECONDS} s.", remedy) from None
        finally:
            process.kill()
    if process.returncode:
        raise NotReadyError(f"{what} failed: {output.strip()[-500:]}", remedy)
    return output
