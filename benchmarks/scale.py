"""Measure how the controller's time and memory grow with the nodes: `python -m benchmarks.scale [NODES ...]`.

A whole run, with its reports and its audit, goes through orch's own code down to `Node`. The nodes are simulated in
the same process: a launch is a pair of real pipes, meets both barriers, and writes real files. Each call for which
a real node's agent must answer takes a round trip. The figures leave out the ssh or srun processes, and what
they carry.
"""

import io
import json
import os
import random
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

from orchestrator.analysis.verify.verify import audit_run
from orchestrator.backends.nodes.local import LocalNode
from orchestrator.backends.nodes.route import Route
from orchestrator.context import Context
from orchestrator.execution.run import run
from orchestrator.execution.sources import NewRun
from orchestrator.hardware.discovery import survey
from orchestrator.hardware.fabric import Fabric
from orchestrator.hardware.machine import Device, Machine, Passthrough
from orchestrator.harness.supervisor import REPORT_PREFIX
from orchestrator.paths import Workspace
from orchestrator.results.reader import Run
from orchestrator.schema.options import ClusterOptions, MeasureOptions, SelectOptions
from orchestrator.terminal import Progress

DEVICES = 8
SECONDS = 3.0
ROUND_TRIP_SECONDS = 0.05
BENCHMARKS = """\
  devices: {layout: per-device}
  nodes: {layout: all-devices}
  job: {layout: multi-node}
"""
this_machine = cache(lambda: survey("cpu", (), None))


class Launch:
    """Stands in for the process of a launch, which ends some time after its node lets it."""

    def __init__(self, stop: str | None) -> None:
        ours, theirs = os.pipe()
        self.stdout, self._output = os.fdopen(ours, "rb"), theirs
        self._input, ours = os.pipe()
        self.stdin = os.fdopen(ours, "wb")
        self._report = {"exit_code": None if stop else 0, "stop": stop, "oom_kills": 0}
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self.returncode

    def end(self) -> None:
        os.write(self._output, f"{REPORT_PREFIX}{json.dumps(self._report)}\n".encode())
        self.returncode = int(bool(self._report["stop"]))
        os.close(self._output)
        os.close(self._input)


class Fleet(threading.Thread):
    """Ends each launch at its own time, as real ones never end together."""

    def __init__(self, seconds: float, hung: Collection[str], round_trip_seconds: float = 0) -> None:
        super().__init__(daemon=True)
        self.seconds, self.hung, self.random, self.is_on = seconds, hung, random.Random(0), True
        self.round_trip_seconds = round_trip_seconds
        self._due: dict[int, list[Launch]] = {}
        self._lock = threading.Lock()

    def end_later(self, launch: Launch) -> None:
        due = time.monotonic() + self.seconds * self.random.uniform(0.7, 1)
        with self._lock:
            self._due.setdefault(int(due * 100) + 2, []).append(launch)

    def run(self) -> None:
        while self.is_on:
            time.sleep(0.01)
            with self._lock:
                ending = [self._due.pop(due) for due in list(self._due) if due < time.monotonic() * 100]
            for launch in chain.from_iterable(ending):
                launch.end()


class SimulatedNode(LocalNode):
    def __init__(self, route: Route, workspace: Workspace, fleet: Fleet) -> None:
        super().__init__(workspace)
        self.name, self._fleet = route.name, fleet
        self._launches: dict[Path, Launch] = {}

    @property
    def fabric(self) -> Fabric:
        return Fabric(address=self.name)

    def round_trip(self, question: str) -> None:
        """Wait as `RemoteNode` does when it asks its agent this question."""
        time.sleep(self._fleet.round_trip_seconds)

    def free_port(self) -> int:
        self.round_trip("free_port")
        return super().free_port()

    def passthrough(self, devices: Sequence[Device]) -> Passthrough:
        self.round_trip("passthrough")
        return super().passthrough(devices)

    def close_results(self, folder: Path) -> None:
        self.round_trip("close_results")

    def survey(self, *options: Any) -> Machine:
        self.round_trip("survey")
        devices = (replace(this_machine().devices[0], index=n, id=f"cpu{n}") for n in range(DEVICES))
        return replace(this_machine(), hostname=self.name, devices=tuple(devices))

    def sensors(self, devices: Sequence[Device]) -> Any:
        return self

    def read(self, *, brief: bool = False) -> list[dict[str, Any]]:
        if not brief:
            self.round_trip("telemetry")
        return [
            {"device": f"cpu{n}", "unix_seconds": time.time(), "power_watts": 500} for n in range(DEVICES)
        ]

    def open_results(self, folder: Path) -> str:
        self.round_trip("open_results")
        self._folder = folder
        return str(folder)

    def spawn(self, command: Sequence[str]) -> Any:
        is_hung = self.name in self._fleet.hung
        launch = self._launches[self._folder] = Launch("startup" if is_hung else None)
        if json.loads((self._folder / "job.json").read_text())["handshake"] and not is_hung:
            (self._folder / "ready").touch()
        else:
            self.signal(self._folder, "go")
            self.signal(self._folder, "stop")
        return launch

    def signal(self, folder: Path, name: str) -> None:
        if name == "go" and folder in self._launches and self.name not in self._fleet.hung:
            samples = ({"units": 100, "seconds": self._fleet.random.gauss(2e-4, 2e-6)} for _ in range(30))
            (folder / "samples.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in samples))
            (folder / "enough").touch()
        elif name == "stop" and folder in self._launches:
            self._fleet.end_later(self._launches.pop(folder))


def simulate(
    scratch: Path,
    nodes: int,
    seconds: float,
    hung: Collection[str] = (),
    benchmarks: str = BENCHMARKS,
    round_trip_seconds: float = 0,
) -> Run:
    """Run benchmarks on the nodes n1, n2 and so on. Launches on `hung` ones time out."""
    (folder := scratch / "simulated").mkdir()
    (folder / "workload.yaml").write_text(f"stack: python\nbenchmarks:\n{benchmarks}")
    (folder / "main.py").touch()
    source = NewRun.of(
        SelectOptions(select=("workload:simulated",), workload_dirs=(str(folder),)),
        MeasureOptions(),
        ClusterOptions(arch="cpu", runtime="host", hosts=(f"n[1-{nodes}]",)),
    )
    (fleet := Fleet(seconds, hung, round_trip_seconds)).start()
    try:
        with patch(
            "orchestrator.backends.nodes.remote.RemoteNode",
            lambda route, _, ours: SimulatedNode(route, ours, fleet),
        ):
            return run(source, Context(Workspace(scratch / "base"), Progress()))
    finally:
        fleet.is_on = False


def measure(nodes: int) -> tuple[float, float, float]:
    """Return the CPU seconds of a run and its audit, the process's peak memory in MiB, and the wall seconds."""
    with tempfile.TemporaryDirectory() as folder, patch("sys.stderr", io.StringIO()):
        began, began_wall = time.process_time(), time.monotonic()
        finished = simulate(Path(folder), nodes, SECONDS, round_trip_seconds=ROUND_TRIP_SECONDS)
        assert finished.summary.verdict == "PASS" and len(finished.results) == nodes * (DEVICES + 2)
        assert all(audit.passed for audit in audit_run(finished).verification.audits)
        memory_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return time.process_time() - began, memory_mib, time.monotonic() - began_wall


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:]] or [32, 256]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        figures = dict(zip(sizes, pool.map(measure, sizes), strict=True))
    for size, (seconds, memory_mib, wall_seconds) in figures.items():
        print(
            f"{size} nodes, {size * (DEVICES + 2):,} launches: {seconds:.1f} s of CPU and {memory_mib:.0f} MiB, which "
            f"is {seconds / figures[sizes[0]][0]:.1f} x and {memory_mib / figures[sizes[0]][1]:.1f} x "
            f"those of {sizes[0]} (target {size / sizes[0]:g}), in {wall_seconds:.1f} s of wall time"
        )
