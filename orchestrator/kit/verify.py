"""Check a kit's checksum and signature, and list every way in which a run departs from its kit."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from orchestrator import safe_read
from orchestrator.analysis.verify.deviation import Deviation
from orchestrator.analysis.verify.signatures import Signed, Signers
from orchestrator.kit.archive import KitFile
from orchestrator.kit.manifest import Kit
from orchestrator.report import escape
from orchestrator.results.fingerprints import changed_parts
from orchestrator.results.layout import ENV, PLAN
from orchestrator.results.reader import Run
from orchestrator.schema.base import Document
from orchestrator.schema.environment import traits
from orchestrator.schema.experiment import Experiment
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.terminal import Progress, some

_FABRIC_VARIABLE = re.compile(r"(NCCL|RCCL|HCCL|CCL|GLOO|UCX|FI)_")
"""The variables that a site may add, because it must set them to suit its network."""


class KitVerification(Document):
    """The verdict on a kit, as `orch verify --json` prints it."""

    passed: bool
    kit_id: str
    signer: str | None = None
    reason: str | None = None
    """The reason that the kit does not pass."""

    def __str__(self) -> str:
        if not self.passed:
            return escape.line(f"FAIL: do not run the kit {self.kit_id}. {self.reason}")
        signed = f"is signed by {self.signer}" if self.signer else "--signers would check who made it"
        return escape.line(f"PASS: the kit {self.kit_id} is whole, and {signed}.")


def is_kit(path: Path) -> bool:
    """Return whether a file begins as a kit does. No archive of a run is a shell script."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def verify_kit(path: Path, signers: Signers | None) -> KitVerification:
    """Check a kit's signature, if there are signers. A kit that is cut off or damaged raises InputError."""
    file = KitFile.at(path)
    signed = signers.check_kit(path) if signers else Signed()
    if not signed.problem:
        file.check(Progress())
    return KitVerification(
        passed=not signed.problem, kit_id=file.id, signer=signed.signer, reason=signed.problem
    )


def audit_against_nearest(kits: Sequence[Kit], run: Run) -> list[Deviation]:
    """Return a run's deviations from the kit that it follows most closely."""
    return min((list(audit(kit, run)) for kit in kits), key=lambda found: sum(each.fatal for each in found))


def audit(kit: Kit, run: Run) -> Iterator[Deviation]:
    """Yield each way in which a run's plan and images depart from a kit's."""
    yield from _settings(kit, run)
    yield from _variables(kit.plan, run)
    yield from _benchmarks(kit.plan, run)
    yield from _images(kit, run)
    yield from _vendors_choices(kit, run)


def _differences(found: Mapping[str, object], wanted: Mapping[str, object]) -> list[str]:
    def shown(values: Mapping[str, object], key: str) -> str:
        return safe_read.text(values[key], 80) if values.get(key) is not None else "unset"

    keys = [key for key in {**wanted, **found} if found.get(key) != wanted.get(key)]
    return [f"{key} is {shown(found, key)}, and the kit's is {shown(wanted, key)}" for key in keys]


def _settings(kit: Kit, run: Run) -> Iterator[Deviation]:
    keys, options = {"size", "seed", "repeats", "method"}, {"checks", "auto_batch", "retries", "all_pairs"}
    options |= {"nodes_per_job"} if kit.plan.request.nodes_per_job else set()
    found = run.plan.model_dump(include=keys) | run.plan.request.model_dump(include=options)
    wanted = kit.plan.model_dump(include=keys) | kit.plan.request.model_dump(include=options)
    for difference in _differences(found | dict(run.plan.target), wanted | dict(kit.target)):
        yield Deviation(path=PLAN, detail=f"Its {difference}.")
    if (run.plan.scoring, run.plan.scores) != (kit.plan.scoring, kit.plan.scores):
        yield Deviation(path=PLAN, detail="Its scores are not defined as the kit's are.")
    if not traits(run.plan.runtime).containerized:
        yield Deviation(
            path=PLAN, detail=f"It used the {run.plan.runtime} runtime, and so none of the kit's images."
        )


def _variables(plan: Experiment, run: Run) -> Iterator[Deviation]:
    found, wanted = run.plan.request.env, plan.request.env
    for name in {**wanted, **found}:
        if found.get(name) != wanted.get(name):
            theirs, ours = (each.shown_env.get(name) for each in (run.plan.request, plan.request))
            [difference] = _differences({name: theirs}, {name: ours}) or [f"{name} is not the kit's"]
            allowed = name not in wanted and bool(_FABRIC_VARIABLE.match(name))
            yield Deviation(path=PLAN, detail=f"The variable {difference}.", fatal=not allowed)


def _benchmarks(plan: Experiment, run: Run) -> Iterator[Deviation]:
    found = {benchmark.name: benchmark for benchmark in run.plan.benchmarks}
    for wanted in plan.benchmarks:
        if (ran := found.pop(wanted.name, None)) is None:
            yield Deviation(path=wanted.name, detail="The kit has it, and the run doesn't.")
            continue
        differences = _differences(_terms(ran), _terms(wanted))
        if ran.fingerprint != wanted.fingerprint and (ran.args, ran.variant) == (wanted.args, wanted.variant):
            parts = changed_parts(ran.fingerprint_parts, wanted.fingerprint_parts)
            differences.append(f"code, lock or data recipe is not the kit's{f' ({parts})' if parts else ''}")
        if differences:
            yield Deviation(path=wanted.name, detail=f"Its {'; its '.join(differences)}.")
        if ran.skipped:
            yield Deviation(path=wanted.name, detail=f"It was skipped. {ran.skipped}", fatal=False)
        elif limits := _differences(dict(ran.limits), dict(wanted.limits)):
            yield Deviation(path=wanted.name, detail=f"Its limit {'; '.join(limits)}.", fatal=False)
    yield from (Deviation(path=name, detail="The run has it, and the kit doesn't.") for name in found)


def _terms(benchmark: PlannedBenchmark) -> dict[str, object]:
    return {
        **benchmark.model_dump(include={"size", "weight", "layout", "paired"}),
        **benchmark.meaning,
        "way of reading the output": benchmark.tool,
        "variant": " and ".join(benchmark.variant) or None,
        **{f"argument {key}": value for key, value in benchmark.args.items()},
        **{f"measuring rule {key}": value for key, value in asdict(benchmark.measure).items()},
    }


def _images(kit: Kit, run: Run) -> Iterator[Deviation]:
    launched = {result.benchmark for result in run.results}
    used = {benchmark.workload for benchmark in run.plan.benchmarks if benchmark.name in launched}
    for name, wanted in kit.environments.items():
        found = run.env.environments.get(name)
        if found is None:
            if name in used:
                yield Deviation(path=ENV, detail=f"It records no image of {name}.")
        elif found.content_hash != wanted.content_hash:
            hashes = f"{safe_read.text(found.content_hash, 20)}, and the kit's is {wanted.content_hash}"
            yield Deviation(path=ENV, detail=f"The hash of {name}'s image is {hashes}.")
        elif found.layers != wanted.layers:
            yield Deviation(
                path=ENV, detail=f"{name}'s image has other layers than the kit's: it was rebuilt."
            )
        if found and (packages := _differences(found.packages, wanted.packages)):
            yield Deviation(path=ENV, detail=f"In {name}'s image, {'; '.join(packages)}.")
    weights = {name: digest for name, digest in kit.weights.items() if name in launched}
    for name in {**weights, **run.env.weights}:
        if run.env.weights.get(name) != kit.weights.get(name):
            yield Deviation(path=ENV, detail=f"{name} ran with other weights than the kit's.")


def _vendors_choices(kit: Kit, run: Run) -> Iterator[Deviation]:
    """Yield a non-fatal deviation for each choice that the vendor may make and the buyer should know of."""
    request, notes = run.plan.request, []
    if run.env.orch_version != kit.orch.version:
        notes.append(f"It was made by orch {run.env.orch_version}, and the kit carries {kit.orch.version}.")
    if request.devices:
        notes.append(f"It used only the devices {', '.join(request.devices)}.")
    if request.cpu_devices:
        notes.append(f"It split the CPU into {request.cpu_devices} devices.")
    if request.memory_limit_mib:
        notes.append(f"It limited each container to {request.memory_limit_mib} MiB.")
    if run.env.folders:
        notes.append(f"It used the site's folders {safe_read.text(some(run.env.folders, 5))}.")
    if repeated := sorted({result.benchmark for result in run.results if result.attempt > 1}):
        notes.append(f"Trials of {some(repeated, 5)} were run more than once, and the last attempt counts.")
    yield from (Deviation(detail=note, fatal=False) for note in notes)
