"""Judge the clauses about slowdown, memory errors and hardware errors, and say where they can't apply."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.analysis.check.clauses import (
    Clause,
    Evidence,
    Part,
    clause,
    fact,
    not_applicable,
    unknown,
    with_parts,
)
from orchestrator.hardware.inventory import cards
from orchestrator.hardware.machine import Device, Machine, Wear
from orchestrator.hardware.vendor import NVLINK_ERRORS, PCIE_ERRORS, PCIE_REPLAYS, XGMI_ERRORS
from orchestrator.results.condition import name_of
from orchestrator.results.diagnosis import BETWEEN, driver_events, link_errors
from orchestrator.results.reader import Run
from orchestrator.schema.contract import Contract
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.telemetry import DeviceTelemetry, ErrorsBefore
from orchestrator.terminal import some

_CONSUMER_CARD = re.compile(r"\b(GeForce|TITAN|Radeon RX)\b", re.IGNORECASE)
"""These have no ECC or have it switched off as sold, and older runs don't record whether a card has it."""
_INTEL_MAX = "8086:0bd"
_PEER_ERRORS = {"cuda": NVLINK_ERRORS, "rocm": XGMI_ERRORS}

Faults = Iterable[tuple[Device | None, str]]
"""Faults in words, each with its device, or with None if it is the node's."""


@dataclass(frozen=True)
class HealthTerm:
    """A fault that a contract can forbid."""

    key: str
    fault: str
    faults_of: Callable[[DeviceTelemetry, float], Sequence[str]]
    """The faults that a device's telemetry shows, in a launch of so many seconds. One that needs no words is empty."""
    is_read: Callable[[Device, DeviceTelemetry], bool]
    has_sensor: Callable[[Device], bool]
    """False only for a device that is known to give orch no such reading."""
    advice: str
    prior_faults: Callable[[Machine], Faults] = lambda machine: ()
    """The faults that a node had before the run began."""
    faults_before: Callable[[ErrorsBefore], Sequence[str]] = lambda errors: ()
    """The faults that a device counted between two launches."""
    covers_network: bool = False

    def forecast(self, machines: Mapping[str, Machine]) -> Evidence | None:
        """Return the outcome that is certain before anything runs: a fail, or that the clause can't apply."""
        if parts := _parts(self._prior(machines)):
            return with_parts(fact(False, self.fault), parts)
        if any(self.has_sensor(device) for machine in machines.values() for device in machine.devices):
            return None
        if self.covers_network and any(map(_infiniband, machines.values())):
            return None
        return not_applicable(f"These devices give orch no reading of {self.fault}.")

    def judge(self, run: Run) -> Evidence:
        """Judge a run's telemetry. A fault in any attempt fails, and a pass needs every reading that can exist."""
        machines = {node.name: node.machine for node in run.env.nodes}
        if parts := _parts(
            self._prior(_as_last_seen(run)), self._in_launches(run), self._between_launches(run)
        ):
            return with_parts(fact(False, self.fault), parts)
        unread: Counter[str] = Counter()
        was_read = False
        for result in run.counted:
            readings = {each.id: each for each in result.telemetry.devices}
            for device in result.devices:
                if device.id in readings and self.is_read(device, readings[device.id]):
                    was_read = True
                elif self.has_sensor(device):
                    unread[name_of(result.node, device, several_nodes=len(machines) > 1)] += 1
            if self.covers_network and result.node in machines:
                unread[result.node] += bool(
                    _infiniband(machines[result.node]) - set(result.telemetry.port_errors or ())
                )
        if not was_read and (exemption := self.forecast(machines)):
            return exemption
        if not run.counted:
            return unknown("No launch has a result.")
        if unread := +unread:
            lacking = (
                Part(name=at, outcome="inconclusive", found=f"unread in {n} of its launches")
                for at, n in unread.most_common()
            )
            reason = f"The telemetry of {some(list(unread), 4)} can't show {self.fault}. {self.advice}"
            return unknown(reason, lacking)
        return fact(True, f"none in {len(run.counted)} launches")

    def _prior(self, machines: Mapping[str, Machine]) -> Iterator[tuple[str, str]]:
        for node, machine in machines.items():
            for device, fault in self.prior_faults(machine):
                yield name_of(node, device, several_nodes=len(machines) > 1), fault

    def _in_launches(self, run: Run) -> Iterator[tuple[str, str]]:
        """Yield each node or device that had faults, with the first ones and how many launches had any."""
        found = defaultdict(list)
        for result in run.results:
            for name, faults in self._in_launch(result, several_nodes=len(run.env.nodes) > 1):
                found[name].append(faults)
        for name, launches in sorted(found.items(), key=lambda pair: -len(pair[1])):
            what = f"{', '.join(launches[0])} ".lstrip()
            yield name, f"{what}in {len(launches)} of its launches"

    def _in_launch(self, result: LaunchResult, *, several_nodes: bool) -> Iterator[tuple[str, Sequence[str]]]:
        for device in result.telemetry.devices:
            if faults := self.faults_of(device, result.wall_seconds):
                yield f"{result.node} {device.label}" if several_nodes else device.label, faults
        ports = result.telemetry.port_errors if self.covers_network else None
        if ports and any(ports.values()):
            yield result.node, [f"errors on {port}" for port, count in ports.items() if count]

    def _between_launches(self, run: Run) -> Iterator[tuple[str, str]]:
        """Yield each node or device that had faults between launches, with the first ones."""
        found: dict[str, Sequence[str]] = {}
        for result in run.results:
            for device in result.telemetry.devices:
                if device.errors_before and (faults := self.faults_before(device.errors_before)):
                    name = f"{result.node} {device.label}" if len(run.env.nodes) > 1 else device.label
                    found.setdefault(name, faults)
            if self.covers_network and (ports := result.telemetry.port_errors_before):
                found.setdefault(result.node, [f"errors on {port}" for port in ports])
        for name, faults in found.items():
            yield name, f"{', '.join(faults)} {BETWEEN}".lstrip()


def _parts(*sources: Iterable[tuple[str, str]]) -> list[Part]:
    found = defaultdict(list)
    for source in sources:
        for name, fault in source:
            found[name].append(fault)
    return [Part(name=name, outcome="fail", found=", ".join(faults)) for name, faults in found.items()]


def _as_last_seen(run: Run) -> dict[str, Machine]:
    """Return the nodes with the worn cards that launches recorded. A resumed run looks at its cards afresh."""
    worn: dict[str, dict[str, Device]] = defaultdict(dict)
    for result in run.results:
        worn[result.node].update({d.id: d for d in result.devices if d.wear and d.wear.faults})
    return {
        node.name: replace(node.machine, devices=(*worn[node.name].values(), *node.machine.devices))
        for node in run.env.nodes
    }


def _infiniband(machine: Machine) -> set[str]:
    return {port.name for port in machine.ports or () if port.up and port.kind == "InfiniBand"}


def _reports_slowdown(device: Device) -> bool:
    if device.arch == "rocm":  # only the gpu_metrics table of MI300 and later has the reasons
        return device.generation is None or device.generation.startswith(("gfx94", "gfx95"))
    return device.wear is not None if device.arch == "hpu" else device.arch != "cpu"


def _counts_ecc_errors(device: Device) -> bool:
    if device.arch == "rocm" and device.generation and not device.generation.startswith("gfx9"):
        return False  # Radeon, where Instinct is gfx9
    if device.arch in ("xpu", "hpu") and device.wear is None:  # the run predates these readings
        return False
    if device.arch == "xpu":
        return device.ecc_mode == "on" or (device.pci_id or "").startswith(_INTEL_MAX)
    return device.arch != "cpu" and "ecc" not in device.lacks and not _CONSUMER_CARD.search(device.name)


def _has_ecc_reading(device: Device, reading: DeviceTelemetry) -> bool:
    hides_its_past = device.arch == "cuda" and device.wear == Wear()
    return reading.ecc_uncorrected is not None and not hides_its_past


def _has_error_readings(device: Device, reading: DeviceTelemetry) -> bool:
    counters = (reading.link_errors or {}).keys()
    return (
        reading.driver_events is not None
        and ("pcie" in device.lacks or bool(counters & {PCIE_ERRORS, PCIE_REPLAYS}))
        and (not device.peer_links or _PEER_ERRORS.get(device.arch) in counters)
    )


def _hardware_errors(reading: DeviceTelemetry, seconds: float) -> list[str]:
    return [*["lost"] * reading.lost, *driver_events(reading), *link_errors(reading, seconds)]


def _worn_cards(machine: Machine) -> Faults:
    return ((card, fault) for card in cards(machine.devices) if card.wear for fault in card.wear.faults)


def _lost_cards(machine: Machine) -> Faults:
    return ((None, f"lost the card at {card.pci_address}") for card in machine.unused_cards if card.lost)


_TERMS = (
    HealthTerm(
        key="no_slowdown",
        fault="slowdown",
        faults_of=lambda reading, seconds: [""] * bool(reading.slowdown_share),
        is_read=lambda device, reading: reading.slowdown_share is not None,
        has_sensor=_reports_slowdown,
        advice="`orch doctor` shows what is read.",
    ),
    HealthTerm(
        key="no_ecc_errors",
        fault="uncorrected ECC errors",
        faults_of=lambda reading, seconds: [""] * bool(reading.ecc_uncorrected),
        is_read=_has_ecc_reading,
        has_sensor=_counts_ecc_errors,
        advice="Check that ECC is switched on.",
        prior_faults=_worn_cards,
        faults_before=lambda errors: [""] * bool(errors.ecc_uncorrected),
    ),
    HealthTerm(
        key="no_hardware_errors",
        fault="hardware errors",
        faults_of=_hardware_errors,
        is_read=_has_error_readings,
        has_sensor=lambda device: device.arch != "cpu",
        advice="A virtual machine may hide the counters, and an InfiniBand counter that is full must be cleared.",
        prior_faults=_lost_cards,
        faults_before=lambda errors: [*driver_events(errors), *link_errors(errors, errors.seconds)],
        covers_network=True,
    ),
)


def health_terms(contract: Contract) -> list[HealthTerm]:
    """Return the faults that a contract forbids."""
    return [term for term in _TERMS if getattr(contract, term.key)]


def health_clauses(contract: Contract, run: Run) -> Iterator[Clause]:
    """Yield the clauses `no_slowdown`, `no_ecc_errors` and `no_hardware_errors`."""
    for term in health_terms(contract):
        yield clause(term.key, None, "none", term.judge(run))
