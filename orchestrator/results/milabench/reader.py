"""Read a milabench run folder, and compute its table by milabench's rules."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from orchestrator import safe_read
from orchestrator.errors import InputError
from orchestrator.files import value_sha256
from orchestrator.results import archive
from orchestrator.results.layout import PLAN
from orchestrator.results.milabench import statistics, warnings
from orchestrator.results.milabench.events import Config, Process, parse
from orchestrator.schema.base import Document, Record
from orchestrator.schema.flags import Flag

LABEL = "A milabench run, scored by milabench's own 2024 rules. Its figures don't compare with orch's."
MAX_FILE_BYTES = 1 << 30
_NOT_RUNS = ("install.", "prepare.")


class Row(Record):
    """One benchmark's row, with the columns of milabench's table and orch's status for it."""

    name: str
    status: Literal["ok", "failed"]
    reason: str | None = None
    fail: int
    n: int
    ngpu: int
    unit: str | None = None
    perf: float | None = None
    ci95: None = None
    """The 95% interval. It is always null, because milabench's rules give none."""
    sem_pct: float | None = None
    std_pct: float | None = None
    peak_memory_mib: float | None = None
    score: float | None = None
    weight: float
    enabled: bool
    flags: tuple[str, ...] = ()
    warnings: tuple[Flag, ...] = ()
    devices: int
    """The number of devices behind the score: one node's for `per_gpu`, and the whole job's for `njobs`."""
    nodes: int
    arguments_sha256: str


class MilabenchRun(Document):
    """A milabench run's table and totals."""

    name: str
    method: Literal["milabench-2024"] = "milabench-2024"
    verdict: Literal["PASS", "FAIL"]
    score: float | None
    failure_rate: float
    """The fraction of the counted processes that failed."""
    machine: dict[str, str] = Field(default_factory=dict)
    label: str = LABEL
    notices: tuple[str, ...] = ()
    """The caveats about the score, and about benchmarks that never ran."""
    dropped_files: tuple[str, ...] = ()
    """The files that milabench's rules count as neither a run nor a failure, each with the reason."""
    benchmarks: tuple[Row, ...]


def holds_run(folder: Path) -> bool:
    """Return whether a folder holds a run of milabench, and not one of orch."""
    return not (folder / PLAN).exists() and next(_data_files(folder), None) is not None


def read_run(folder: Path) -> MilabenchRun:
    """Read every milabench run under a folder, and pool them as `milabench report --runs` does."""
    processes = [_read_process(folder, name) for name in _data_files(folder)]
    by_benchmark: dict[str, list[Process]] = defaultdict(list)
    configs: dict[str, Config] = {}
    for process in processes:
        if process.config and process.whole:
            by_benchmark[process.config.name].append(process)
            configs[process.config.name] = process.config
    if not configs:
        raise InputError(
            f"{folder.name} has {len(processes)} .data files, but none is of a benchmark that started and ended.",
            "Give a folder that `milabench run` wrote, not one of `install` or `prepare`.",
        )
    ordered = sorted(configs.values(), key=lambda config: (config.group or config.name, config.name))
    rows = [_row(config, by_benchmark[config.name]) for config in ordered]
    failure_rate = sum(row.fail for row in rows) / sum(row.n for row in rows)
    unscored = [row.name for row in rows if row.score is None and row.weight and row.enabled]
    return MilabenchRun(
        name=safe_read.text(archive.stem(folder)),
        verdict="PASS" if failure_rate <= statistics.PASSING_FAILURE_RATE else "FAIL",
        score=statistics.total_score((row.score, row.weight * row.enabled) for row in rows),
        failure_rate=failure_rate,
        machine=_machine(next((process.meta for process in processes if process.meta), {})),
        notices=tuple(safe_read.text(text, 2000) for text in warnings.on_run(processes, unscored)),
        dropped_files=tuple(map(safe_read.text, warnings.on_dropped_files(processes))),
        benchmarks=tuple(rows),
    )


def _data_files(folder: Path) -> Iterator[str]:
    for name, plain in archive.walk(folder):
        in_a_run = not any(parent.startswith(_NOT_RUNS) for parent in name.split("/")[:-1])
        if plain and name.endswith(".data") and in_a_run:
            yield name


def _read_process(folder: Path, name: str) -> Process:
    if (file := safe_read.open_plain(folder / name)) is None:
        raise InputError(f"{folder / name} can't be read.", "Check its permissions.")
    with file:
        return parse(name, (line for _, line in safe_read.lines(file, MAX_FILE_BYTES)))


def _row(config: Config, processes: Sequence[Process]) -> Row:
    configs = [process.config for process in processes if process.config]
    failed = [process for process in processes if not process.succeeded]
    flags = tuple(warnings.on_benchmark(processes))
    unit = next((process.unit for process in processes if process.unit), None)
    ngpu = max(each.ngpu for each in configs)
    return Row(
        name=safe_read.text(config.name),
        status="failed" if failed else "ok",
        reason=safe_read.text(failed[0].failure, 90) if failed else None,
        fail=len(failed),
        n=len(processes),
        ngpu=ngpu,
        unit=unit and safe_read.text(unit),
        **asdict(statistics.figures(processes)),
        peak_memory_mib=statistics.peak_memory_mib(processes),
        weight=config.weight,
        enabled=config.enabled,
        flags=tuple(flag.kind for flag in flags),
        warnings=flags,
        devices=max(ngpu, len({each.device for each in configs})),
        nodes=config.num_machines,
        arguments_sha256=value_sha256(config.argv),
    )


def _machine(meta: dict[str, Any]) -> dict[str, str]:
    """Describe the machine from a `meta` event.

    Files from 2023 have no `meta` event, and its keys have changed since.
    """

    def at(value: Any, *keys: str) -> Any:
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    gpus = at(meta, "accelerators", "gpus")
    models = Counter(str(at(gpu, "product")) for gpu in gpus.values()) if isinstance(gpus, dict) else {}
    facts = {
        "Host": at(meta, "os", "nodename"),
        "Devices": ", ".join(f"{count} \N{MULTIPLICATION SIGN} {model}" for model, count in models.items()),
        "Driver": at(meta, "accelerators", "system", "DRIVER_VERSION"),
        "CPU": at(meta, "cpu", "brand"),
        "Cores": at(meta, "cpu", "count"),
        "Kernel": at(meta, "os", "release"),
        "torch": at(meta, "pytorch", "torch"),
        "milabench": at(meta, "milabench", "tag"),
    }
    return {label: safe_read.text(value) for label, value in facts.items() if value}
