"""How `orch report` scales from 1,000 launches to 10,000, and what ending a small run costs.

The runs come from the tests' simulated machine, through the real judging. Times are processor time of a fresh
process, the least of three, so a loaded machine moves them little. Shapes may be named as arguments.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

MAX_RATIO = 12
MAX_MEMORY_MIB = 1e9 / 2**20
# For 1,000 launches and for 10,000: benchmarks, nodes, devices on each, and repeats.
SHAPES = {
    "nodes": ((25, 5, 8, 1), (25, 50, 8, 1)),
    "repeats": ((25, 1, 8, 5), (25, 1, 8, 50)),
    "benchmarks": ((1000, 1, 1, 1), (10_000, 1, 1, 1)),
}
END_OF_RUN = """
import sys, time
from pathlib import Path
from orchestrator.results.writer import RunFolder
folder = RunFolder.open(Path(sys.argv[1]))
start = time.process_time()
from orchestrator.report import render, run_reports
run_reports.write_reports(folder)
render(folder.read(), "text")
print(time.process_time() - start)
"""


def write_run(path: Path, benchmarks: int, nodes: int, devices: int, repeats: int, **plan: int) -> Path:
    runs: Any = import_module("tests.results.runs")
    benches = [runs.Bench(f"bench{number}") for number in range(benchmarks)]
    names = tuple(f"node{number}" for number in range(nodes))
    options = {"noise": 0.005, "speed": {3: 0.89}, "throttled": {3}, "published": False}
    return runs.write_run(path, benches, nodes=names, devices=devices, repeats=repeats, **options | plan)


def report_cost(run: Path, page: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MiB."""
    command = [sys.executable, "-m", "orchestrator", "report", str(run), "--output", str(page)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def opening(page: Path) -> str:
    if not (program := shutil.which("chromium")):
        return "not opened, as there is no chromium"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        tab = browser.new_page()
        start = time.monotonic()
        tab.goto(page.as_uri(), timeout=120_000)
        tab.evaluate("document.body.offsetHeight")  # waits for the layout
        return f"opens in Chromium in {time.monotonic() - start:.1f} s"


def scales(shape: str, scratch: Path) -> bool:
    costs, page = [], scratch / "report.html"
    for sizes in SHAPES[shape]:
        run = write_run(scratch / "run", *sizes)
        costs.append(min(report_cost(run, page) for _ in range(3)))
        shutil.rmtree(run)
    (small_seconds, _), (seconds, memory_mib) = costs
    print(
        f"Ten times the {shape}: {small_seconds:.1f} s for 1,000 launches and {seconds:.1f} s for 10,000, "
        f"{seconds / small_seconds:.1f} times (at most {MAX_RATIO}), in {memory_mib:.0f} MiB (under 1 GB). "
        f"The page is {page.stat().st_size / 1e6:.1f} MB, and {opening(page)}.",
        flush=True,
    )
    return seconds <= MAX_RATIO * small_seconds and memory_mib < MAX_MEMORY_MIB


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-c", END_OF_RUN, str(write_run(Path(scratch, "ten"), 10, 1, 1, 1))]
        seconds = min(float(subprocess.check_output(command)) for _ in range(3))
        print(
            f"Ending a run of 10 benchmarks, with its four reports and checksums: {seconds:.2f} s.",
            flush=True,
        )
        met = [scales(shape, Path(scratch)) for shape in sys.argv[1:] or ["nodes"]]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
