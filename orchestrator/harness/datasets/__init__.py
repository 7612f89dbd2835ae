"""Generated data: the recipes `jpegs` and `tokens`, and their readers `images` and `text`."""

from __future__ import annotations

from pathlib import Path

from orchestrator.harness.job import Job


def data_folder(job: Job) -> Path:
    if job.data_dir is None:
        raise SystemExit(
            f"{job.benchmark} reads a data set, but has none. Give it a `dataset` in workload.yaml."
        )
    return Path(job.data_dir)
