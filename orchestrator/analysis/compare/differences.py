"""List what differs between runs in hardware, software and settings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from orchestrator.hardware.inventory import CARD_TRAITS, cards
from orchestrator.report.overview import title
from orchestrator.results.condition import machines_under_load
from orchestrator.results.reader import Run
from orchestrator.schema.base import Record

_TUNING = "Tuning of "


class Difference(Record):
    what: str
    values: tuple[str | None, ...]
    """The value in each run, in the order given."""


def describe(run: Run) -> dict[str, str]:
    """Return a run's hardware, software and settings as text, by label."""
    plan, env = run.plan, run.env
    machines = list(machines_under_load(env, run.results).values())
    devices = [device for machine in machines for device in machine.devices]
    images = env.environments.values()
    heating = max((benchmark.measure.max_heat_seconds for benchmark in plan.benchmarks), default=0)
    facts: dict[str, Iterable[object]] = {
        "Devices": [title(env)],
        "Device memory": (_gib(device.memory_mib) for device in devices if device.arch != "cpu"),
        **{
            f"Cards' {trait.name}": [trait.shown(v) for v in map(trait.of, cards(devices)) if v is not None]
            for trait in CARD_TRAITS
            if trait.name != "memory"
        },
        "Cards with worn memory": [sum(bool(c.wear and c.wear.faults) for c in cards(devices)) or None],
        "Cards not benchmarked": [sum(len(machine.unused_cards) for machine in machines) or None],
        "Network": (machine.network for machine in machines if machine.ports),
        "Network firmware": (machine.network_firmware for machine in machines),
        "Node model": (machine.model for machine in machines),
        "BIOS": (machine.firmware for machine in machines),
        "CPU": (machine.cpu for machine in machines),
        "Cores": (len(machine.cpus) for machine in machines),
        "Devices on each node": (len(machine.devices) for machine in machines if machine.arch == "cpu"),
        "Host memory": (_gib(machine.memory_mib) for machine in machines),
        "Platform": (machine.platform for machine in machines),
        "OS": (machine.os for machine in machines),
        "Kernel": (machine.kernel for machine in machines),
        "Driver": (machine.driver for machine in machines),
        "Runtime": [plan.runtime],
        "Engine": (node.engine for node in env.nodes),
        "Stack": (image.stack for image in images),
        "Base image": (image.base_image for image in images),
        "Folders": env.folders,
        "Precision used": (
            f"{b.name}: {b.precision}" for b in run.summary.benchmarks if _fell_back(run, b.name)
        ),
        **{
            f"{_TUNING}{b.name}": [b.tuning_text or "none"]
            for b in run.summary.benchmarks
            if b.status == "ok"
        },
        "orch": [env.orch_version],
        "Statistics": [f"method {plan.method}"],
        "Size": [plan.size],
        "Seed": [plan.seed],
        "Repeats": [plan.repeats],
        "Checks": ["on" if plan.request.checks else "off"],
        "Longest heating": [f"{heating:g} s"] if plan.target.arch != "cpu" else [],
        "--duration": [plan.request.duration_seconds],
        "--set": plan.request.overrides,
        "--env": (f"{name}={value}" for name, value in sorted(plan.request.shown_env.items())),
    }
    return {label: text for label, values in facts.items() if (text := _distinct(values))}


def packages(run: Run) -> dict[str, str]:
    """Return the versions of each library in a run's images and launches, by name."""
    versions = defaultdict(list)
    reported = [result.facts.versions for result in run.counted]
    for listing in (*reported, *(image.packages for image in run.env.environments.values())):
        for name, version in listing.items():
            versions[name.lower()].append(version)
    return {name: _distinct(sorted(found)) for name, found in sorted(versions.items())}


def differences(
    facts: Sequence[Mapping[str, str]], libraries: Sequence[Mapping[str, str]]
) -> list[Difference]:
    """Return what differs. A library or a benchmark's tuning counts only where two runs have it."""
    found = {
        label: tuple(own.get(label) for own in facts)
        for each in facts
        for label in each
        if not label.startswith(_TUNING) or len({own[label] for own in facts if label in own}) > 1
    }
    for name in sorted({name for own in libraries for name in own}):
        if len({own[name] for own in libraries if name in own}) > 1:
            found[name] = tuple(own.get(name) for own in libraries)
    return [Difference(what=what, values=values) for what, values in found.items() if len(set(values)) > 1]


def _fell_back(run: Run, name: str) -> bool:
    """Return whether a benchmark ran in another precision, as fp32 does for TF32, with the same fingerprint."""
    asked = next(planned.args.get("precision") for planned in run.plan.benchmarks if planned.name == name)
    used = getattr(run.summary.benchmark(name), "precision", None)
    return bool(asked and used and asked != used)


def _gib(memory_mib: int | None) -> str | None:
    return f"{memory_mib / 1024:.0f} GiB" if memory_mib else None


def _distinct(values: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(str(value) for value in values if value is not None))
