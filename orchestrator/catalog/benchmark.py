"""Define and validate one benchmark's entry in a workload.yaml."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from orchestrator.catalog import readers
from orchestrator.catalog.likely import LikelyDefinition
from orchestrator.catalog.metrics import (
    CasesDefinition,
    MetricDefinition,
    Pattern,
    require_rate,
    value_sources,
)
from orchestrator.catalog.secret_args import PublicArguments
from orchestrator.errors import suggestion
from orchestrator.harness.percentiles import min_observations
from orchestrator.harness.spec import Measure
from orchestrator.schema.fields import (
    Amount,
    AnyCase,
    Arguments,
    Layout,
    Name,
    OneOrMore,
    Seconds,
    UserModel,
)
from orchestrator.schema.metric import RATE, AcrossDevices
from orchestrator.schema.tool import ReaderName, Tool

Capability = Literal["accelerator", "fp64", "tf32", "bf16", "fp8", "mxfp8", "fp4"]
FolderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$", max_length=40)]
_OR_PATH = BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)


def _is_absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not an absolute path. Write it in full, or give it with --folder.")
    return path


class Sized(UserModel):
    """A program's arguments, and what each size changes in them."""

    args: PublicArguments = Field(default_factory=dict)
    """Handed to the program in its job file."""
    sizes: dict[Name, PublicArguments] = Field(default_factory=dict)
    """Each key replaces that of `args`. Without sizes, any size will do."""

    def has_size(self, size: str) -> bool:
        return not self.sizes or size in self.sizes

    def args_at(self, size: str) -> Arguments:
        return {**self.args, **self.sizes.get(size, {})}


class Pretrained(UserModel):
    """Real weights that `--pretrained` puts in place of seeded ones."""

    repository: str
    """The model's name on Hugging Face."""
    gated: bool = False
    files: OneOrMore[str] = ("*.json", "*.safetensors")
    """Globs of the files to fetch."""


class Folder(UserModel):
    """A folder of the site's, which a launch gets without its being copied. A bare path is a read-only one."""

    path: Annotated[str, AfterValidator(_is_absolute)] | None = None
    """Where it is on every node. `--folder NAME=PATH` replaces this."""
    scratch: bool = False
    """Whether each launch gets a new, empty, writable folder there, in place of the folder itself read-only."""
    skip_without: bool = False
    """Whether the benchmark is skipped if the folder has no path. Otherwise the run is refused."""


class Benchmark(Sized):
    """A named setting of a workload."""

    description: str = ""
    differences: str = ""
    """Where it departs from the benchmark of the same name in another suite."""
    tags: OneOrMore[Name] = ()
    layout: Annotated[Layout, AnyCase] = "per-device"
    paired: bool = False
    """Whether a multi-node benchmark runs on many pairs of nodes at once, to find a slow node or link."""
    launcher: Annotated[Literal["torchrun", "none"], AnyCase] | None = None
    """How several ranks start. The default is torchrun on the torch stack, unless the layout is per-device."""
    unit: Annotated[str, AfterValidator(require_rate)] = "units/s"
    """The unit of its rate."""
    is_model: bool = True
    """False for a test of bare arithmetic, whose share of the peak is not an MFU."""
    across_devices: Annotated[AcrossDevices, AnyCase] = "sum"
    """Whether a node's rate is the `sum` of its devices' shares. A collective's bus bandwidth is a `mean`."""
    scales_from: Name | None = None
    """For a `multi-node` benchmark, the one-node benchmark that its scaling efficiency is measured against."""
    host_bound: str = ""
    """Why the host sets its pace whatever the device, if it does so by the benchmark's nature."""
    runs_kernels: bool | None = None
    """Whether its work is kernels on the accelerator, unlike a copy. By default it is, unless its stack is `python`."""
    heats: bool = False
    """Whether a benchmark with `brief_seconds` heats its accelerators first. Every other benchmark does."""
    brief_seconds: Seconds | None = None
    """The shortest time that each case measures for, in place of 30 s. It then heats only if `heats` is true."""
    all_cores: bool = False
    """Whether its launch gets all of the node's cores, and not only those beside its devices."""
    metrics: Annotated[dict[Name, MetricDefinition], Field(max_length=32)] = Field(default_factory=dict)
    """Further figures that it reports, such as latencies."""
    primary: Name = RATE
    """The metric that is scored."""
    cases: CasesDefinition | None = None
    """What its cases differ in, if one launch measures several."""
    reader: Annotated[ReaderName, AnyCase] | None = None
    """The built-in reader of its output, which also defines its metrics."""
    checks: Annotated[dict[Name, Pattern], Field(max_length=32)] = Field(default_factory=dict)
    """By name, the regular expressions that the output of a correct run matches."""
    folders: dict[FolderName, Annotated[Folder, _OR_PATH]] = Field(default_factory=dict)
    """The site's folders that it uses."""
    weight: Amount = 1
    min_devices: Annotated[int, Field(ge=1)] = 1
    devices_divide: dict[Name, Annotated[int, Field(ge=1)]] = Field(default_factory=dict)
    """By size: how many parts, such as experts, its devices must share evenly."""
    requires: OneOrMore[Annotated[Capability, AnyCase]] = ()
    """It is skipped on devices that lack one of these."""
    size_aliases: dict[Name, Name] = Field(default_factory=dict)
    """Other names for its sizes."""
    memory_gib: dict[Name, Amount] = Field(default_factory=dict)
    """By size: the memory that each device needs, however many there are."""
    sharded_memory_gib: dict[Name, Amount] = Field(default_factory=dict)
    """By size: further memory, which is divided among the devices."""
    dataset: Name | None = None
    """One of the workload's data sets, mounted read-only at the job's `data_dir`."""
    pretrained: dict[Name, Pretrained] = Field(default_factory=dict)
    """By size: the real weights that fit it, mounted read-only at the job's `weights_dir`."""
    timeout_seconds: Seconds | None = None
    likely: dict[Name, LikelyDefinition] = Field(default_factory=dict)
    """By size: how long its start-up, compilation and cases are likely to take."""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_its_tool(cls, data: Any) -> Any:
        written = {str(key).lower(): value for key, value in data.items()} if isinstance(data, dict) else {}
        if (reader := str(written.get("reader")).strip().lower()) in readers.DEFAULTS:
            return readers.with_defaults(written, reader)
        if (
            isinstance(metrics := written.get("metrics"), dict)
            and len(metrics) == 1
            and not written.get("primary")
        ):
            [(name, metric)] = metrics.items()
            if isinstance(metric, dict) and metric.keys() & {"pattern", "json_path"}:
                return written | {"primary": name}
        return data

    @model_validator(mode="after")
    def _tool_can_be_read(self) -> Self:
        if self.tool is None:
            if (
                self.checks
                or (self.cases and self.cases.json_path)
                or any(m.scale != 1 for m in self.metrics.values())
            ):
                raise ValueError(
                    "`checks`, `scale` and the cases' `json_path` are for a tool's output. "
                    "Give it a `reader`, or a metric with a `pattern` or a `json_path`."
                )
        elif RATE in self.metrics:
            raise ValueError(
                f"`{RATE}` is kept for the rate of samples. Give the tool's metric another name."
            )
        elif self.primary == RATE:
            raise ValueError(f"a tool has no rate. Add `primary:` with one of {', '.join(self.metrics)}.")
        return self

    @model_validator(mode="after")
    def _layout_fits(self) -> Self:
        if self.paired and self.layout != "multi-node":
            raise ValueError("`paired` is for pairs of nodes. Add `layout: multi-node`.")
        if self.cases and self.cases.device_pairs and (self.layout != "all-devices" or self.primary != RATE):
            raise ValueError(
                "`device_pairs` is for the rates within a node. Add `layout: all-devices`, and no `primary`."
            )
        if self.all_cores and self.layout == "per-device":
            raise ValueError(
                "copies on several devices can't each have `all_cores`. Add `layout: all-devices`."
            )
        return self

    @model_validator(mode="after")
    def _sizes_exist(self) -> Self:
        named = [*self.size_aliases.values(), *self.memory_gib, *self.sharded_memory_gib, *self.pretrained]
        for size in (*named, *self.likely, *self.devices_divide):
            if not self.has_size(size):
                raise ValueError(f"{size!r} is not one of its sizes. {suggestion(size, self.sizes)}")
        for size, likely in self.likely.items():
            for name in set(likely.arguments) - (args := self.args_at(size)).keys():
                raise ValueError(f"`likely` names {name!r}, which is no argument. {suggestion(name, args)}")
        return self

    @model_validator(mode="after")
    def _cases_fit_its_metrics(self) -> Self:
        if self.cases:
            self.cases.require_metrics(self.metrics, self.primary)
            for size in self.sizes or [""]:
                self.cases.planned(self.args_at(size))
        return self

    @model_validator(mode="after")
    def _primary_can_be_scored(self) -> Self:
        if RATE in self.metrics:
            raise ValueError(f"the name {RATE!r} is taken by its units over seconds. Rename that metric.")
        if self.primary == RATE:
            return self
        if self.primary not in self.metrics:
            hint = suggestion(self.primary, self.metrics, "Define it under `metrics`.")
            raise ValueError(f"its primary metric, {self.primary!r}, is not one of its metrics. {hint}")
        if self.metrics[self.primary].better is None:
            raise ValueError(
                f"its primary metric, {self.primary}, has no direction. Add `better: lower` or `better: higher`."
            )
        return self

    @property
    def tool(self) -> Tool | None:
        """Return how its metrics are read from its output, or None if its program writes samples."""
        if not (self.reader or any(metric.pattern or metric.json_path for metric in self.metrics.values())):
            return None
        return Tool(
            reader=self.reader,
            sources=value_sources(self.metrics, has_reader=bool(self.reader)),
            case_path=self.cases.json_path if self.cases else None,
            checks=self.checks,
        )

    @property
    def planned_metrics(self) -> dict[str, Any]:
        """Return the fields of its entry in a plan that say what its figures mean."""
        return {
            "metrics": tuple(metric.planned(name) for name, metric in self.metrics.items()),
            "primary": self.primary,
            "is_model": self.is_model,
            "across_devices": self.across_devices,
            "scales_from": self.scales_from,
            "cases": self.cases and self.cases.planned(),
            "tool": self.tool,
        }

    def with_observations(self, measure: Measure) -> Measure:
        """Return the meter's settings, with how many observations its percentiles need."""
        wanted: dict[str, int] = {}
        needed: dict[str, int] = {}
        for metric in self.planned_metrics["metrics"]:
            if metric.quantile:
                count = min_observations(metric.quantile)
                wanted[metric.source] = max(count, wanted.get(metric.source, 0))
                needed |= {metric.source: count} if metric.name == self.primary else {}
        return replace(measure, wanted_observations=wanted, needed_observations=needed)
