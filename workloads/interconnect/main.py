"""The links among devices: collectives over a range of message sizes, and a transfer between each pair."""

from __future__ import annotations

import os

import collectives
import pairs

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Device


def main(job: Job) -> None:
    operations = [*collectives.COLLECTIVES, pairs.OPERATION]
    if job.args["operation"] not in operations:
        raise SystemExit(f"The operation must be one of {', '.join(operations)}.")
    if job.world_size < 2:
        raise SystemExit("A link needs two devices or more.")
    # NCCL would register the buffers of captured calls, and so move small messages otherwise than large ones.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    with Device.open(job) as device:
        (pairs if job.args["operation"] == pairs.OPERATION else collectives).measure(device)


if __name__ == "__main__":
    main(Job.load())
