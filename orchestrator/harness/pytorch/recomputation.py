"""Decide by a device's memory whether a step recomputes its activations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from orchestrator.harness.job import Job
from orchestrator.harness.pytorch.device import Device


def with_checkpointing_decided(device: Device, needed_bytes: Callable[[Job, int], float]) -> Job:
    """Return the job with `activation_checkpointing: auto` made true or false, alike on all ranks.

    `needed_bytes(job, ranks)` is an upper estimate of a device's memory for a step that keeps its activations.
    """
    job = device.job
    if job.args.get("activation_checkpointing") != "auto":
        return job
    fits = device.accelerated and needed_bytes(job, device.ranks) <= device.module.mem_get_info()[1]
    recompute = not all(device.gather(fits))
    job.record(tuning={"activation_checkpointing": recompute})
    return replace(job, args=job.args | {"activation_checkpointing": recompute})
