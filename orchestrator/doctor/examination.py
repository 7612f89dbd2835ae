"""All of `orch doctor`: it goes on past a problem, so that one visit shows everything that is wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from orchestrator.builder import providers
from orchestrator.builder.environment import RuntimeName, Target
from orchestrator.builder.stacks import choose_target, split_arch
from orchestrator.doctor import engines
from orchestrator.doctor.finding import Finding, problem, warning
from orchestrator.doctor.proof import prove
from orchestrator.doctor.quick import quick_findings
from orchestrator.errors import NotReadyError
from orchestrator.execution.site import Site, Station
from orchestrator.hardware.machine import Machine
from orchestrator.hardware.peaks import FILE, load_peaks
from orchestrator.hardware.survey import survey
from orchestrator.nodes.local import LocalNode
from orchestrator.places import Base
from orchestrator.record import Document
from orchestrator.results.plan import Request
from orchestrator.runtimes.choice import ENGINES, open_runtime
from orchestrator.terminal import Progress


class Examination(Document):
    ready: bool
    runtime: RuntimeName
    """The one that `orch run` would use with the same options."""
    target: Target | None
    machine: Machine
    """It has no devices if they could not be found."""
    findings: tuple[Finding, ...]


def examine(request: Request, base: Base, progress: Progress, *, quick: bool = False) -> Examination:
    findings: list[Finding] = []
    machine, target = _without_devices(), None
    try:
        machine = survey(split_arch(request.arch)[0], request.devices, request.cpu_devices)
        target = choose_target(request.arch, request.platform, machine)
    except NotReadyError as error:
        findings.append(problem("driver", error.cause, error.remedy))
    runtime, passed_over = _choose_runtime(request, machine)
    tuned = bool(request.build.stack_image)
    findings += [*passed_over, *quick_findings(machine, runtime, target, base, tuned=tuned)]
    findings += _missing_peaks(machine, base)
    if (
        request.runtime in ENGINES
        and _ready(findings)
        and (why := providers.obstacle(runtime, request.build))
    ):
        findings.append(problem("images", why, ""))
    if target and not quick and _ready(findings):
        node = LocalNode()
        station = Station(node.name, node, machine, open_runtime(runtime, node, base))
        findings += prove(Site(request, (station,), target, runtime, base, progress))
    return Examination(
        ready=_ready(findings), runtime=runtime, target=target, machine=machine, findings=tuple(findings)
    )


def _ready(findings: list[Finding]) -> bool:
    return all(finding.status != "problem" for finding in findings)


def _without_devices() -> Machine:
    return replace(survey("cpu"), devices=())


def _choose_runtime(request: Request, machine: Machine) -> tuple[RuntimeName, list[Finding]]:
    """An engine that `auto` passes over is only a warning: the run goes on with the next."""
    if request.runtime != "auto":
        return cast(RuntimeName, request.runtime), []
    passed_over: list[Finding] = []
    for engine in ENGINES:
        if problems := [
            finding for finding in engines.examine(engine, machine) if finding.status == "problem"
        ]:
            passed_over.append(warning(problems[0].check, problems[0].detail, problems[0].remedy))
        elif why := providers.obstacle(engine, request.build):
            passed_over.append(warning("images", f"{engine.title()}: {why}", ""))
        else:
            return engine, passed_over
    return "venv", passed_over


def _missing_peaks(machine: Machine, base: Base) -> Iterator[Finding]:
    known = load_peaks(machine.devices, base)
    for name in sorted({device.name for device in machine.devices if device.arch != "cpu"} - known.keys()):
        detail = f"{name} has no datasheet peak, so it will have no MFU."
        yield warning("devices", detail, f"It runs all the same; {base.root / FILE} can give one.")
