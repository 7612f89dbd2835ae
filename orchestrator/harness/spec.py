"""Define the settings of one launch, as the host writes them to the file that `ORCH_JOB` names."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from orchestrator.harness.facts import merge_facts


@dataclass(frozen=True, kw_only=True)
class Measure:
    """The settings that decide how long the meter measures.

    It stops once it has `min_seconds` and `min_steps` and the rate is known to within `target_error`, or else
    at `max_seconds`.
    """

    min_seconds: float = 30.0
    min_steps: int = 20
    max_seconds: float = 180.0
    target_error: float = 0.01
    """Half the width of the rate's 95% confidence interval, as a fraction of the rate."""
    duration_seconds: float | None = None
    """If set, measure for exactly this long, whatever the error, as a burn-in does."""
    max_heat_seconds: float = 0.0
    """The longest that devices run the workload to heat up before measuring begins."""
    steps: int | None = None
    """If set, stop after exactly this many steps. That shows whether a workload runs, not how fast."""
    wanted_observations: dict[str, int] = field(default_factory=dict)
    """How many raw values each name's percentiles need. The meter waits for them if they fit in its time."""
    needed_observations: dict[str, int] = field(default_factory=dict)
    """The same for the primary metric, for which a `debug` launch too measures for up to three minutes."""

    @classmethod
    def for_size(
        cls,
        size: str,
        accelerator: bool,
        target_error: float | None = None,
        duration_seconds: float | None = None,
    ) -> Measure:
        """Return the settings for a benchmark size.

        `debug` runs for about a second, as a functional check. Only accelerators are heated.
        """
        if size.lower() == "debug":
            measure = cls(min_seconds=0.8, max_seconds=1.2)
        else:
            measure = cls(max_heat_seconds=300.0 if accelerator else 0.0)
        target_error = target_error or measure.target_error
        return replace(measure, target_error=target_error, duration_seconds=duration_seconds)

    @property
    def limit_seconds(self) -> float:
        """Return the longest time that measuring can take."""
        return self.duration_seconds or self.max_seconds

    @property
    def worst_case_seconds(self) -> float:
        """Return the longest time that heating and measuring can take together.

        Start-up and waiting for the launches on other devices come on top.
        """
        return self.max_heat_seconds + self.limit_seconds


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """The benchmark, arguments and devices of one launch, with methods to record facts and checks."""

    benchmark: str
    args: dict[str, Any]
    """The benchmark's arguments at this size, from workload.yaml and `--set`."""
    seed: int
    run_id: str = ""
    launch: str = ""
    size: str = "debug"
    layout: str = "per-device"
    arch: str = "cpu"
    device_ids: tuple[str, ...] = ()
    """The IDs of this launch's devices on this node. The program sees them as devices 0 to n - 1."""
    nodes: int = 1
    node_rank: int = 0
    threads: int = 1
    """How many CPU threads each rank may use."""
    loader_workers: int = 1
    """How many data loader workers each rank may start."""
    compile: bool = False
    """Whether the model is to be compiled, as `--compile` asks."""
    checks: bool = True
    """Whether the harness checks that the results are correct."""
    data_dir: str | None = None
    """The folder of the benchmark's data set, if it has one."""
    folders: dict[str, str] = field(default_factory=dict)
    """The paths of the site's folders that the benchmark names, by those names."""
    weights_dir: str | None = None
    """The folder of the pretrained weights. If None, the model starts from seeded weights."""
    measure: Measure = field(default_factory=Measure)
    handshake: bool = False
    """Whether it measures at the same time as other launches, and so waits for orch's `go` and `stop` files."""

    @classmethod
    def load(cls) -> Self:
        """Return this launch's job, read from the file that `ORCH_JOB` names. Unknown keys are ignored."""
        given = _known(cls, json.loads(_path_from("ORCH_JOB").read_text(encoding="utf-8")))
        given["device_ids"] = tuple(given.get("device_ids", ()))
        given["measure"] = Measure(**_known(Measure, given.get("measure", {})))
        return cls(**given)

    @property
    def results_dir(self) -> Path:
        """Return the folder for this launch's output, which `ORCH_RESULTS` names."""
        return _path_from("ORCH_RESULTS")

    @property
    def rank(self) -> int:
        return int(os.environ.get("RANK", "0"))

    @property
    def local_rank(self) -> int:
        return int(os.environ.get("LOCAL_RANK", "0"))

    @property
    def world_size(self) -> int:
        return int(os.environ.get("WORLD_SIZE", "1"))

    def record(self, **facts: Any) -> None:
        """Add facts about this launch, such as `parameters=...`, to facts.json.

        `Facts` lists the keys that orch reads. Only the first rank on each node writes; on the others this
        does nothing.
        """
        if self.local_rank == 0:
            merge_facts(self.results_dir, facts)

    def check(self, name: str, passed: bool, detail: str = "") -> None:
        """Record whether a correctness check passed. Any rank may call it.

        One failure makes the result invalid, even if the same check passes later.
        """
        merge_facts(self.results_dir, {"checks": [{"name": name, "passed": bool(passed), "detail": detail}]})


def _known(cls: type[JobSpec | Measure], given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(cls) if field.name in given}


def _path_from(variable: str) -> Path:
    if not os.environ.get(variable):
        raise SystemExit(
            f"{variable} is not set. This program is a workload: start it with `orch run --workloads DIR`."
        )
    return Path(os.environ[variable])
