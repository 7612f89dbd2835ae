"""Measure the CPU time that orch takes to read the telemetry of eight stand-in GPUs.

Run `python -m benchmarks.telemetry` in a checkout. A real driver's own time comes on top.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from orchestrator.hardware.discovery import survey
from orchestrator.hardware.monitor import Monitor

READINGS = 300


def measure() -> None:
    monitor = Monitor(survey().devices)
    monitor.read()
    start = time.process_time()
    for _ in range(READINGS):
        monitor.read(brief=True)
    seconds = (time.process_time() - start) / READINGS
    print(f"{1000 * seconds:.1f} ms of CPU time a reading: {seconds:.2%} of a core at one a second")


def main() -> None:
    from tests.standins.nvidia import NvidiaMachine

    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, **NvidiaMachine(Path(folder)).env}
        subprocess.run([sys.executable, "-m", "benchmarks.telemetry"], env=env, check=True)


if __name__ == "__main__":
    measure() if "NVML_STANDIN" in os.environ else main()
