"""What a shakedown does, and in which order: the doctor, the GPU tests, and each one-device benchmark."""

from __future__ import annotations

import importlib.metadata
import json
import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.builder.packages.locks import Lock, canonical, source_of
from orchestrator.catalog.catalog import Catalog, CatalogEntry
from orchestrator.catalog.suite import find_suite, load_suite
from orchestrator.catalog.workload import Workload
from scripts.shakedown import ROOT

ORCH = (sys.executable, "-m", "orchestrator")
SUITES = ("standard", "tender")
FIRST_TESTS = ("test_hardware", "test_checks")
"""They are quick, and a failure in them would explain the others'."""
NO_TESTS = 5
"""pytest's exit code when it selected none."""


@dataclass(frozen=True)
class Outcome:
    status: str
    detail: str = ""
    seconds: float = 0.0

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "skipped")


@dataclass(frozen=True)
class Step:
    name: str
    command: tuple[str, ...]
    lacking: tuple[str, ...] = ()
    """The libraries that it needs and this Python lacks."""

    def prepare(self, folder: Path) -> tuple[str, ...]:
        """Return the command to run with its results in `folder`."""
        return self.command

    def judge(self, folder: Path, exit_code: int, log: str) -> Outcome:
        last_line = log.strip().rpartition("\n")[2].strip("= ")
        return Outcome({0: "ok", NO_TESTS: "skipped"}.get(exit_code, "failed"), last_line)


@dataclass(frozen=True, kw_only=True)
class BenchmarkStep(Step):
    entry: CatalogEntry
    duration_seconds: float

    def prepare(self, folder: Path) -> tuple[str, ...]:
        suite = {"select": f"name:{self.name}", "duration_seconds": self.duration_seconds}
        (folder / "suite.yaml").write_text(json.dumps(suite | {"max_heat_seconds": 0}))
        return (*self.command, "--config", str(folder / "suite.yaml"), "--outdir", str(folder / "run"))

    def judge(self, folder: Path, exit_code: int, log: str) -> Outcome:
        summary = folder / "run" / "summary.json"
        if not summary.is_file():
            return Outcome("failed", " ".join(log.split()[-60:]))
        [result] = json.loads(summary.read_text())["benchmarks"]
        if result["status"] != "ok":
            return Outcome(result["status"], result.get("reason") or "")
        declared_gib, used_mib = (
            self.entry.benchmark.memory_gib.get(result["size"]),
            result["peak_memory_mib"],
        )
        parts = [f"{result['perf']:.4g} {result['unit']}" if result["perf"] else "", *result["flags"]]
        if declared_gib and used_mib:
            parts.insert(1, f"{used_mib / 1024:.1f} GiB of {declared_gib:g} declared")
        for path in sorted(folder.glob("run/*/*/result.json"))[:1]:
            [device] = json.loads(path.read_text())["telemetry"]["devices"]
            if (percent := device["mean_utilization_pct"]) is not None:
                parts.insert(1, f"{percent:.0f}% busy")
        return Outcome("ok", ", ".join(filter(None, parts)))


def scored_weights() -> Counter[str]:
    """Return each benchmark's weight, summed over the scored suites."""
    catalog, weights = Catalog.load(), Counter[str]()
    for suite in SUITES:
        entries = load_suite(find_suite(suite), catalog).entries
        weights.update({name: entry.benchmark.weight for name, entry in entries.items()})
    return weights


def one_device_benchmarks() -> list[CatalogEntry]:
    """Return those that need neither an image nor a second device, by their weight in the scored suites."""
    catalog, weights = Catalog.load(), scored_weights()
    chosen = [
        entry
        for entry in catalog.entries.values()
        if entry.benchmark.layout == "per-device" and not entry.workload.image
    ]
    return sorted(chosen, key=lambda entry: -weights[entry.name])


def requirements_of(workload: Workload) -> list[Requirement]:
    source = source_of(workload)
    return [Requirement(pin.line) for pin in Lock.read(source).pins] if source else []


def lacking(workload: Workload, packages: Collection[str]) -> tuple[str, ...]:
    framework = [] if workload.stack == "python" else [workload.stack]
    needed = [*framework, *(canonical(each.name) for each in requirements_of(workload))]
    return tuple(name for name in needed if name not in packages)


def steps(*, accelerated: bool, duration_seconds: float) -> list[Step]:
    """Return every step. Without an accelerator, the tests run in miniature and the benchmarks at `debug` size."""
    packages = {canonical(each.name or "") for each in importlib.metadata.distributions()}
    tests = sorted((ROOT / "tests" / "gpu").glob("test_*.py"))
    tests.sort(key=lambda path: (*FIRST_TESTS, path.stem).index(path.stem))
    pytest = (sys.executable, "-m", "pytest", "--capture=no", "-v", "-m", "gpu" if accelerated else "not gpu")
    test_steps = [Step(path.stem, (*pytest, str(path))) for path in tests]
    targets = [step for step in test_steps if step.name.endswith("_target")]
    benchmarks = [
        BenchmarkStep(
            entry.name,
            (*ORCH, "run", "--runtime", "host"),
            lacking(entry.workload, packages),
            entry=entry,
            duration_seconds=duration_seconds,
        )
        for entry in one_device_benchmarks()
    ]
    weights = scored_weights()
    return [
        Step("doctor", (*ORCH, "doctor", "--runtime", "host")),
        *(step for step in test_steps if step not in targets),
        *(step for step in benchmarks if weights[step.name]),
        *targets,  # They compile for minutes, and a crash in a scored benchmark matters more.
        *(step for step in benchmarks if not weights[step.name]),
    ]
