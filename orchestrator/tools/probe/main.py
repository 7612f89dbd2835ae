"""Open this launch's device as a framework would, and record what was seen, or exit with the cause."""

from __future__ import annotations

import ctypes
import os
import uuid
from pathlib import Path

from orchestrator.harness import Job


def cuda_uuids() -> list[str]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise SystemExit("the NVIDIA driver's libcuda.so.1 is not there") from None
    count = ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise SystemExit(f"CUDA does not start (error {code})")
    found = []
    for ordinal in range(count.value):
        device, digits = ctypes.c_int(), ctypes.create_string_buffer(16)
        if code := driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetUuid(
            digits, device
        ):
            raise SystemExit(f"CUDA can't describe its device {ordinal} (error {code})")
        found.append(str(uuid.UUID(bytes=digits.raw)))
    return found


def open_each(files: list[str]) -> None:
    for file in files:
        try:
            os.close(os.open(file, os.O_RDWR))
        except OSError as error:
            raise SystemExit(f"{file} can't be opened ({error.strerror})") from None


def main(job: Job) -> None:
    if error := os.environ.get("HABANA_RUNTIME_ERROR"):  # that runtime starts the container all the same
        raise SystemExit(f"the habana runtime failed ({error})")
    open_each(job.args["files"])
    if job.args["isolated"]:
        others = {str(file) for file in Path("/dev/dri").glob("renderD*")} - set(job.args["files"])
        if others and job.arch != "cuda":
            raise SystemExit(f"it also sees {', '.join(sorted(others))}")
    if job.arch == "cuda":
        seen = cuda_uuids()
        if len(seen) != 1:
            raise SystemExit(f"CUDA sees {len(seen)} devices in place of one")
        job.record(devices=[{"arch": "cuda", "id": seen[0]}])


if __name__ == "__main__":
    main(Job.load())
