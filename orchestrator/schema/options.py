"""Define the options of `orch run`, in three groups: what to run, how to measure it, and where."""

from __future__ import annotations

from pydantic import Field

from orchestrator.harness.redaction import HIDDEN, is_tuning
from orchestrator.schema.base import Record
from orchestrator.schema.environment import BuildOptions


class SelectOptions(Record):
    """The options that choose which benchmarks to run."""

    config: str | None = None
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    workload_dirs: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()


class MeasureOptions(Record):
    """The options that say how to measure. One that is None takes the suite's or orch's default."""

    env: dict[str, str] = Field(default_factory=dict)
    """The variables of every launch. A hidden one has `***` for its value."""
    public_env: tuple[str, ...] = ()
    """The names of the variables that the user declared public."""
    size: str | None = None
    repeats: int | None = None
    seed: int | None = None
    target_error: float | None = None
    duration_seconds: float | None = None
    compile: bool = False
    checks: bool = True
    pretrained: bool = False
    auto_batch: bool = False
    all_pairs: bool = False
    retries: int = 0
    timeout_seconds: float | None = None
    startup_timeout_seconds: float | None = None
    stall_timeout_seconds: float | None = None

    @property
    def shown_env(self) -> dict[str, str]:
        """Return the variables as a report may show them. Release 0.1.0 stored values that are hidden today."""
        return {
            name: value if name in self.public_env or is_tuning(name, value) else HIDDEN
            for name, value in self.env.items()
        }


class ClusterOptions(Record):
    """The options that choose nodes, devices and runtime. Only the job size carries over to `--like` and kits."""

    arch: str | None = None
    platform: str | None = None
    runtime: str = "auto"
    build: BuildOptions = Field(default_factory=BuildOptions)
    devices: tuple[str, ...] = ()
    cpu_devices: int | None = None
    memory_limit_mib: int | None = None
    shm_mib: int | None = None
    nodes_per_job: int | None = None
    """The nodes in each job of a multi-node benchmark. By default one job has them all."""
    folders: dict[str, str] = Field(default_factory=dict)
    """The paths of the site's folders, by the names that workloads give them."""
    hosts: tuple[str, ...] = ()
    system: str | None = None
    ssh_config: str | None = None
    remote_base: str | None = None
    kube_context: str | None = None
    namespace: str | None = None
    node_selector: str | None = None
    gpu_resource: str | None = None
    rdma_resources: tuple[str, ...] = ()
    tolerations: tuple[str, ...] = ()
    pod_template: str | None = None
    pod_timeout_seconds: float | None = None
