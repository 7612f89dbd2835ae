"""Render a contract's verdict as an acceptance record: one HTML file, to print and sign."""

from __future__ import annotations

import time
from pathlib import Path

from orchestrator import __version__
from orchestrator.analysis.check import sections
from orchestrator.analysis.check.clauses import WORST_FIRST, Acceptance
from orchestrator.analysis.check.contract_file import ContractFile
from orchestrator.analysis.verify.signatures import CAVEAT
from orchestrator.hardware.machine import Device
from orchestrator.report.html_page import render_page
from orchestrator.report.overview import title
from orchestrator.report.table_layout import Cell, Columns, Table
from orchestrator.results.reader import Run

TEMPLATE = Path(__file__).parent / "templates" / "acceptance.html.j2"


def render(acceptance: Acceptance, run: Run, contract: ContractFile) -> str:
    """Return the record of a run's verdict. The same run and contract always give the same page."""
    started = time.strftime(
        "%Y-%m-%d %H:%M UTC", time.gmtime(min(max(run.plan.created_unix_seconds, 0), 2**33))
    )
    identity = [
        ("Run", f"{acceptance.run_id}, begun {started}"),
        ("Run SHA-256", acceptance.run_sha256 or "none: the run has no SHA256SUMS"),
        ("Signed by", acceptance.signer or "no signature was confirmed"),
        ("Contract", contract.path.name),
        ("Contract SHA-256", contract.sha256),
        ("Baseline", acceptance.baseline_run_id),
        ("Baseline SHA-256", acceptance.baseline_sha256),
        ("Baseline signed by", acceptance.baseline_signer),
        ("Judged by", f"orch {__version__}"),
    ]
    return render_page(
        TEMPLATE,
        acceptance=acceptance,
        machine=title(run.env),
        tones=sections.OUTCOME_TONES,
        tally=sections.tally(acceptance),
        identity=[(name, value) for name, value in identity if value],
        at_fault=sections.parts_table(acceptance),
        inventory=_inventory(acceptance, run),
        terms=contract.text,
        signature_caveat=CAVEAT,
    )


def _inventory(acceptance: Acceptance, run: Run) -> Table:
    """Return every device that was planned or used, with its serial number. Those that don't pass come first."""
    devices: dict[tuple[str, str, str | None], Device] = {}
    for node, used in (
        *((node.name, node.machine.devices) for node in run.env.nodes),
        *((result.node, result.devices) for result in run.results),
    ):
        devices |= {(node, device.id, device.serial): device for device in used}
    named = {(node, device_id) for node, device_id, serial in devices if serial}  # not every image reads it
    devices = {key: device for key, device in devices.items() if device.serial or key[:2] not in named}
    unmet = {name: found[0][1].outcome for name, found in sections.unmet_parts(acceptance).items()}
    groups = {node: unmet[name] for name in reversed(unmet) if " + " in name for node in name.split(" + ")}

    def finding(row: tuple[str, Device]) -> tuple[int, int, Cell | None]:
        node, device = row
        levels = {
            "itself": unmet.get(f"{node} {device.label}") or unmet.get(device.label),
            "its node": unmet.get(node),
            "its group": groups.get(node),
        }
        found = (
            (
                WORST_FIRST.index(outcome),
                level,
                Cell(f"{outcome}: {what}", tone=sections.OUTCOME_TONES[outcome]),
            )
            for level, (what, outcome) in enumerate(levels.items())
            if outcome
        )
        return min(found, default=(len(WORST_FIRST), 0, None))

    columns: Columns[tuple[str, Device]] = Columns(
        {
            "node": lambda row: row[0],
            "device": lambda row: row[1].label,
            "model": lambda row: row[1].name,
            "serial number": lambda row: Cell(row[1].serial, tone="code") if row[1].serial else None,
            "firmware": lambda row: row[1].firmware,
            "ECC": lambda row: row[1].ecc_mode,
            "power limit": lambda row: f"{watts:.0f} W" if (watts := row[1].power_limit_watts) else None,
            "ID": lambda row: Cell(row[1].id, tone="code"),
            "does not pass": lambda row: finding(row)[2],
        },
        always=["serial number"],
    )
    rows = [(node, device) for (node, _, _), device in devices.items()]
    return columns.table(sorted(rows, key=lambda row: finding(row)[:2]))
