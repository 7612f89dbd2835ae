"""Define summary.json, the one record from which every report is made."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from orchestrator.schema.base import Document, Record
from orchestrator.schema.fields import Layout
from orchestrator.schema.flags import Flag
from orchestrator.schema.launch import Status
from orchestrator.schema.metric import RATE, Cases, Direction, Interval, MetricEstimate
from orchestrator.schema.plan import ScoreScope

IntervalKind = Literal["trials", "batch-means"]
Verdict = Literal["PASS", "FAIL", "INCOMPLETE", "SKIPPED"]

DEBUG_NOTICE = "Debug size: a functional check, not a hardware result."
TUNED_NOTICE = "Tuned: built on a vendor's own image, with its framework."
_EXIT_CODES: dict[Verdict, int] = {"PASS": 0, "FAIL": 1, "INCOMPLETE": 1, "SKIPPED": 3}


class TrialSummary(Record):
    repeat: int
    attempt: int | None
    """The number of the attempt that counts. It is null if none ended."""
    status: Status
    perf: float | None = None
    score: float | None = None


class Figures(Record):
    """The figures of some launches of one benchmark. Every figure is null unless the status is `ok`."""

    status: Status
    reason: str | None = None
    n: int = 0
    """The number of launches that ended, in the last attempt of each trial."""
    fail: int = 0
    perf: float | None = None
    """The primary metric: the mean of the launches, or for a percentile that of all their observations."""
    ci95: Interval | None = None
    """The 95% interval of `perf`."""
    interval: IntervalKind | None = None
    """The method behind `ci95`: Student's t over trials, or batch means within a single trial."""
    sem_pct: float | None = None
    """The standard error behind `ci95`, as a percentage of `perf`."""
    unsettled_pct: float = 0.0
    """The part of the half-width of `ci95` that allows for thermal drift still to come. Repeats don't lessen it."""
    std_pct: float | None = None
    """The standard deviation of the rates of all samples after warm-up, as a percentage of `perf`."""
    score: float | None = None
    """The primary metric of one node, in its own unit and direction.

    A throughput is summed over the devices for `per-device`, and divided by the nodes of a job for
    `multi-node` (except under scoring 1). A latency or a bus bandwidth is the same as `perf`.
    """
    score_ci95: Interval | None = None
    trials: tuple[TrialSummary, ...] = ()
    """Each trial's figures. A trial that is `ok` keeps them even if another failed."""


class NodeFigures(Figures):
    """One node's part of a benchmark, as a run on that node alone would give it."""

    node: str
    relative: float | None = None
    """The node's speed relative to the median of the nodes that have the same devices. Under 1 is worse."""
    outlier: bool = False
    cause: str | None = None


class GroupFigures(Figures):
    """One group of nodes' part of a `multi-node` benchmark, as a run on that group alone would give it."""

    group: int
    nodes: tuple[str, ...]
    relative: float | None = None
    """The group's speed relative to the median of the groups that have the same devices. Under 1 is worse."""
    outlier: bool = False
    cause: str | None = None


class FabricFault(Record):
    """A node, or a link between nodes, that explains why some pairs of nodes were slow or failed."""

    kind: Literal["node", "link"]
    nodes: tuple[str, ...]
    """The node, or the nodes on one side of the link."""
    others: tuple[str, ...]
    """Their partners in those pairs."""
    pairs: int
    relative: float | None
    """Those pairs' speed relative to the others'. It is null if most of them failed."""

    @property
    def place(self) -> str:
        """Return the name of the node or the link."""
        if self.kind == "node":
            return f"Node {self.nodes[0]}"
        if self.pairs == 1:
            return f"The link between {self.nodes[0]} and {self.others[0]}"
        return f"The link between a group of {len(self.nodes)} nodes ({self.nodes[0]} to {self.nodes[-1]}) and the rest"

    @property
    def finding(self) -> str:
        return "fails" if self.relative is None else f"is {1 - self.relative:.0%} slow"

    def __str__(self) -> str:
        return f"{self.place} {self.finding}" + (f", in {self.pairs} pairs" if self.pairs > 1 else "")


class DeviceLinkFault(Record):
    """A slow link between two devices of a node, or a device whose links to several others are slow."""

    node: str
    device: str
    others: tuple[str, ...]
    one_way: bool = False
    """Whether only the direction from `device` to the other is slow."""
    route: str | None = None
    """What the links pass over, if that is the same for all."""
    relative: float
    """The speed relative to that of sound links of the same route."""

    def place(self, several_nodes: bool) -> str:
        """Return the name of the link or the links."""
        on = f" of {self.node}" if several_nodes else ""
        if len(self.others) > 1:
            return f"Each link between {self.device}{on} and {len(self.others)} others"
        if self.one_way:
            return f"The link from {self.device} to {self.others[0]}{on}"
        return f"The link between {self.device} and {self.others[0]}{on}"

    @property
    def finding(self) -> str:
        return f"is {1 - self.relative:.0%} slow"

    def sentence(self, several_nodes: bool) -> str:
        return f"{self.place(several_nodes)} {self.finding}" + (
            f" for a route over {self.route}" if self.route else ""
        )


class DeviceFigures(Record):
    """One device's part of a `per-device` benchmark."""

    node: str
    index: int
    id: str
    name: str
    status: Status
    perf: float | None = None
    ci95: Interval | None = None
    relative: float | None = None
    """The device's speed relative to the median of the devices of the same model. Under 1 is worse."""
    outlier: bool = False
    cause: str | None = None
    """The cause that the device's telemetry suggests, if it is an outlier."""


class Scaling(Record):
    """A comparison of a multi-node benchmark with its one-node counterpart, the baseline."""

    baseline: str
    nodes: int
    efficiency: float
    """The rate per device, divided by the baseline's. For a bus bandwidth, it is the plain ratio."""


class BenchmarkSummary(Figures):
    """One benchmark's status, figures and warnings, over all its trials."""

    name: str
    workload: str
    layout: Layout
    unit: str
    """The unit of `perf` and `score`."""
    primary: str = RATE
    """The name of the metric that `perf` and `score` hold."""
    better: Direction = "higher"
    weight: float
    size: str
    fingerprint: str
    ngpu: int
    nodes_per_job: int | None = None
    """The job size of a `multi-node` benchmark. Its results compare only with those of the same size."""
    flags: tuple[str, ...] = ()
    """The names of the benchmark's warnings."""
    warnings: tuple[Flag, ...] = ()
    failed_check: str | None = None
    batch_size: int | None = None
    changed_args: tuple[str, ...] = ()
    variant: tuple[str, ...] = ()
    tuned: bool = False
    precision: str | None = None
    tuning: dict[str, str] = Field(default_factory=dict)
    """The settings that were chosen for the device. Where launches differ, their values are joined by `or`."""
    parameters: int | None = None
    transport: str | None = None
    peak_memory_mib: float | None = None
    """The most memory that any one device held."""
    cold_perf: float | None = None
    """The rate before the devices heated up. `perf` is the sustained one."""
    startup_seconds: float | None = None
    compile_seconds: float | None = None
    wall_seconds: float = 0.0
    """The wall time of all the benchmark's trials and attempts."""
    measured_seconds: float | None = None
    """The length of the shortest measured window among the benchmark's launches."""
    steps: int | None = None
    """The number of measured steps, summed over the benchmark's launches."""
    step_seconds: float | None = None
    final_loss: float | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    """The value of each further figure: its statistic if it is declared, or else its mean over steps."""
    estimates: dict[str, MetricEstimate] = Field(default_factory=dict)
    """Each declared metric in full, and the rate unless it is all that is scored. The primary one is first."""
    cases: Cases | None = None
    """What the cases in `estimates` differ in, if there are any."""
    share_of_peak: float | None = None
    mfu: float | None = None
    power_watts: float | None = None
    """The mean power draw of one launch's devices."""
    joules_per_unit: float | None = None
    scaling: Scaling | None = None
    nodes: tuple[NodeFigures, ...] = ()
    """Each node's figures. A `multi-node` benchmark has none, since its nodes work as one."""
    groups: tuple[GroupFigures, ...] = ()
    """The figures of each group of nodes that ran a job of a `multi-node` benchmark."""
    fabric_faults: tuple[FabricFault, ...] = ()
    """The slow or failing nodes and links that a `paired` benchmark found, the worst first."""
    link_faults: tuple[DeviceLinkFault, ...] = ()
    """The slow links within nodes that a benchmark of `device_pairs` found, the worst first."""
    devices: tuple[DeviceFigures, ...] = ()
    logs: tuple[str, ...] = ()
    """The paths of the launches' logs, relative to the run's folder, with the failures first."""

    @property
    def tuning_text(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.tuning.items())

    @property
    def case_names(self) -> frozenset[str]:
        """Return the cases that a result must share to compare with this one. A search for the best has none."""
        if self.cases and self.cases.limits:
            return frozenset()
        return frozenset(case for metric in self.estimates.values() for case in metric.cases)


class Score(Record):
    """The weighted geometric mean of benchmark scores."""

    score: float | None = None
    """The score. It is null unless every weighted benchmark is `ok`."""
    score_ci95: Interval | None = None
    score_interval: IntervalKind | None = None
    partial_score: float | None = None
    """The same mean over only the weighted benchmarks that are `ok`, given when `score` is null."""
    missing: tuple[str, ...] = ()
    """The weighted benchmarks that `partial_score` leaves out."""
    score_set: str | None = None
    """A hash of the names, weights, fingerprints and job sizes covered. Only scores of one set compare."""


class NamedScore(Record):
    """One of the suite's named scores. It is whole or absent, and never partial."""

    name: str
    description: str = ""
    per: ScoreScope
    score: float | None = None
    """The score. It is null unless all its benchmarks are `ok`."""
    score_ci95: Interval | None = None
    score_interval: IntervalKind | None = None
    score_set: str | None = None
    """A hash of what the score covers. Two scores compare only if they have the same hash."""
    missing: tuple[str, ...] = ()
    """The score's benchmarks that have no result."""


class Standing(Record):
    """The standing of a node or a device among others like it, over all benchmarks."""

    node: str
    relative: float | None = None
    """The geometric mean of its rates, each divided by the median rate of the others like it."""
    failed: tuple[str, ...] = ()
    """The benchmarks that failed on it."""
    outlier: bool = False
    cause: str | None = None


class NodeStanding(Standing, Score):
    """A node's standing, with its score over the benchmarks that run on one node."""


class DeviceStanding(Standing):
    index: int
    id: str
    name: str


class _Audited(Record):
    """The key that leads a summary. pydantic writes the fields of a model's last base first."""

    audit_failures: tuple[str, ...] = ()
    """The reasons that the run fails its audit, if `orch report` found any. The verdict is then FAIL."""


class Summary(Score, Document, _Audited):
    """The contents of summary.json: a run's verdict and scores, and each benchmark's figures."""

    run_id: str
    method: int
    """The version of the statistics."""
    scoring: int = 1
    """The version of the scoring rules."""
    scores: tuple[NamedScore, ...] = ()
    verdict: Verdict
    """The run's verdict: FAIL with any failure, else INCOMPLETE if it stopped early, SKIPPED if nothing ran."""
    failure_rate: float
    """The fraction of the launches that ended which failed."""
    suite: str | None = None
    size: str
    seed: int
    repeats: int
    tuned: bool = False
    notices: tuple[str, ...] = ()
    """The caveats that every reader of these figures must be shown."""
    hardware: tuple[Flag, ...] = ()
    """The flags on the machine itself: cards that are lost or worn, and parts unlike their siblings."""
    benchmarks: tuple[BenchmarkSummary, ...]
    nodes: tuple[NodeStanding, ...] = ()
    """The nodes' standings, fastest first. The list is empty if there is only one node."""
    devices: tuple[DeviceStanding, ...] = ()
    """The devices' standings, fastest first. The list is empty if there is only one device."""

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]

    def named_score(self, name: str) -> NamedScore | None:
        """Return the named score, or None if the suite defines none of that name."""
        return next((score for score in self.scores if score.name == name), None)

    def benchmark(self, name: str) -> BenchmarkSummary | None:
        return next((benchmark for benchmark in self.benchmarks if benchmark.name == name), None)
