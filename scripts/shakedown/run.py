"""Run the doctor, the GPU tests and each one-device benchmark, saving each result. Run it again to continue."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from fnmatch import fnmatch
from pathlib import Path

from orchestrator.errors import STOP_SIGNALS
from orchestrator.files import write_atomically
from orchestrator.hardware.discovery import survey
from orchestrator.terminal import columns, duration
from scripts.shakedown import ROOT, WORK
from scripts.shakedown.steps import Outcome, Step, steps

STOPPING_SECONDS = 10.0
"""Kept back from the time limit, for a step to end its launches."""
FAILED, UNFINISHED = 1, 3


def saved(folder: Path) -> Outcome | None:
    path = folder / "outcome.json"
    return Outcome(**json.loads(path.read_text())) if path.is_file() else None


def perform(step: Step, folder: Path, deadline: float) -> Outcome | None:
    """Run a step in a fresh folder, and return its outcome, or None if the deadline came first."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if step.lacking:
        return Outcome("skipped", f"This Python lacks {', '.join(step.lacking)}.")
    own = {"ORCH_TEST_RUNTIME": "host", "PYTHONUNBUFFERED": "1"}
    env, started = {"ORCH_BASE": str(WORK / "base"), **os.environ, **own}, time.monotonic()
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(
            step.prepare(folder), cwd=ROOT, env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        exit_code = process.wait(deadline - started if deadline < math.inf else None)
    except subprocess.TimeoutExpired:
        return None
    finally:
        stop(process)
    outcome = step.judge(folder, exit_code, (folder / "log.txt").read_text(errors="replace"))
    return replace(outcome, seconds=round(time.monotonic() - started, 1))


def stop(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(STOPPING_SECONDS / 2)


def work_through(todo: Sequence[Step], results: Path, deadline: float) -> None:
    """Run steps until the deadline. One that it cuts short runs again next time, unless it had all the time."""
    has_all_the_time = True
    for step in todo:
        if time.monotonic() >= deadline:
            return
        outcome = perform(step, results / step.name, deadline)
        if outcome is None and not has_all_the_time:
            return
        outcome = outcome or Outcome("timeout", "It needs a longer --time-limit, and --retry-failed.")
        write_atomically(results / step.name / "outcome.json", json.dumps(asdict(outcome)))
        print(f"{step.name}: {outcome.status}. {outcome.detail}", flush=True)
        has_all_the_time = has_all_the_time and bool(step.lacking)


def summary(chosen: Sequence[Step], results: Path) -> str:
    rows = [["Step", "Status", "Time", "Detail"]]
    for step in chosen:
        outcome = saved(results / step.name) or Outcome("to do")
        rows.append(
            [step.name, outcome.status, duration(outcome.seconds) if outcome.seconds else "", outcome.detail]
        )
    return columns(rows)


def shake_down(chosen: Sequence[Step], results: Path, deadline: float, *, retry_failed: bool) -> int:
    """Run the steps that have no outcome yet, then perhaps the failed ones, and return the exit code."""
    before = [(step, saved(results / step.name)) for step in chosen]
    todo = [step for step, outcome in before if outcome is None]
    todo += [step for step, outcome in before if retry_failed and outcome and outcome.failed]
    with contextlib.suppress(KeyboardInterrupt):
        work_through(todo, results, deadline)
    outcomes = [saved(results / step.name) for step in chosen]
    failed, left = sum(bool(outcome and outcome.failed) for outcome in outcomes), outcomes.count(None)
    print(f"\n{len(chosen) - left} of {len(chosen)} steps are done, and {failed} of them failed.")
    if left:
        print("Run the same command again to continue.")
    return UNFINISHED if left else FAILED if failed else 0


def parser() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(prog="python3 -m scripts.shakedown", description=__doc__)
    add = options.add_argument
    add("--time-limit", type=float, default=math.inf, metavar="S", help="end within this many seconds")
    add("--results", type=Path, default=ROOT / "shakedown-results", metavar="DIR", help="keep results here")
    add("--only", nargs="+", default=["*"], metavar="STEP", help="run only these steps, by name or glob")
    add("--retry-failed", action="store_true", help="also run the steps that failed before")
    add("--duration", type=float, default=5, metavar="S", help="measure each benchmark this long (default 5)")
    return options


def main(arguments: Sequence[str], started: float) -> int:
    options = parser().parse_args(arguments)
    if not options.time_limit > 2 * STOPPING_SECONDS or not options.duration > 0:
        parser().error(f"--time-limit must be over {2 * STOPPING_SECONDS:g}, and --duration over 0")
    every = steps(accelerated=survey().arch != "cpu", duration_seconds=options.duration)
    for pattern in options.only:
        if not any(fnmatch(step.name, pattern) for step in every):
            parser().error(f"no step is {pattern!r}. The steps are {', '.join(step.name for step in every)}")
    chosen = [step for step in every if any(fnmatch(step.name, pattern) for pattern in options.only)]
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    results, deadline = options.results.resolve(), started + options.time_limit - STOPPING_SECONDS
    results.mkdir(parents=True, exist_ok=True)
    exit_code = shake_down(chosen, results, deadline, retry_failed=options.retry_failed)
    write_atomically(results / "summary.txt", summary(every, results) + "\n")
    print(f"The summary is {results / 'summary.txt'}, beside each step's log.")
    return exit_code
