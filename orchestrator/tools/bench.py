"""Take a few training steps of a benchmark or of a user's model file for `orch bench`, and judge them."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict

from orchestrator import safe_read
from orchestrator.backends.cluster import Cluster
from orchestrator.catalog.catalog import Catalog, CatalogEntry
from orchestrator.catalog.workload import Workload
from orchestrator.context import Context
from orchestrator.errors import InputError, OrchError, UnknownNameError, suggestion
from orchestrator.execution.single_launch import log_of, run_once, scratch_folder
from orchestrator.harness import Job, Measure
from orchestrator.harness.facts import FACTS
from orchestrator.paths import shipped
from orchestrator.report import escape
from orchestrator.schema.base import Document, Record
from orchestrator.schema.environment import Environment
from orchestrator.schema.fields import UserModel
from orchestrator.schema.yaml_file import read_model
from orchestrator.terminal import printable, some
from orchestrator.tools.bench_environment import named_image, own_python

Verdict = Literal["ok", "NaN-loss", "grad-norm-zero", "grad-missing", "step-time-unstable"]

UNSTABLE_SPREAD = 0.5
"""The standard deviation of the step times over their mean."""
FATAL_SHARE_WITHOUT_GRADIENT = 0.05
"""The share at which the exit code is 1. Libraries' models often carry a small unused head."""
MAX_NAMED_TENSORS = 4
_DEFINES_TASK = re.compile(rb"^(def task\(|task\b.*=|from \S+ import .*\btask\b)", re.MULTILINE)
_MODULE = "orchestrator.harness.pytorch.bench"
_LOG_LINES = 5000
"""The number of lines of the log to show, which is enough for any traceback."""


class Step(Record):
    model_config = ConfigDict(allow_inf_nan=True)  # in JSON they become null

    step: int
    loss: float
    grad_norm: float
    units: int
    seconds: float
    peak_memory_mib: float | None = None
    peak_reserved_mib: float | None = None


class Result(Document):
    model: str
    size: str | None
    """The benchmark's size, or null for a file."""
    accum: int
    seed: int
    device: str
    precision: str
    parameters: int
    unit: str
    steps: tuple[Step, ...]
    throughput: float | None
    """The units per second, over all steps but the first."""
    final_loss: float | None
    share_without_gradient: float | None = None
    """The share of the trainable parameters that get no gradient, or null if that was not checked."""
    verdict: Verdict
    warning: str | None

    @property
    def exit_code(self) -> int:
        """Return 1 for a model that does not train as it was built, and 0 otherwise."""
        untrained = (self.share_without_gradient or 0) >= FATAL_SHARE_WITHOUT_GRADIENT
        return int(self.verdict in ("NaN-loss", "grad-norm-zero") or untrained)


class GradientCoverage(Record):
    """The trainable parameters of a model that no gradient reaches."""

    trainable_parameters: int = 0
    """The number of trainable parameters, or 0 if gradients were not checked."""
    without_gradient: Mapping[str, int] = {}
    """The size of each such tensor, by name."""

    @property
    def share(self) -> float | None:
        """Return the fraction of the trainable parameters that get no gradient."""
        missing = sum(self.without_gradient.values())
        return missing / self.trainable_parameters if self.trainable_parameters else None

    @property
    def warning(self) -> str:
        """Return the sentences that name the largest tensors with no gradient, and what to do about them."""
        sizes = self.without_gradient
        names = escape.line(some(sorted(sizes, key=lambda name: -sizes[name]), MAX_NAMED_TENSORS))
        return (
            f"{sum(sizes.values()):,} of {self.trainable_parameters:,} trainable parameters "
            f"({self.share:.1%}) get no gradient: {names}. "
            "Look for a detach or a layer that is never called, or freeze them with requires_grad_(False)."
        )


def throughput(steps: Sequence[Step]) -> float | None:
    """Return the units per second, without the first step, which warms up."""
    seconds = sum(step.seconds for step in steps[1:])
    return sum(step.units for step in steps[1:]) / seconds if seconds > 0 else None


def judge(steps: Sequence[Step], coverage: GradientCoverage | None = None) -> tuple[Verdict, str | None]:
    """Return the gravest finding about the steps, and a line that explains it."""
    for step in steps:
        for name, value in (("loss", step.loss), ("gradient norm", step.grad_norm)):
            if not math.isfinite(value):
                advice = "Look for a division by zero, a logarithm of zero, or an overflow."
                return "NaN-loss", f"The {name} is {value} at step {step.step}. {advice}"
    for step in steps:
        if step.grad_norm == 0:
            advice = "Look for a detach, a no_grad, or a loss that ignores the model."
            return "grad-norm-zero", f"No gradient reached the weights at step {step.step}. {advice}"
    if coverage and coverage.share:
        return "grad-missing", coverage.warning
    seconds = [step.seconds for step in steps[1:]]
    if len(seconds) >= 2 and statistics.stdev(seconds) > UNSTABLE_SPREAD * statistics.mean(seconds):
        spread = statistics.stdev(seconds) / statistics.mean(seconds)
        advice = "Look for changing shapes, recompilation, or other work on this machine."
        return "step-time-unstable", f"The times of steps 2 to {len(steps)} vary by {spread:.0%}. {advice}"
    return "ok", None


class Defaults(UserModel):
    model: str
    size: str = "standard"


def default_model() -> Defaults:
    """Return the model and size that `orch bench` uses if none is named."""
    return read_model(shipped("configs") / "tools" / "bench.yaml", Defaults)


def model_file(name: str) -> Path | None:
    """Return the file that `name` means, if it is a path."""
    if not name.endswith(".py") and "/" not in name:
        return None
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(
            f"There is no file {name}.", "Give a Python file with build_model() and dummy_batch()."
        )
    return path.resolve()


def find_benchmark(catalog: Catalog, name: str) -> CatalogEntry:
    """Return the training benchmark of this name, or raise InputError with the choices."""
    training = (entry for entry in catalog.entries.values() if "inference" not in entry.benchmark.tags)
    known = {entry.name: entry for entry in training if program(entry.workload)}
    if entry := next((entry for key, entry in known.items() if key.lower() == name.lower()), None):
        return entry
    if name in catalog.entries:
        cause = f"{name} has no step on the harness's training loop. `orch run --select {name}` runs it."
    else:
        cause = f"There is no model {name!r}. {suggestion(name, known, otherwise=' ')}".strip()
    raise InputError(
        f"{cause}\nThe models are {', '.join(sorted(known))}.", "A Python file's path will also do."
    )


def program(workload: Workload) -> str | None:
    """Return a workload's script if that defines `task(job)`. The host can't import it, so it reads it."""
    script = next((word for word in workload.command if word.endswith(".py")), None)
    if script and workload.stack == "torch" and (path := workload.folder / script).is_file():
        return script if _DEFINES_TASK.search(path.read_bytes()) else None
    return None


@dataclass(frozen=True, kw_only=True)
class Bench:
    """The settings of one `orch bench`."""

    cluster: Cluster
    context: Context
    steps: int
    accum: int
    seed: int
    precision: str | None

    def benchmark(self, entry: CatalogEntry, size: str | None, accelerator_size: str) -> Result:
        """Take the steps of a catalog benchmark, in its own environment."""
        size = entry.size_for(size or ("debug" if self.cluster.target.arch == "cpu" else accelerator_size))
        if not entry.benchmark.has_size(size):
            raise UnknownNameError(f"{entry.name} of size", size, entry.benchmark.sizes)
        environment = self.cluster.builder(self.context).provide(entry.workload)
        script = f"{environment.workdir}/{program(entry.workload)}"
        job = self._job(entry.name, entry.args_at(size), size)
        facts = self._launch(environment, ("workload", script), job)
        return self._result(entry.name, size, entry.benchmark.unit.removesuffix("/s"), facts)

    def file(self, path: Path, image: str | None, python: str | None) -> Result:
        """Take the steps of a user's model file, in their Python or their image."""
        with scratch_folder(self.context.workspace) as scratch:
            if image:
                environment = named_image(self.cluster, image, python, path, scratch)
                script = f"{environment.workdir}/{path.name}"
            else:
                environment, script = own_python(self.cluster, python, scratch), str(path)
            facts = self._launch(environment, ("model", script), self._job("bench", {}, "debug"))
        return self._result(path.name, None, facts["unit"], facts)

    def _job(self, name: str, args: dict[str, Any], size: str) -> Job:
        args = args | {"accumulation": self.accum}
        if self.precision:
            args["precision"] = self.precision
        if self.accum > 1:
            args.pop("update_in_backward", None)
        return Job(benchmark=name, args=args, seed=self.seed, size=size, measure=Measure(steps=self.steps))

    def _launch(self, environment: Environment, arguments: tuple[str, str], job: Job) -> dict[str, Any]:
        command = ("python", "-m", _MODULE, *arguments)
        with scratch_folder(self.context.workspace) as folder:
            ending = run_once(
                self.cluster, environment, command, job, folder, self.context.progress, doing="Stepping"
            )
            facts, log = safe_read.read_object(folder / FACTS) or {}, log_of(folder, lines=_LOG_LINES)
        if "refusal" in facts:
            raise InputError(printable(facts["refusal"]))
        if ending.status == "oom":
            raise OrchError("The model ran out of memory.", "Try a smaller batch, or --size small.")
        if "No module named 'torch'" in log:
            raise InputError(
                f"{environment.reference} has no torch.", "Name another with --python or --image."
            )
        if ending.status != "ok" or "steps" not in facts:
            raise OrchError(f"The model did not finish its steps. {ending.reason or ''}\n\n{log}".strip())
        return facts

    def _result(self, model: str, size: str | None, unit: str, facts: dict[str, Any]) -> Result:
        steps = tuple(Step(step=number, **row) for number, row in enumerate(facts["steps"], start=1))
        coverage = GradientCoverage.model_validate(facts)
        verdict, warning = judge(steps, coverage)
        return Result(
            model=model,
            size=size,
            accum=self.accum,
            seed=self.seed,
            device=self.cluster.first.machine.devices[0].name,
            precision=facts["precision"],
            parameters=facts["parameters"],
            unit=unit,
            steps=steps,
            throughput=throughput(steps),
            final_loss=steps[-1].loss if math.isfinite(steps[-1].loss) else None,
            share_without_gradient=coverage.share,
            verdict=verdict,
            warning=warning,
        )
