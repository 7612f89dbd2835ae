"""Parse a launch's facts.json. A key of the wrong type is dropped, and the others still count."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

from pydantic import Field

from orchestrator import safe_read
from orchestrator.schema.base import Record

MAX_ITEMS = 100


class Check(Record):
    """The outcome of one check that a workload made of its own results."""

    name: str
    passed: bool
    detail: str = ""


class Facts(Record):
    """The facts that a workload reported about itself."""

    checks: tuple[Check, ...] = ()
    """The workload's checks, with the failed ones first."""
    parameters: int | None = None
    flops_per_unit: float | None = None
    precision: str | None = None
    peak_memory_mib: float | None = None
    first_loss: float | None = None
    startup_seconds: float | None = None
    compile_seconds: float | None = None
    transport: str | None = None
    """The transport that carried a multi-node job's traffic: `sockets`, or the name of a faster one."""
    rdma_devices: tuple[str, ...] = ()
    """The RDMA devices that the launch could have used."""
    versions: dict[str, str] = Field(default_factory=dict)
    tuning: dict[str, bool | str] = Field(default_factory=dict)
    """The settings that were chosen for the device, such as `graph_capture` and `memory_layout`."""


def parse_facts(raw: Mapping[str, Any]) -> Facts:
    parameters, versions, rdma = _amount(raw.get("parameters")), raw.get("versions"), raw.get("rdma_devices")
    named_versions = islice(versions.items(), MAX_ITEMS) if isinstance(versions, dict) else ()
    return Facts(
        checks=_checks(raw.get("checks")),
        parameters=int(parameters) if parameters else None,
        flops_per_unit=_amount(raw.get("flops_per_unit")) or None,
        precision=_word(raw.get("precision")),
        peak_memory_mib=_amount(raw.get("peak_memory_mib")) or None,
        first_loss=safe_read.finite(raw.get("first_loss")),
        startup_seconds=_amount(raw.get("startup_seconds")),
        compile_seconds=_amount(raw.get("compile_seconds")),
        transport=_word(raw.get("transport")),
        rdma_devices=tuple(filter(None, map(_word, rdma[:MAX_ITEMS]))) if isinstance(rdma, list) else (),
        versions={safe_read.text(name, 80): word for name, value in named_versions if (word := _word(value))},
        tuning=_tuning(raw.get("tuning")),
    )


def _tuning(raw: object) -> dict[str, bool | str]:
    return {
        safe_read.text(name, 80): value if isinstance(value, bool) else safe_read.text(str(value), 80)
        for name, value in (islice(raw.items(), MAX_ITEMS) if isinstance(raw, dict) else ())
        if isinstance(value, str | int | float)
    }


def _checks(raw: object) -> tuple[Check, ...]:
    """Parse the checks from a list or from a mapping by name. Only `true` counts as a pass."""
    if isinstance(raw, dict):
        raw = [(v if isinstance(v, dict) else {"passed": v}) | {"name": name} for name, v in raw.items()]
    entries = [entry for entry in raw if isinstance(entry, dict)] if isinstance(raw, list) else []
    entries.sort(key=lambda entry: entry.get("passed") is True)
    return tuple(
        Check(
            name=_word(entry.get("name")) or "unnamed",
            passed=entry.get("passed") is True,
            detail=safe_read.text(detail) if isinstance(detail := entry.get("detail"), str) else "",
        )
        for entry in entries[:MAX_ITEMS]
    )


def _amount(value: object) -> float | None:
    figure = safe_read.finite(value)
    return figure if figure is not None and figure >= 0 else None


def _word(value: object) -> str | None:
    return safe_read.text(value, 80) if isinstance(value, str) else None
