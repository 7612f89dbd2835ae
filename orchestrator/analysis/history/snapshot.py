"""Reduce one run to what a history needs: a figure for each benchmark and device, and the setup behind it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from orchestrator.analysis.history.figures import estimates, over_trials
from orchestrator.hardware.machine import Device
from orchestrator.results.reader import Run
from orchestrator.schema.base import Record
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.metric import RATE, Direction, Estimate, Metric, is_time, merit
from orchestrator.schema.plan import NodeRecord, Plan, PlannedBenchmark
from orchestrator.schema.result import LaunchResult

FIGURES = 5
_EXPLANATORY_FLAGS = {"throttled", "busy device", "ecc errors", "slow link", "sockets"}


class Subject(Record):
    """What a figure is measured on: a device, a whole node, or the nodes of a multi-node job."""

    id: str
    """A UUID or a serial number, which follows a card between nodes. Without either, `address`."""
    kind: Literal["device", "node", "job"]
    node: str
    label: str
    model: str
    address: str
    """The node, and the id that the run gives the device."""
    slot: str = ""
    """Where in the node a device sits."""
    facts: dict[str, str] = Field(default_factory=dict)
    """Its driver, firmware and so on, where they are known."""

    @property
    def nodes(self) -> list[str]:
        """Return its node, or all those of a job."""
        return self.node.split(",") if self.kind == "job" else [self.node]


class SeriesKey(Record):
    """What two figures must share to be compared."""

    benchmark: str
    metric: str
    case: str = ""
    unit: str
    better: Direction | None
    """None for a metric with no direction, whose changes are never regressions."""
    primary: bool = True
    """Whether it is the figure that is scored. A benchmark's failures are recorded there."""
    definition: str = ""
    """Its statistic, and the cases that it stands for."""
    model: str
    setting: str
    """The size, and the arguments, variants and number of devices that the user chose."""
    fingerprint: str
    method: int
    """The version of the statistics."""
    timing: str
    """How long it is heated and measured."""

    @property
    def lineage(self) -> tuple[str, ...]:
        """Return what stays the same across a break, when a new release or new code takes over."""
        return self.benchmark, self.metric, str(self.better), self.model, self.setting, self.timing, self.case

    @property
    def is_charted(self) -> bool:
        """Return whether the overview shows the series: it has a direction, and is not one case of a metric."""
        return bool(self.better) and not self.case


class Column(Record):
    """One metric of one benchmark in a run."""

    key: SeriesKey
    subjects: tuple[int, ...]
    """Positions in the setup's subjects."""


class Setup(Record):
    """All of a run but its figures. It seldom changes, so many runs share one."""

    selection: str
    """The options that chose the benchmarks and devices. Runs with one selection should cover the same."""
    nodes: tuple[str, ...]
    subjects: tuple[Subject, ...]
    columns: tuple[Column, ...]
    software: dict[str, dict[str, str]]
    """By benchmark: its image, packages and settings."""
    skipped: dict[str, str] = Field(default_factory=dict)
    fingerprint_parts: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By fingerprint: the hashes of the files and settings behind it."""
    reached: dict[str, str] = Field(default_factory=dict)
    """Each of `nodes`, by the name under which it was asked for, such as an address in --hosts."""
    absent: dict[str, str] = Field(default_factory=dict)
    """Why each other node that was asked for could not be used."""

    @property
    def devices(self) -> list[Subject]:
        """Return the subjects that are single devices."""
        return [subject for subject in self.subjects if subject.kind == "device"]

    def entries(self) -> Iterator[tuple[SeriesKey, Subject]]:
        """Yield what each of a run's figures measured, and on what."""
        return ((column.key, self.subjects[at]) for column in self.columns for at in column.subjects)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One finished run. Its entries are the subjects of each of the setup's columns, in turn."""

    run_id: str
    unix_seconds: float
    setup: Setup
    figures: NDArray[np.float64]
    """For each entry: the value, its relative error, its 95% interval, and the temperature. NaN is unknown."""
    failures: Mapping[int, str] = field(default_factory=dict)
    """The reason, by entry."""
    warnings: Mapping[int, str] = field(default_factory=dict)
    """The flags that could explain a low figure, by entry."""


def distinct_setups(snapshots: Iterable[Snapshot]) -> list[Setup]:
    """Return each setup once, in the order of its first run."""
    return list({id(snapshot.setup): snapshot.setup for snapshot in snapshots}.values())


def take_snapshot(run: Run) -> Snapshot:
    """Return a run's figures, from the launches that count."""
    plan, hardware = run.plan, _Hardware(run)
    launches: dict[str, list[LaunchResult]] = defaultdict(list)
    for result in run.counted:
        launches[result.benchmark].append(result)
    figures: list[tuple[float, ...]] = []
    columns, failures, warnings = [], {}, {}
    for planned in plan.benchmarks:
        for model, measured in hardware.group(planned, launches[planned.name]).items():
            for key, values in _metrics(plan, planned, model, measured):
                columns.append(Column(key=key, subjects=tuple(values)))
                for subject, trials in values.items():
                    results, entry = measured[subject], len(figures)
                    figures.append((*over_trials(trials), _temperature(results)))
                    if reason := _failure(results):
                        failures[entry] = reason
                    kinds = {flag.kind for result in results for flag in result.flags}
                    if flags := kinds & _EXPLANATORY_FLAGS:
                        warnings[entry] = ", ".join(sorted(flags))
    request = plan.request
    chosen = (plan.suite, plan.size, request.select, request.exclude, request.devices, request.cpu_devices)
    setup = Setup(
        selection=repr(chosen),
        nodes=tuple(sorted({subject.node for subject in hardware.subjects if subject.kind == "device"})),
        subjects=tuple(hardware.subjects),
        columns=tuple(columns),
        software={each.name: _software(run, each, launches[each.name]) for each in plan.benchmarks},
        skipped={each.name: each.skipped for each in plan.benchmarks if each.skipped},
        fingerprint_parts={each.fingerprint: each.fingerprint_parts for each in plan.benchmarks},
        reached=hardware.reached,
        absent=run.env.absent_nodes,
    )
    table = np.array(figures, dtype=np.float64).reshape(-1, FIGURES)
    return Snapshot(plan.run_id, plan.created_unix_seconds, setup, table, failures, warnings)


class _Hardware:
    """A run's devices, nodes and jobs. They come from its launches, since a resumed run may use other nodes."""

    def __init__(self, run: Run) -> None:
        self.subjects: list[Subject] = []
        self._positions: dict[tuple[str, str], int] = {}
        self._records = {node.name: node for node in run.env.nodes}
        self._hostnames = Counter(node.machine.hostname for node in run.env.nodes)
        self.reached = {result.node: self._node(result) for result in run.counted if result.devices}
        devices = {(self._node(r), device.id): (r, device) for r in run.counted for device in r.devices}
        stable_ids = Counter(_stable_id(device) for _, device in devices.values())
        for (node, _), (result, device) in sorted(devices.items(), key=lambda e: (e[0][0], e[1][1].index)):
            address, own_id = f"{node}/{device.id}", _stable_id(device)
            record = self._records.get(result.node)
            shares = len(record.machine.devices) if record and device.arch == "cpu" else 1
            self._positions["device", address] = len(self.subjects)
            self.subjects.append(
                Subject(
                    id=own_id if own_id and stable_ids[own_id] == 1 else address,
                    kind="device",
                    node=node,
                    label=f"{node} {device.label}",
                    model=device.name if shares == 1 else f"1/{shares} of {device.name}",
                    address=address,
                    slot=device.pci_address if device.pci_address and not device.part_of else device.label,
                    facts={"node": node, **_node_facts(record, result), **_device_facts(device, result)},
                )
            )

    def group(
        self, planned: PlannedBenchmark, results: Sequence[LaunchResult]
    ) -> dict[str, dict[int, list[LaunchResult]]]:
        """Return a benchmark's launches, by hardware model and then by the position of their subject."""
        groups: dict[str, dict[int, list[LaunchResult]]] = defaultdict(lambda: defaultdict(list))
        members = defaultdict(list)
        for result in results if planned.layout == "multi-node" else ():
            members[result.group].append(result)
        if planned.paired:
            for own, middle in _median_pairs(planned, members.values()):
                position = self._whole([own])
                groups[self.subjects[position].model][position].append(middle)
            return groups
        jobs = {group: self._whole(own) for group, own in members.items()}
        for result in filter(lambda result: result.devices, results):
            if jobs:
                position = jobs[result.group]
            elif planned.layout == "per-device":
                position = self._devices([result])[0]
            else:
                position = self._whole([result])
            groups[self.subjects[position].model][position].append(result)
        return groups

    def _node(self, result: LaunchResult) -> str:
        """Return a launch's hostname, or the plan's name for its node where hostnames are not unique."""
        record = self._records.get(result.node)
        hostname = result.hostname or (record.machine.hostname if record else result.node)
        return hostname if self._hostnames[hostname] <= 1 else result.node

    def _devices(self, results: Iterable[LaunchResult]) -> list[int]:
        return sorted(
            {self._positions["device", f"{self._node(r)}/{d.id}"] for r in results for d in r.devices}
        )

    def _whole(self, results: Sequence[LaunchResult]) -> int:
        """Return the position of the node, or the multi-node job, that has all of these launches' devices."""
        devices = [self.subjects[position] for position in self._devices(results)]
        nodes = sorted({device.node for device in devices})
        name = ",".join(nodes)
        models = Counter(device.model for device in devices)
        model = " and ".join(f"{count} x {each}" for each, count in sorted(models.items()))
        if (name, model) not in self._positions:
            facts = {
                fact: ", ".join(sorted({device.facts[fact] for device in devices if fact in device.facts}))
                for fact in dict.fromkeys(fact for device in devices for fact in device.facts)
            }
            cards = {
                f"card in {device.label}": device.id for device in devices if device.id != device.address
            }
            self._positions[name, model] = len(self.subjects)
            self.subjects.append(
                Subject(
                    id=name,
                    kind="node" if len(nodes) == 1 else "job",
                    node=name,
                    label=name if len(nodes) <= 2 else f"{nodes[0]} and {len(nodes) - 1} more nodes",
                    model=model,
                    address=name,
                    facts=facts | cards,
                )
            )
        return self._positions[name, model]


def _median_pairs(
    planned: PlannedBenchmark, pairs: Iterable[Sequence[LaunchResult]]
) -> Iterator[tuple[LaunchResult, LaunchResult]]:
    """Yield a launch of each node in each repeat, and the outcome of its median pair. A failed pair is the worst.

    With the median, one slow partner does not count against a node.
    """
    outcomes: dict[tuple[str, int], list[tuple[float, LaunchResult, LaunchResult]]] = defaultdict(list)
    for launches in pairs:
        for own in (launch for launch in launches if launch.devices):
            trial = [launch for launch in launches if launch.repeat == own.repeat]
            if told := [r for r in trial if r.status in FAILURES] or [r for r in trial if r.perf]:
                worth = merit(told[0].perf, planned.primary_metric.better) if told[0].perf else 0.0
                outcomes[own.node, own.repeat].append((worth, own, told[0]))
    for each in outcomes.values():
        yield sorted(each, key=lambda outcome: outcome[0])[len(each) // 2][1:]


def _stable_id(device: Device) -> str | None:
    """Return the id that a card keeps in any node. A PCI address is the slot's, not the card's."""
    if uuid := next((w for w in (device.id, device.selector) if w and w.startswith(("GPU-", "MIG-"))), None):
        return uuid
    return device.serial and (f"{device.serial}/{device.id[-1:]}" if device.part_of else device.serial)


def _node_facts(record: NodeRecord | None, result: LaunchResult) -> dict[str, str]:
    if record is None or result.hostname not in (None, record.machine.hostname):
        return {}
    machine = record.machine
    return _known(
        {
            "driver": machine.driver,
            "kernel": machine.kernel,
            "OS": machine.os,
            "engine": record.engine,
            "CPU": machine.cpu,
            "CPU threads": len(machine.cpus),
        }
    )


def _device_facts(device: Device, result: LaunchResult) -> dict[str, str]:
    sensed = next((each.power_limit_watts for each in result.telemetry.devices if each.id == device.id), None)
    watts = sensed or device.power_limit_watts
    return _known({"firmware": device.firmware, "power limit": watts and f"{watts:.0f} W"})


def _software(run: Run, planned: PlannedBenchmark, results: Sequence[LaunchResult]) -> dict[str, str]:
    image, plan = run.env.environments.get(planned.workload), run.plan
    reported = next((result.facts for result in results if result.measurement), None)
    packages = {**(reported.versions if reported else {}), **(image.packages if image else {})}
    return _known(
        {
            "image": image and (image.image_id or image.content_hash).removeprefix("sha256:")[:12],
            "stack": image and image.stack,
            "runtime": plan.runtime,
            "precision": reported and reported.precision,
            "orch": run.env.orch_version,
            "--seed": plan.seed,
            "--folder": ", ".join(run.env.folders) or None,
            "--env": " ".join(f"{name}={value}" for name, value in sorted(plan.request.shown_env.items()))
            or "none",
            **{f"package {name.lower()}": version for name, version in sorted(packages.items())},
        }
    )


def _known(facts: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in facts.items() if value is not None}


def _metrics(
    plan: Plan, planned: PlannedBenchmark, model: str, measured: Mapping[int, Sequence[LaunchResult]]
) -> Iterator[tuple[SeriesKey, dict[int, list[Estimate]]]]:
    """Yield each metric and case, with each trial's estimate by subject. The first has the failed subjects too."""
    found: dict[tuple[Metric, str], dict[int, list[Estimate]]] = defaultdict(lambda: defaultdict(list))
    found[planned.primary_metric, ""].update({at: [] for at, own in measured.items() if _failure(own)})
    cases: dict[str, None] = {}
    for at, results in measured.items():
        for measurement in (r.measurement for r in results if r.measurement and not _failure(results)):
            cases |= dict.fromkeys(measurement.cases)
            for metric, case, estimate in estimates(planned, measurement):
                found[metric, case][at].append(estimate)
    setting = [planned.size, *(f"{name}={planned.args.get(name)}" for name in sorted(planned.changed_args))]
    # A device alone is faster than among busy ones.
    if plan.request.devices and planned.layout == "per-device":
        launches = next((trial.launches for trial in plan.trials if trial.benchmark == planned.name), ())
        setting.append(f"devices={max(Counter(launch.node for launch in launches).values(), default=0)}")
    duration, heat = planned.measure.duration_seconds, planned.measure.max_heat_seconds
    stands_for = (
        "best" if planned.seeks_best_case else (planned.cases and planned.cases.primary) or ",".join(cases)
    )
    for (metric, case), values in found.items():
        key = SeriesKey(
            benchmark=planned.name,
            metric=metric.name,
            case=f"{planned.cases.name if planned.cases else 'case'}={case}" if case else "",
            unit=metric.unit,
            # Release 0.1.0 let a rate have a unit such as ms, and then nothing says which way is better.
            better=None if metric.name == RATE and is_time(metric.unit) else metric.better,
            primary=metric.name == planned.primary and not case,
            definition=f"{metric.statistic} of {metric.source}"
            + (f" in {stands_for}" if cases and not case else ""),
            model=model,
            setting=" ".join([*setting, *planned.variant]),
            fingerprint=planned.fingerprint,
            method=plan.method,
            timing=f"{heat:g} s of heating" + (f", {duration:g} s long" if duration else ""),
        )
        if values:
            yield key, values


def _failure(results: Sequence[LaunchResult]) -> str | None:
    failed = [result for result in results if result.status in FAILURES]
    first = min(failed, key=lambda result: result.start_unix_seconds + result.wall_seconds, default=None)
    return f"{first.status}: {first.reason or 'no reason was recorded'}" if first else None


def _temperature(results: Sequence[LaunchResult]) -> float:
    sensed = (device.max_temperature_celsius for result in results for device in result.telemetry.devices)
    return max(filter(None, sensed), default=math.nan)
