"""Run a single launch outside any run: a data recipe, a probe, or one of the measuring tools."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator import safe_read
from orchestrator.backends.base import LaunchSpec
from orchestrator.backends.cluster import Cluster
from orchestrator.execution.launch import ActiveLaunch
from orchestrator.execution.planning import STARTUP_SECONDS
from orchestrator.execution.trial import run_trial
from orchestrator.harness.job import Job
from orchestrator.owner import new_scratch_path
from orchestrator.paths import Workspace
from orchestrator.results.layout import LOG
from orchestrator.schema.environment import Environment
from orchestrator.schema.launch import ExitStatus
from orchestrator.schema.plan import Limits
from orchestrator.terminal import Progress, duration


@contextmanager
def scratch_folder(workspace: Workspace) -> Iterator[Path]:
    """Yield a new folder, and remove it afterwards."""
    (folder := new_scratch_path(workspace)).mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def run_once(
    cluster: Cluster,
    environment: Environment,
    command: Sequence[str],
    job: Job,
    folder: Path,
    progress: Progress,
    *,
    doing: str,
    inputs: Mapping[str, Path] | None = None,
    all_devices: bool = False,
    timeout_seconds: float = 2 * STARTUP_SECONDS,
) -> ExitStatus:
    """Run a command on the first node's first device, or on all its devices. `doing` is shown meanwhile."""
    node, machine = next(iter(cluster.machines.items()))
    spec = LaunchSpec(
        node=node,
        devices=machine.devices if all_devices else machine.devices[:1],
        environment=environment,
        command=tuple(command),
        job=job,
        folder=folder,
        limits=only_limit(timeout_seconds),
        inputs={name: path.resolve() for name, path in (inputs or {}).items()},
    )

    def show(launches: Sequence[ActiveLaunch]) -> None:
        progress.status(f"{doing}: {duration(launches[0].elapsed_seconds)}")

    try:
        [launch] = run_trial([spec], cluster, on_tick=show)
    finally:
        progress.clear()
    assert launch.ending
    return launch.ending


def only_limit(seconds: float) -> Limits:
    """Return the limits of a launch that needs to write no samples."""
    return Limits(startup_seconds=seconds, stall_seconds=seconds, total_seconds=seconds)


def log_of(folder: Path, lines: int = 200) -> str:
    """Return the end of what a launch printed."""
    return safe_read.tail(folder / LOG, count=lines, limit_bytes=256 << 10)
