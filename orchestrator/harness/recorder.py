"""Write the files of rank 0's meter: samples, facts, and the `ready` and `enough` signals to orch."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

from orchestrator.harness.facts import Facts, read_facts
from orchestrator.harness.heating import HOT, WARMING
from orchestrator.harness.observations import Thinner
from orchestrator.harness.spec import JobSpec
from orchestrator.harness.statistics import Sample
from orchestrator.harness.stopping import StoppingRule

SAMPLES = "samples.jsonl"


class Recorder:
    """The writer of one launch's samples.jsonl, which also passes each sample to the stopping rule."""

    def __init__(self, job: JobSpec, case: str | None = None) -> None:
        self._job = job
        self._folder = job.results_dir
        self._unix_seconds = time.time()
        is_later_case = case is not None and (self._folder / SAMPLES).exists()
        pause_seconds = _pause_seconds(self._folder / SAMPLES) if is_later_case else math.inf
        self.rule = StoppingRule(job.measure, pause_seconds=pause_seconds, handshake=job.handshake)
        self._is_later_case = is_later_case
        self._first: Sample | None = None
        self._said: set[str] = set()
        self._file = (self._folder / SAMPLES).open("a", encoding="utf-8", buffering=1)
        self._thinner = Thinner(is_case=case is not None)
        if not is_later_case:
            job.record(startup_seconds=_process_age_seconds())

    def add(self, sample: Sample, metrics: dict[str, float], observations: dict[str, list[float]]) -> None:
        loss = sample.loss
        sample = self.rule.observe(sample, self._heard(), {k: len(v) for k, v in observations.items()})
        self._unix_seconds += sample.seconds
        line = _line(sample, self._unix_seconds, metrics)
        if observations and sample.phase == "measure":
            kept, shares = self._thinner.line(observations)
            line["observations"] = {name: list(map(_number, values)) for name, values in kept.items()}
            if shares:
                line["observed_shares"] = shares
        self._file.write(json.dumps(line) + "\n")
        if self._first is None:
            self._first = sample
            if loss is not None and "first_loss" not in read_facts(self._folder):
                self._job.record(first_loss=loss)
        if loss is not None and not math.isfinite(loss):
            self._job.check("finite-loss", False, f"the loss became {loss}")
        self._say(self.rule.said)

    def finish(self, seen: list[Facts]) -> None:
        """Record the launch's last facts and checks, given the facts from each rank's clock."""
        self._say({"ready", "enough"})
        facts: dict[str, Any] = {"versions": seen[0]["versions"]}
        if devices := [device for rank in seen for device in rank.get("devices", [])]:
            facts["devices"] = devices
        if peaks := [rank["peak_memory_mib"] for rank in seen if "peak_memory_mib" in rank]:
            facts["peak_memory_mib"] = max(peaks)
        steady = self.rule.estimate()
        if self._first and steady and "compile_seconds" not in read_facts(self._folder):
            facts["compile_seconds"] = max(0.0, self._first.seconds - self._first.units / steady.rate)
        self._job.record(**facts)
        if self._first and self._first.loss is not None:
            self._job.check("finite-loss", True)

    def close(self) -> None:
        self._file.close()

    def _heard(self) -> list[str]:
        listening = self._job.handshake and ("enough" in self._said or not self.rule.measured)
        if not listening and self.rule.phase != "heat":
            return []
        # Listing the folder, unlike looking a name up, is not answered from NFS's cache of missing files.
        names = {path.name for path in self._folder.iterdir()}
        return list(names - {WARMING, HOT} if self._is_later_case else names)  # those were of the first case

    def _say(self, signals: set[str]) -> None:
        for signal in ("ready", "enough"):
            if self._job.handshake and signal in signals - self._said:
                (self._folder / signal).touch()
        self._said |= signals


def _line(sample: Sample, end_unix_seconds: float, metrics: dict[str, float]) -> dict[str, Any]:
    line: dict[str, Any] = {
        "units": _number(sample.units),
        "seconds": _number(sample.seconds),
        "steps": sample.steps,
        "phase": sample.phase,
        "end_unix_seconds": _number(round(end_unix_seconds, 4)),
    }
    if sample.case is not None:
        line["case"] = sample.case
    if sample.loss is not None:
        line["loss"] = _number(sample.loss)
    if metrics:
        line["metrics"] = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    return line


def _number(value: float) -> float | str:
    """Return a finite number as it is, and any other as text. JSON has no NaN, and null would hide it."""
    return value if math.isfinite(value) else str(value)


def _pause_seconds(samples: Path) -> float:
    """Return the time since the last sample was written, by the file system's clock, which may be a server's."""
    written = samples.stat().st_mtime
    samples.touch()
    return samples.stat().st_mtime - written


def _process_age_seconds() -> float | None:
    if sys.platform != "linux":
        return None
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK"))
