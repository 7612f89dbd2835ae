"""Define `orch doctor`, which says whether this machine is ready for a run."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import click

from orchestrator.cli import options, run_options
from orchestrator.cli.parsed_options import options_from
from orchestrator.context import Context
from orchestrator.errors import InputError, NotReadyError
from orchestrator.hardware.inventory import describe_cards
from orchestrator.hardware.machine import Machine
from orchestrator.paths import Workspace
from orchestrator.schema.environment import traits
from orchestrator.terminal import Progress, columns, printable
from orchestrator.tools.doctor import Examination, examine


@click.command()
@click.option(
    "--quick", is_flag=True, help="Do only the checks that precede every run, and build and start nothing."
)
@options.building
@run_options.devices
@click.option(
    "--hosts", multiple=True, metavar="LIST", help="Check these Kubernetes nodes, as in a,b or gpu[01-16]."
)
@run_options.kubernetes
@options.base
@options.as_json
def command(quick: bool, base: Workspace, as_json: bool, **given: Any) -> None:
    """Show this machine's devices, say whether `orch run` would work, and prove it with a launch on each."""
    if given["hosts"] and not traits(given["runtime"]).in_pods:
        raise InputError(
            "Here --hosts is for Kubernetes.", "Add --runtime kubernetes, or run this on each host."
        )
    found = examine(options_from(given).where, Context(base, Progress()), quick=quick)
    click.echo(found.model_dump_json(indent=2) if as_json else _text(found))
    if not found.ready:
        raise click.exceptions.Exit(NotReadyError.exit_code)


def _text(found: Examination) -> str:
    checks = columns([(finding.status, finding.check, str(finding)) for finding in found.findings])
    verdict = f"Ready: `orch run` will use the {found.runtime} runtime." if found.ready else "Not ready."
    is_unreached = traits(found.runtime).in_pods and not found.machine.devices
    parts = ("" if is_unreached else _system(found.machine), _devices(found.machine), checks, verdict)
    return "\n\n".join(filter(None, parts))


def _system(machine: Machine) -> str:
    job = f", job {machine.job_id}" if machine.job_id else ""
    lines = [
        f"{machine.hostname}: {machine.os}, kernel {machine.kernel}",
        f"{machine.cpu}, {len(machine.cpus)} threads, {_gib(machine.memory_mib)}",
        machine.driver and f"Driver {machine.driver}",
        (cards := describe_cards(machine.devices)) and f"Cards: {cards}",
        f"Network: {machine.network}" if machine.ports else None,
        machine.scheduler and f"Under {machine.scheduler}{job}",
    ]
    return printable("\n".join(filter(None, lines)))


def _devices(machine: Machine) -> str:
    rows = [
        (
            device.label,
            device.name,
            _gib(device.memory_mib),
            device.pci_address or "-",
            "-" if device.numa_node is None else str(device.numa_node),
            _spans(device.cpus),
            device.id,
        )
        for device in machine.devices
    ]
    return columns([("device", "name", "memory", "pci", "numa", "cpus", "id"), *rows]) if rows else ""


def _gib(mib: int | None) -> str:
    return "-" if mib is None else f"{mib / 1024:.1f} GiB"


def _spans(numbers: Sequence[int]) -> str:
    """Return numbers as the kernel lists CPUs, such as 0-3,8."""
    runs = (
        [number for _, number in run]
        for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
