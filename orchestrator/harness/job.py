"""What a launch was asked to do: the file that `ORCH_JOB` names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Measure:
    """When the meter has seen enough."""

    min_seconds: float = 30.0
    min_steps: int = 20
    max_seconds: float = 180.0
    target_error: float = 0.01
    duration_seconds: float | None = None
    """A burn-in: measure for this long, whatever the error."""
    max_heat_seconds: float = 0.0
    """How long cold devices may be heated before measuring begins."""
    steps: int | None = None
    """Stop after exactly this many steps: a probe, not a measurement."""


@dataclass(frozen=True, kw_only=True)
class Job:
    benchmark: str
    args: dict[str, Any]
    seed: int
    run_id: str = ""
    launch: str = ""
    size: str = "debug"
    layout: str = "per-device"
    arch: str = "cpu"
    device_ids: tuple[str, ...] = ()
    """This launch's devices on this node, which it sees as 0 to n - 1."""
    nodes: int = 1
    node_rank: int = 0
    threads: int = 1
    """For each rank."""
    loader_workers: int = 1
    """For each rank."""
    compile: bool = False
    checks: bool = True
    data_dir: str | None = None
    weights_dir: str | None = None
    measure: Measure = field(default_factory=Measure)
    handshake: bool = False
    """Whether it has siblings, and so waits for the host's `go` and `stop`."""
    last_busy_unix_seconds: float | None = None
    """When its devices last finished a launch. None if they are cold."""
