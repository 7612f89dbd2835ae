"""Define what the host saw of one launch. result.json is derived from this and the launch's files."""

from __future__ import annotations

from typing import Literal

from orchestrator.hardware.machine import Device
from orchestrator.schema.base import Document, Record

Status = Literal["ok", "skipped", "failed", "oom", "timeout", "invalid", "interrupted"]
FAILURES: frozenset[Status] = frozenset({"failed", "oom", "timeout", "invalid"})


class ExitStatus(Record):
    """The way in which a process ended. `ok` means only a clean exit: the samples are judged afterwards."""

    status: Literal["ok", "failed", "oom", "timeout", "interrupted"]
    reason: str | None = None
    exit_code: int | None = None


class Launch(Document):
    """A launch that has ended: where and when it ran, and how it exited."""

    run_id: str
    benchmark: str
    launch: str
    """The name of the launch's folder, inside the benchmark's folder."""
    fingerprint: str
    node: str
    hostname: str | None = None
    """The machine that the launch ran on. In a resumed run it may not be the one that was planned."""
    devices: tuple[Device, ...]
    repeat: int
    group: int = 0
    """The number of this multi-node job within its repeat, counted from 0."""
    slot: int
    """The launch's position among its trial's launches."""
    attempt: int
    """The attempt's number, counted from 1. A trial is retried whole, and its last attempt counts."""
    reports: bool = True
    """Whether the launch writes samples. In a multi-node trial, only the node with rank 0 does."""
    smaller_job: tuple[str, ...] = ()
    """The nodes of its multi-node job, if that went on without a lost one. Such a job is never scored."""
    other_runs: tuple[str, ...] = ()
    """The other runs of orch that used this node's CPU during the launch."""
    shm_mib: float | None = None
    """The size of the /dev/shm that it had. Null where that is unknown, as in older runs."""
    start_unix_seconds: float
    wall_seconds: float
    ending: ExitStatus
