"""What the host gives its devices: the bandwidth of its memory, and that of a file system."""

from __future__ import annotations

import memory
import storage
from workers import CheckFailedError

from orchestrator.harness import Job

OPERATIONS = {
    "memory": memory.measure,
    "checkpoint-write": storage.write_checkpoint,
    "checkpoint-restore": storage.restore_checkpoint,
    "dataset-read": storage.read_dataset,
}


def main(job: Job) -> None:
    if job.args["operation"] not in OPERATIONS:
        raise SystemExit(f"The operation must be one of {', '.join(OPERATIONS)}.")
    job.record(bytes_per_unit=1e9)
    try:
        OPERATIONS[job.args["operation"]](job)
    except CheckFailedError as error:
        job.check(error.check, False, error.detail)


if __name__ == "__main__":
    main(Job.load())
