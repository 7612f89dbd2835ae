"""Check this machine for `orch doctor`, and test passthrough with a real launch on each device.

The checks go on past a problem, to show everything that is wrong at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from orchestrator import safe_read
from orchestrator.backends.base import LaunchSpec, RegistryError, TrialNeeds
from orchestrator.backends.cluster import Cluster, check_kubernetes, connect
from orchestrator.backends.preflight import check_condition, check_this_machine
from orchestrator.backends.runtimes.registry import first_that_works
from orchestrator.builder.stacks import choose_target, split_arch
from orchestrator.catalog.catalog import load_workload
from orchestrator.catalog.peaks import FILE, load_peaks
from orchestrator.context import Context
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.execution.launch import ActiveLaunch
from orchestrator.execution.single_launch import log_of, only_limit, scratch_folder
from orchestrator.execution.trial import run_trial
from orchestrator.hardware.discovery import passthrough, survey
from orchestrator.hardware.machine import Device, Machine
from orchestrator.hardware.nvidia_health import FABRIC_MANAGER_REMEDY
from orchestrator.harness.facts import FACTS
from orchestrator.harness.job import Job
from orchestrator.paths import Workspace
from orchestrator.results.diagnosis import unexpected_devices
from orchestrator.schema.base import Document
from orchestrator.schema.environment import Environment, RuntimeName, Target, traits
from orchestrator.schema.health import Check, Finding, ok, problem, warning
from orchestrator.schema.options import ClusterOptions

PROBE_TIMEOUT_SECONDS = 180
_REMEDY = "Check the vendor's container set-up, or choose another --runtime."


class Examination(Document):
    ready: bool
    runtime: RuntimeName
    """The one that `orch run` would use with the same options."""
    target: Target | None
    machine: Machine
    """The machine that was examined, or a cluster's first. It has no devices if they could not be found."""
    findings: tuple[Finding, ...]


def examine(options: ClusterOptions, context: Context, *, quick: bool = False) -> Examination:
    """Check the driver, engine, disk and devices, and unless `quick`, start a launch on each device."""
    if traits(options.runtime).in_pods:
        return _examine_kubernetes(options, context, quick=quick)
    machine, target, findings = _machine(options)
    runtime = cast(RuntimeName, options.runtime)
    if options.runtime == "auto":
        runtime, passed_over = first_that_works(target or Target(arch="cpu"), options.build, machine)
        findings += [warning("engine", f"Not using {engine}.", why) for engine, why in passed_over.items()]
    tuned = bool(options.build.stack_image)
    findings += check_this_machine(context.workspace, machine, runtime, target, tuned=tuned)
    findings += check_condition({machine.hostname: machine})
    findings += _missing_peaks(machine, context.workspace)
    if target and not quick and _ready(findings):
        with connect(options.model_copy(update={"runtime": runtime}), context, local=True) as cluster:
            findings += probe_devices(cluster, context)
    return Examination(
        ready=_ready(findings), runtime=runtime, target=target, machine=machine, findings=tuple(findings)
    )


def _examine_kubernetes(options: ClusterOptions, context: Context, *, quick: bool) -> Examination:
    """Check the cluster, the user's rights and the nodes, and unless `quick`, start a pod on each."""
    machine, target = replace(survey("cpu"), devices=()), None
    findings = check_kubernetes(options, context)
    if not quick and _ready(findings):
        try:
            with connect(options, context) as cluster:
                machine, target = cluster.first.machine, cluster.target
                findings += _examine_pods(cluster, context)
        except NotReadyError as error:
            check: Check = "images" if isinstance(error, RegistryError) else "nodes"
            findings.append(problem(check, error.cause, error.remedy))
    runtime = cast(RuntimeName, options.runtime)
    return Examination(
        ready=_ready(findings), runtime=runtime, target=target, machine=machine, findings=tuple(findings)
    )


def _examine_pods(cluster: Cluster, context: Context) -> Iterator[Finding]:
    yield ok(
        "images", f"An image went to {cluster.options.build.registry}, and was pulled from there by digest."
    )
    yield from (problem("nodes", reason, "") for reason in cluster.absent.values())
    yield from check_condition(cluster.machines)
    yield from _missing_peaks(cluster.first.machine, context.workspace)
    for name, launcher in cluster.launchers.items():
        found = launcher.check(cluster.target, tuned=bool(cluster.options.build.stack_image))
        found += probe_devices(replace(cluster, launchers={name: launcher}), context) if _ready(found) else []
        yield from (each.model_copy(update={"detail": f"{name}: {each.detail}"}) for each in found)


def _machine(options: ClusterOptions) -> tuple[Machine, Target | None, list[Finding]]:
    """Return as much of the machine and its target as can be found, and the problem that hid the rest."""
    machine = replace(survey("cpu"), devices=())
    try:
        machine = survey(split_arch(options.arch)[0], options.devices, options.cpu_devices)
        return machine, choose_target(options.arch, options.platform, machine), []
    except NotReadyError as error:
        return machine, None, [problem("driver", error.cause, error.remedy)]


def _ready(findings: list[Finding]) -> bool:
    return all(finding.status != "problem" for finding in findings)


def _missing_peaks(machine: Machine, base: Workspace) -> Iterator[Finding]:
    known = load_peaks(machine.devices, base)
    for name in sorted({device.name for device in machine.devices if device.arch != "cpu"} - known.keys()):
        detail = f"{name} has no datasheet peak, so it will have no MFU."
        yield warning("devices", detail, f"It runs all the same; {base.root / FILE} can give one.")


def probe_devices(cluster: Cluster, context: Context) -> list[Finding]:
    """Return a problem for each way in which devices were out of reach, or else one line that all were reached."""
    try:
        environment = cluster.builder(context).provide(load_workload(Path(__file__).with_name("probe")))
        cluster.stand_by(TrialNeeds(environment), context.progress)
        devices = cluster.first.machine.devices
        with scratch_folder(context.workspace) as scratch:
            specs = [_probe(cluster, environment, device, scratch / str(device.index)) for device in devices]
            faults = [_fault(launch) for launch in run_trial(specs, cluster)]
    except (BuildError, NotReadyError) as error:
        check: Check = "images" if isinstance(error, BuildError) else "passthrough"
        return [problem(check, error.cause, error.remedy)]
    by_fault: dict[str, list[str]] = {}
    for device, fault in zip(devices, faults, strict=True):
        if fault:
            by_fault.setdefault(fault, []).append(device.label)
    kind = "container" if traits(cluster.runtime).containerized else "process"
    reached = "the CPU" if cluster.target.arch == "cpu" else "each device, and saw that one alone"
    return [
        problem("passthrough", f"A {kind} on {', '.join(labels)} failed: {fault}.", _remedy(fault))
        for fault, labels in by_fault.items()
    ] or [ok("passthrough", f"A {kind} ran on {reached}.")]


def _remedy(fault: str) -> str:
    return FABRIC_MANAGER_REMEDY if "(error 802)" in fault else _REMEDY


def _probe(cluster: Cluster, environment: Environment, device: Device, folder: Path) -> LaunchSpec:
    given = {} if cluster.first.capabilities.remote else passthrough([device]).device_files
    files = list(given.values() if traits(cluster.runtime).containerized else given)
    if not files and device.device_file:  # a vendor's runtime or a device plugin adds it
        files = [device.device_file]
    args = {"files": files, "isolated": cluster.first.capabilities.own_cgroup}
    folder.mkdir()
    return LaunchSpec(
        node=cluster.first.name,
        devices=(device,),
        environment=environment,
        command=("python", "main.py"),
        job=Job(benchmark="passthrough", args=args, seed=0),
        folder=folder,
        limits=only_limit(PROBE_TIMEOUT_SECONDS),
    )


def _fault(launch: ActiveLaunch) -> str | None:
    assert launch.ending
    folder = launch.spec.folder
    if launch.ending.status != "ok":
        said = log_of(folder, lines=1) if launch.ending.exit_code == 1 else None
        return " ".join((said or launch.ending.reason or launch.ending.status).split()).rstrip(".")
    seen = unexpected_devices(launch.spec.devices, safe_read.read_object(folder / FACTS) or {})
    return f"it saw {seen[0]} in its place" if seen else None
