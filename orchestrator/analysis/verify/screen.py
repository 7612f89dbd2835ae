"""Clear most launches of a large run quickly, so that only the doubtful ones are recomputed in full.

A launch is cleared only if its files match their checksums, and give the checks, rate, duration and health that its
result.json states. Nothing here fails a launch: whatever is unusual goes to the full audit, which decides.
"""

from __future__ import annotations

import hashlib
import math
import os
import random
import re
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from operator import truediv
from typing import Any

from pydantic_core import from_json

from orchestrator import safe_read
from orchestrator.analysis.verify import launches
from orchestrator.analysis.verify.files import run_sha256
from orchestrator.analysis.verify.recompute import TOLERANCE
from orchestrator.harness.facts import FACTS
from orchestrator.harness.sample import Sample
from orchestrator.harness.statistics import estimate
from orchestrator.results.layout import JOB, RESULT, SAMPLES, TELEMETRY
from orchestrator.results.reader import Run
from orchestrator.results.telemetry import EARLIER, SLOWDOWNS
from orchestrator.schema.result import LaunchResult

SPOT_CHECKS = 100
"""The number of launches that are recomputed even if cleared. That finds a widespread edit to other figures."""
MAX_WARMUP_GAIN = 0.005
"""The stated warm-up is taken as it is, unless a longer one would lower the rate by more than this."""
_SLOWDOWN_WORDS = [f'"{reason}"'.encode() for reason in SLOWDOWNS]
_THROTTLE = re.compile(rb'"throttle": ?(\[[^\]]*)')
_ECC_COUNT = re.compile(rb'"ecc_uncorrected": ?([0-9][^,}]*)')
_COUNTERS = re.compile(rb'"(link_errors|driver_events|port_errors)": ?(\{[^}]*\})')


def doubtful_launches(run: Run, listed: Mapping[str, str] | None) -> list[LaunchResult]:
    """Return the launches that can't be cleared quickly. `listed` is the content of SHA256SUMS, if any."""
    expected = launches.ExpectedJobs(run.plan)
    return [result for result in run.results if not _is_clear(run, result, listed, expected)]


def launches_to_recompute(run: Run, listed: Mapping[str, str] | None) -> list[LaunchResult]:
    """Return the doubtful launches, and some that are drawn by the run's digest, so that a verdict repeats."""
    drawn = random.Random(run_sha256(run) or "").sample(run.results, min(SPOT_CHECKS, len(run.results)))
    chosen = {result.path for result in (*doubtful_launches(run, listed), *drawn)}
    return [result for result in run.results if result.path in chosen]


def _is_clear(
    run: Run, result: LaunchResult, listed: Mapping[str, str] | None, expected: launches.ExpectedJobs
) -> bool:
    if result.status != "ok" or result.ending.status != "ok":
        return False
    planned, stated = expected.benchmarks[result.benchmark], result.measurement
    if planned.tool or planned.metrics or planned.cases or (stated and (stated.estimates or stated.primary)):
        return False
    path, files = result.path, {}
    for name in (JOB, SAMPLES, FACTS, TELEMETRY, RESULT):
        content = safe_read.read_bytes(file := f"{run.folder}/{path}/{name}")
        if content is None and os.path.lexists(file):  # too large to read whole, or a link
            return False
        digest = None if content is None else hashlib.sha256(content).hexdigest()
        if listed is not None and listed.get(f"{path}/{name}") != digest:
            return False
        files[name] = content or b""
    try:
        return (
            not any(expected.departures(result, from_json(files[JOB])))
            and _has_stated_checks(result, from_json(files[FACTS] or b"{}"))
            and _has_stated_rate(result, files[SAMPLES])
            and _has_stated_health(result, files[TELEMETRY])
            and _has_stated_errors(result, files[TELEMETRY])
        )
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):  # not in the usual form
        return False


def _has_stated_checks(result: LaunchResult, facts: dict[str, Any]) -> bool:
    passed = all(check["passed"] is True for check in facts.get("checks", ()))
    return passed and facts.get("first_loss") == result.facts.first_loss


def _has_stated_rate(result: LaunchResult, content: bytes) -> bool:
    if (stated := result.measurement) is None:  # a node of a multi-node job that writes no samples
        return not result.reports
    lines = from_json(b"[" + content.strip().replace(b"\n", b",") + b"]")
    measured = [line for line in lines if line.get("phase", "measure") == "measure"]
    units, seconds = [line["units"] for line in measured], [line["seconds"] for line in measured]
    is_sound = min(units) > 0 and min(seconds) > 0 and sum(seconds) <= result.wall_seconds
    is_sound = is_sound and b'"case"' not in content
    if not (is_sound and math.isfinite(sum([line.get("loss") or 0 for line in lines]))):
        return False
    cut, half = stated.warmup_samples, len(measured) // 2
    # The seconds and the rate that each cut would leave, from the latest cut back to the stated one.
    left = list(accumulate(reversed(seconds[cut:])))
    rates = list(map(truediv, accumulate(reversed(units[cut:])), left))
    pairs = ((stated.perf, rates[-1]), (stated.seconds, left[-1]))
    if not all(math.isclose(said, found, rel_tol=TOLERANCE) for said, found in pairs):
        return False
    if 0 <= cut <= half and stated.perf <= (1 + MAX_WARMUP_GAIN) * min(rates[cut - half - 1 :]):
        return True
    samples = [Sample(s["units"], s["seconds"], s.get("steps", 1), s.get("phase", "measure")) for s in lines]
    found = estimate(samples, result.method)
    return found is not None and cut == found.warmup_samples


def _has_stated_health(result: LaunchResult, telemetry: bytes) -> bool:
    """Return whether the result admits each fault that a reading shows, and claims no reading that is absent."""
    stated, counts = result.telemetry.devices, set(_ECC_COUNT.findall(telemetry))
    if len(counts) > 1 or [device.id for device in stated] != [device.id for device in result.devices]:
        return False
    reasons = b"".join(set(_THROTTLE.findall(telemetry)))
    is_read, slows = bool(reasons), any(word in reasons for word in _SLOWDOWN_WORDS)
    return all(
        device.ecc_uncorrected == (0 if counts else None)
        and (bool(device.slowdown_share) if slows else device.slowdown_share == (0 if is_read else None))
        for device in stated
    )


def _has_stated_errors(result: LaunchResult, telemetry: bytes) -> bool:
    """Return whether no device was lost and no error counter moved, and the result claims only those read."""
    found, devices = Counter(_COUNTERS.findall(telemetry)), result.telemetry.devices
    states_earlier = result.telemetry.port_errors_before or any(device.errors_before for device in devices)
    if states_earlier or f'"{EARLIER}"'.encode() in telemetry:
        return False
    stated = {
        b"link_errors": [device.link_errors for device in devices],
        b"driver_events": [device.driver_events for device in devices],
        b"port_errors": [result.telemetry.port_errors],
    }
    expected = {
        field: dict.fromkeys(from_json(counts), 0)
        for (field, counts), readings in found.items()
        if readings >= 2 * len(stated[field])
    }
    is_quiet = len(expected) == len(found) and b'"lost"' not in telemetry
    return is_quiet and all(each == expected.get(field) for field in stated for each in stated[field])
