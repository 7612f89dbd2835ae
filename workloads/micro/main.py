"""Single kernels and links, each timed alone and checked for the right result."""

from __future__ import annotations

import links
import matmul

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Device

OPERATIONS = {
    "matmul": matmul.measure,
    "memory": links.memory,
    "host-to-device": links.host_to_device,
    "device-to-host": links.device_to_host,
    "all-reduce": links.all_reduce,
}


def main(job: Job) -> None:
    precision = job.args.get("precision", "fp32")
    with Device.open(job, "fp32" if precision in matmul.OWN_PRECISIONS else precision) as device:
        OPERATIONS[job.args["operation"]](device)


if __name__ == "__main__":
    main(Job.load())
