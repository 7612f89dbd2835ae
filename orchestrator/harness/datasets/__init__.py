"""Generate data sets (`jpegs`, `tokens`), and read them (`images`, `text`)."""

from __future__ import annotations

from pathlib import Path

from orchestrator.harness.job import Job


def data_folder(job: Job) -> Path:
    """Return the folder of the job's data set, and exit if it has none."""
    if job.data_dir is None:
        raise SystemExit(
            f"{job.benchmark} reads a data set, but has none. Give it a `dataset` in workload.yaml."
        )
    return Path(job.data_dir)
