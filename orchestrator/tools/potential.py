"""Measure the latency of a FlashCart potential for `orch time-potential`, with a launch for each phase."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any, Literal

from orchestrator import safe_read
from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.catalog import load_workload
from orchestrator.context import Context
from orchestrator.errors import InputError, OrchError
from orchestrator.execution.single_launch import log_of, run_once, scratch_folder
from orchestrator.harness.facts import FACTS
from orchestrator.harness.job import Job
from orchestrator.paths import shipped
from orchestrator.results.diagnosis import unexpected_devices
from orchestrator.schema.base import Document, Record
from orchestrator.schema.environment import RuntimeName
from orchestrator.schema.launch import ExitStatus

Phase = Literal["inference", "training"]

MODELS = ("tiny", "69k", "0.5M", "1.1M", "3.0M", "5.6M")
_COMMAND = ("python", "latency.py")
_MODEL_FACTS = ("versions", "backend", "parameters", "cutoff_angstrom", "atoms", "edges")
_CHECKPOINT_FILES = ("model.pt", "model_config.yaml")


@dataclass(frozen=True, kw_only=True)
class PotentialOptions:
    phases: tuple[Phase, ...]
    warmup: int
    repeat: int
    compile_mode: str | None
    backend: str | None
    model: str
    """The size of the seeded model to time, if there is no checkpoint."""
    cells: int
    """The number of diamond cells along each side, if there is no structure file."""


class Spread(Record):
    mean: float
    std: float
    """The sample standard deviation."""
    median: float

    @classmethod
    def of(cls, values: list[float]) -> Spread:
        return cls(mean=fmean(values), std=stdev(values), median=median(values))


class PhaseTiming(Record):
    ms_per_call: Spread
    us_per_atom: Spread
    first_call_seconds: float
    """The time of the first call, which includes any compilation."""
    peak_memory_mib: float | None
    samples_ms: tuple[float, ...]
    warmup_ms: tuple[float, ...]


class Timing(Document):
    checkpoint: str
    structure: str
    device: str
    runtime: RuntimeName
    versions: dict[str, str]
    dtype: str = "float32"
    tf32: bool = False
    backend: str
    compile_mode: str | None
    parameters: int
    cutoff_angstrom: float
    atoms: int
    edges: int
    warmup: int
    repeat: int
    phases: dict[Phase, PhaseTiming]


def find_inputs(
    model_dir: Path | None, structure: Path | None, settings: PotentialOptions
) -> dict[str, Path]:
    """Return the files that a launch reads. `model_dir` is a training run's folder, or a checkpoint in one."""
    inputs = {"structure": structure} if structure else {}
    if model_dir is None:
        return inputs
    checkpoint = model_dir if (model_dir / "model.pt").is_file() else model_dir / "best"
    if absent := [name for name in _CHECKPOINT_FILES if not (checkpoint / name).is_file()]:
        raise InputError(
            f"{checkpoint} has no {' and no '.join(absent)}.",
            "Give the output folder of flashcart-train, which holds best/ and config.yaml.",
        )
    if "training" not in settings.phases:
        return inputs | {"checkpoint": checkpoint}
    configs = (model_dir / "config.yaml", checkpoint.resolve().parent / "config.yaml")
    if not (config := next((path for path in configs if path.is_file()), None)):
        raise InputError(
            f"{model_dir} has no config.yaml, which holds the training loss.",
            "Add it, or give --phase inference.",
        )
    return inputs | {"checkpoint": checkpoint, "config": config}


def time_potential(
    cluster: Cluster,
    context: Context,
    settings: PotentialOptions,
    inputs: dict[str, Path],
    timeout_seconds: float,
) -> Timing:
    """Time each phase in a launch of its own, on the cluster's first device."""
    environment = cluster.builder(context).provide(load_workload(shipped("workloads") / "atomistic"))
    run = partial(run_once, cluster, environment, _COMMAND, inputs=inputs, timeout_seconds=timeout_seconds)
    facts = {}
    for phase in settings.phases:
        args = {**asdict(settings), "phase": phase, "trains": "training" in settings.phases}
        job = Job(benchmark="time-potential", args=args, seed=0)
        with scratch_folder(context.workspace) as folder:
            ending = run(job, folder, context.progress, doing=f"Timing {phase}")
            facts[phase] = _checked_facts(phase, ending, folder, cluster)
    first, device = facts[settings.phases[0]], cluster.first.machine.devices[0]
    paths = {name: str(path.resolve()) for name, path in inputs.items()}
    return Timing(
        checkpoint=paths.get("checkpoint", f"seeded weights, model {settings.model}"),
        structure=paths.get("structure", f"diamond, {' x '.join([str(settings.cells)] * 3)} cells"),
        device=f"{device.name} ({device.label})",
        runtime=cluster.runtime,
        compile_mode=settings.compile_mode,
        warmup=settings.warmup,
        repeat=settings.repeat,
        phases={phase: _phase_timing(own, settings.warmup) for phase, own in facts.items()},
        **{name: first[name] for name in _MODEL_FACTS},
    )


def _checked_facts(phase: Phase, ending: ExitStatus, folder: Path, cluster: Cluster) -> dict[str, Any]:
    """Return what a phase's launch recorded, or raise unless it ended well, was right and used its own device."""
    facts = safe_read.read_object(folder / FACTS) or {}
    if "refusal" in facts:
        raise InputError(facts["refusal"])
    if ending.status == "oom":
        raise OrchError(
            f"Timing {phase} ran out of memory.", "Give fewer --cells, or a smaller structure or model."
        )
    if ending.status != "ok":
        raise OrchError(f"{log_of(folder, lines=40)}\nTiming {phase} failed. {ending.reason}".lstrip())
    if failed := [check["detail"] for check in facts["checks"] if not check["passed"]]:
        raise OrchError(
            f"The result of {phase} is wrong, so it has no timing. {failed[0]}",
            "Check the weights and the structure.",
        )
    if others := unexpected_devices(cluster.first.machine.devices[:1], facts):
        raise OrchError(
            f"It ran on {others[0]}, which it was not given.", "`orch doctor` checks the passthrough."
        )
    return facts


def _phase_timing(facts: dict[str, Any], warmup: int) -> PhaseTiming:
    every_ms = [1000 * seconds for seconds in facts["call_seconds"]]
    samples_ms = every_ms[warmup:]
    return PhaseTiming(
        ms_per_call=Spread.of(samples_ms),
        us_per_atom=Spread.of([1000 * ms / facts["atoms"] for ms in samples_ms]),
        first_call_seconds=facts["call_seconds"][0],
        peak_memory_mib=facts.get("peak_memory_mib"),
        samples_ms=tuple(samples_ms),
        warmup_ms=tuple(every_ms[:warmup]),
    )
