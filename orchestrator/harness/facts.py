"""Read and write facts.json, where a launch records its devices, checks and model size."""

from __future__ import annotations

import fcntl
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NotRequired, TextIO, TypedDict

FACTS = "facts.json"
NOT_COMPILED = "did not compile"
"""As the value of a setting under `tuning`, this earns the launch the flag `not compiled`."""


class DeviceSeen(TypedDict):
    arch: str
    name: str
    id: str | None
    """The UUID, where the framework tells it."""
    pci_address: NotRequired[str]


class Check(TypedDict):
    name: str
    passed: bool
    detail: str


class Facts(TypedDict, total=False):
    """The contents of facts.json.

    Every key is optional, and a workload may add its own. A number that is not finite becomes null.
    """

    format: int
    devices: list[DeviceSeen]
    """The devices that the framework ran on, over all ranks."""
    checks: list[Check]
    parameters: int
    flops_per_unit: float
    flop_shares: dict[str, float]
    """The share of those FLOPs in each precision. Without it, all count as being in `precision`."""
    bytes_per_unit: float
    precision: str
    """The precision in effect, which is fp32 where TF32 was permitted and the device lacks it."""
    peak_memory_mib: float
    """The allocator's peak on the fullest device. On a CPU, the peak resident size of the largest rank."""
    first_loss: float | None
    """The loss of the initial weights, on which launches with the same seed must agree.

    The meter takes its first sample's, unless the workload has recorded a value or null.
    """
    startup_seconds: float
    """The time from the start of the process to its first step."""
    compile_seconds: float
    """How much longer the first step took than a steady one, unless the workload timed compilation itself."""
    versions: dict[str, str]
    tuning: dict[str, bool | str]
    """The settings that were chosen for the device, such as `graph_capture` and `memory_layout`."""
    candidate_seconds: dict[str, dict[str, float]]
    """For each setting that was timed, how long each candidate took."""


def read_facts(folder: Path) -> dict[str, Any]:
    with _locked(folder) as file:
        return json.loads(file.read() or "{}")


def merge_facts(folder: Path, new: Mapping[str, Any]) -> None:
    """Add facts to facts.json. Checks merge by name, mappings by key, and other values are replaced."""
    with _locked(folder) as file:
        facts = json.loads(file.read() or '{"format": 1}')
        for key, value in _strict(new).items():
            if key == "checks":
                facts[key] = _merged_checks(facts.get(key, []), value)
            elif isinstance(value, dict) and isinstance(facts.get(key), dict):
                facts[key] |= value
            else:
                facts[key] = value
        text = json.dumps(facts, indent=2, allow_nan=False) + "\n"
        file.truncate(0)
        file.write(text)


def _locked(folder: Path) -> TextIO:
    file = (folder / FACTS).open("a+", encoding="utf-8")
    with suppress(OSError):  # Lustre is often mounted without locks.
        fcntl.flock(file, fcntl.LOCK_EX)
    file.seek(0)
    return file


def _merged_checks(old: list[Check], new: list[Check]) -> list[Check]:
    checks = {check["name"]: check for check in old}
    for check in new:
        if checks.get(check["name"], {"passed": True})["passed"]:
            checks[check["name"]] = check
    return list(checks.values())


def _strict(value: Any) -> Any:
    """Return a value in a form that strict JSON can hold."""
    if hasattr(value, "tolist"):  # The scalars and arrays of NumPy, torch and JAX.
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
