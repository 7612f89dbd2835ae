"""Define plan.json, which says what a run set out to do, and env.json, which says what it ran on."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from orchestrator import safe_read
from orchestrator.hardware.machine import Machine
from orchestrator.harness.spec import Measure
from orchestrator.schema.base import Document, Record
from orchestrator.schema.environment import Environment, Target
from orchestrator.schema.fields import Layout
from orchestrator.schema.metric import RATE, AcrossDevices, Cases, Metric, is_time
from orchestrator.schema.request import Request
from orchestrator.schema.tool import Tool

SCORING = 2
"""The scoring rules of new runs. Under version 1, a multi-node benchmark scored the rate of its whole job."""
ScoreScope = Literal["device", "node"]
TrialKey = tuple[str, int, int]
"""The key of a trial: its benchmark, its repeat and its group."""


class Limits(Record):
    """A launch's time limits: until its first sample, between samples, and in all."""

    startup_seconds: float
    stall_seconds: float
    total_seconds: float


class LikelyTime(Record):
    """How long the parts of a launch are likely to take. Where one is null, orch's usual allowance applies."""

    startup_seconds: float | None = None
    compile_seconds: float | None = None
    cases: int = 1
    case_seconds: float | None = None


class PlannedBenchmark(Record):
    """A benchmark with all its settings resolved for one run."""

    name: str
    workload: str
    description: str = ""
    tags: tuple[str, ...] = ()
    layout: Layout
    unit: str
    """The unit of the rate."""
    is_model: bool = True
    """Whether its share of the arithmetic peak is an MFU."""
    host_bound: str = ""
    """Why the host sets its pace whatever the device, if it does so by the benchmark's nature."""
    runs_kernels: bool = False
    """Whether an idle accelerator earns it the flag `host-bound`. It is false in plans from before that flag."""
    across_devices: AcrossDevices = "sum"
    """Whether a node's rate is the sum of its devices' shares, or that of each of them."""
    scales_from: str | None = None
    """The one-node benchmark that its scaling efficiency is measured against."""
    metrics: tuple[Metric, ...] = ()
    primary: str = RATE
    """The name of the metric that is scored."""
    cases: Cases | None = None
    tool: Tool | None = None
    """How its metrics are read from its output, if it writes no samples."""
    weight: float
    size: str
    args: dict[str, Any]
    changed_args: tuple[str, ...] = ()
    """The arguments that `--set`, the suite or `--auto-batch` changed from the catalog's."""
    variant: tuple[str, ...] = ()
    """The variants that apply to the benchmark, out of `compile` and `pretrained`."""
    fingerprint: str
    fingerprint_parts: dict[str, str] = Field(default_factory=dict)
    """A short hash of each file and setting that the fingerprint covers. It is empty in plans of orch 0.1.0."""
    image_digest: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """The content of the image that its workload names, if it names one and orch could get it."""
    ngpu: int
    """The number of devices that work on one copy of the benchmark."""
    paired: bool = False
    """Whether it runs on many pairs of nodes at once, to find a slow node or link."""
    nodes_per_job: int | None = Field(default=None, ge=1)
    """The number of nodes in each job of a `multi-node` benchmark.

    It is null for other layouts, and in plans of scoring 1.
    """
    measure: Measure
    limits: Limits
    likely: LikelyTime = Field(default_factory=LikelyTime)
    skipped: str | None = None
    """The reason that the benchmark can't run here, and what would work. It is null if it can run."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_old_plan(cls, data: Any) -> Any:
        """Fill in what orch 0.1.0 did not store, because it took it from the unit and the name."""
        if not isinstance(data, dict) or "across_devices" in data:
            return data
        name, layout = str(data.get("name")), data.get("layout")
        is_bus = str(data.get("unit")).endswith("B/s") and layout != "per-device"
        scales = layout == "multi-node" and name.endswith("-nodes")
        baseline = name.removesuffix("-nodes") + "-gpus" if scales else None
        implied = {"across_devices": "mean" if is_bus else "sum", "scales_from": baseline}
        return {**implied, "is_model": "flop" not in str(data.get("unit")).lower(), **data}

    @model_validator(mode="after")
    def _primary_is_declared(self) -> Self:
        is_rate = self.primary == RATE and not self.tool
        if not is_rate and not any(m.name == self.primary and m.better for m in self.metrics):
            raise ValueError(f"the primary metric of {self.name} is not one of its metrics with a direction")
        return self

    @property
    def tests_device_pairs(self) -> bool:
        """Return whether its cases are the links between a node's devices."""
        return bool(self.cases and self.cases.device_pairs)

    @model_validator(mode="after")
    def _limits_are_on_its_metrics(self) -> Self:
        if self.cases and not self.cases.limits.keys() <= {metric.name for metric in self.metrics}:
            raise ValueError(f"{self.name} has a limit on something that is not one of its metrics")
        return self

    @property
    def seeks_best_case(self) -> bool:
        """Return whether each launch chooses its own cases, and is scored by its fastest within the limits."""
        return bool(self.cases and self.cases.limits)

    @property
    def longest_seconds(self) -> float:
        """Return the longest that a launch can measure for. A tool decides that itself, within its time limit."""
        return self.limits.total_seconds if self.tool else self.measure.limit_seconds

    @property
    def all_metrics(self) -> dict[str, Metric]:
        """Return its declared metrics and its rate by name, with the primary one first."""
        rate = Metric(
            name=RATE,
            unit=self.unit,
            better="higher",
            statistic="rate",
            across_devices=self.across_devices,
        )
        every = self.metrics if self.tool else (rate, *self.metrics)
        return {m.name: m for m in sorted(every, key=lambda m: m.name != self.primary)}

    @property
    def primary_metric(self) -> Metric:
        """Return the metric that is scored."""
        return self.all_metrics[self.primary]

    @property
    def meaning(self) -> dict[str, object]:
        """Return the definitions of its metrics. Two results compare only if these agree."""
        return {
            "primary": self.primary,
            "cases.primary": self.cases and self.cases.primary,
            "cases.limits": self.cases.limits or None if self.cases else None,
            **{
                f"{name}.{key}": value
                for name, metric in self.all_metrics.items()
                for key, value in metric.model_dump(exclude={"name"}).items()
            },
        }

    @property
    def scores_a_time_as_a_rate(self) -> bool:
        """Return whether its rate has a unit such as `ms`, which orch 0.1.0 let pass."""
        return self.primary == RATE and is_time(self.unit)


class PlannedScore(Record):
    """A named score: the weighted geometric mean of a fixed list of benchmarks."""

    name: str
    description: str = ""
    per: ScoreScope = "node"
    """Whether it is the score of one node, or of one device."""
    weights: dict[str, float]
    """The weight of each benchmark. If the plan lacks or skips one of them, the score is absent."""


class PlannedLaunch(Record):
    node: str
    positions: tuple[int, ...]
    """The devices' positions in the node's list, so that a run can resume on others of the same model."""


class PlannedTrial(Record):
    """A set of launches that start and end together. In a multi-node trial, the first reports for all."""

    benchmark: str
    repeat: int
    """The repeat's number, counted from 1."""
    group: int = 0
    """The number of this multi-node job within its repeat, counted from 0. Groups may share nodes."""
    round: int | None = None
    """The groups of a `paired` benchmark that have the same round run at the same time."""
    launches: tuple[PlannedLaunch, ...]

    @property
    def turn(self) -> tuple[str, int, int]:
        """Return a key that is the same for all the trials that run at the same time."""
        return self.benchmark, self.repeat, self.group if self.round is None else self.round

    @property
    def key(self) -> TrialKey:
        """Return the key that identifies this trial within its plan."""
        return self.benchmark, self.repeat, self.group


class Plan(Document):
    """The contents of plan.json: the benchmarks that a run set out to measure, and their trials."""

    run_id: str
    created_unix_seconds: float
    command: tuple[str, ...] = ()
    request: Request = Field(default_factory=Request)
    suite: str | None = None
    size: str
    seed: int
    repeats: int
    repeats_wanted: int | None = Field(default=None, le=1000)
    """The number of repeats that was asked for, if the time budget left room for fewer."""
    method: int
    """The version of the statistics."""
    scoring: int = 1
    """The version of the scoring rules."""
    scores: tuple[PlannedScore, ...] = ()
    """The suite's named scores."""
    target: Target
    runtime: str
    benchmarks: tuple[PlannedBenchmark, ...]
    trials: tuple[PlannedTrial, ...]
    """The trials, in the order in which they run."""

    @model_validator(mode="after")
    def _jobs_have_one_size(self) -> Self:
        sizes = {b.name: b.nodes_per_job for b in self.benchmarks if b.layout == "multi-node"}
        for trial in self.trials:
            if trial.benchmark in sizes:
                size = sizes[trial.benchmark] = sizes[trial.benchmark] or len(trial.launches)
                if size != len(trial.launches):
                    raise ValueError(f"not every job of {trial.benchmark} has {size} nodes")
        return self

    @property
    def shown_command(self) -> list[str]:
        """Return the command line without the variables' values that release 0.1.0 stored, and today's hides."""
        words = list(self.command)
        for name, shown in self.request.shown_env.items():
            words = [word.replace(f"{name}={self.request.env[name]}", f"{name}={shown}") for word in words]
        return words

    def nodes_per_job(self, name: str) -> int | None:
        """Return a multi-node benchmark's job size, in a plan of any age. Other layouts have none."""
        if (benchmark := self.benchmark(name)).layout != "multi-node":
            return None
        sizes = (len(trial.launches) for trial in self.trials if trial.benchmark == name)
        return next(sizes, benchmark.nodes_per_job)

    @property
    def job_size(self) -> int | None:
        """Return the number of nodes in each multi-node job, if the plan runs any."""
        sizes = (self.nodes_per_job(b.name) for b in self.benchmarks if not (b.skipped or b.paired))
        return next(filter(None, sizes), None)

    def is_scored(self, name: str) -> bool:
        """Return whether a benchmark counts in the run's score or in a named one."""
        return self.benchmark(name).weight > 0 or any(name in score.weights for score in self.scores)

    def benchmark(self, name: str) -> PlannedBenchmark:
        return next(benchmark for benchmark in self.benchmarks if benchmark.name == name)

    def with_repeats(self, repeats: int) -> Plan:
        wanted = self.repeats_wanted or self.repeats
        first_pass = [trial for trial in self.trials if trial.repeat == 1]
        trials = tuple(
            trial.model_copy(update={"repeat": n + 1}) for n in range(repeats) for trial in first_pass
        )
        changes = {
            "repeats": repeats,
            "repeats_wanted": wanted if repeats < wanted else None,
            "trials": trials,
        }
        return self.model_copy(update=changes)

    def in_full(self) -> Plan:
        """Return the plan with the repeats that a time budget left out put back."""
        return self.with_repeats(self.repeats_wanted) if self.repeats_wanted else self


class NodeRecord(Record):
    name: str
    machine: Machine
    engine: str | None = None
    """The container engine and its version."""
    folders: dict[str, str] = Field(default_factory=dict)
    """The type of the file system under each of the site's folders that the run used, by path."""


class Provenance(Document):
    """The contents of env.json: the hardware and the software that a run used."""

    orch_version: str
    orch_commit: str | None = None
    python: str
    nodes: tuple[NodeRecord, ...]
    absent_nodes: dict[str, str] = Field(default_factory=dict)
    """Why each node that was asked for could not be used at the start. With any, the run fails."""
    environments: dict[str, Environment] = Field(default_factory=dict)
    """The environment of each workload that was built."""
    weights: dict[str, str] = Field(default_factory=dict)
    """The repository and the hash of each benchmark's weights, under `--pretrained`."""
    peaks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """The datasheet peaks that were used, with their sources, by device name."""
    launch_variables: dict[str, str] = Field(default_factory=dict)
    """The variables that orch sets in each launch for the vendor's runtime, unless `--env` sets them."""

    @property
    def release(self) -> str:
        """Return the orch that made the run, in words such as "orch 0.1.0 (commit 09573f3bca5a)"."""
        commit = f" (commit {safe_read.text(self.orch_commit[:12])})" if self.orch_commit else ""
        return f"orch {safe_read.text(self.orch_version, 40)}{commit}"

    @property
    def folders(self) -> list[str]:
        """Return each of the site's folders that the run used, with its type of file system."""
        return sorted({f"{path} ({kind})" for node in self.nodes for path, kind in node.folders.items()})
