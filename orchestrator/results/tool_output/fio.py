"""Parse the report that fio 3 prints with --output-format=json."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from orchestrator import safe_read
from orchestrator.harness.percentiles import min_observations
from orchestrator.results.tool_output.base import OutputError, ToolOutput, number
from orchestrator.results.tool_output.json_paths import documents
from orchestrator.schema.facts import Check

_DIRECTIONS = ("read", "write", "trim")
Stats = dict[str, Any]
"""What one job did in one direction."""


def read(stdout: str) -> ToolOutput:
    """Return fio's figures. Groups of jobs, which `stonewall` runs one after another, become cases."""
    reports = [each for each in documents(stdout) if isinstance(each, dict) and "fio version" in each]
    if not reports:
        raise OutputError("Its output has no report of fio in JSON. Add --output-format=json to the command.")
    report = reports[-1]  # --status-interval prints earlier ones on the way
    output = ToolOutput(versions={"fio": safe_read.text(report["fio version"], 80).removeprefix("fio-")})
    try:
        groups: dict[int, list[dict[str, Any]]] = {}
        for job in report["jobs"]:
            groups.setdefault(job["groupid"], []).append(job)
        output.checks.append(_errors(report["jobs"]))
        for group, jobs in groups.items():
            case = safe_read.text(jobs[0]["jobname"], 60) if len(groups) > 1 else None
            case = f"{case} {safe_read.text(group, 10)}" if case in output.values else case
            output.values[case] = {name: [value] for name, value in _group_figures(jobs)}
    except (KeyError, TypeError, AttributeError) as error:
        raise OutputError(
            f"Its report is not in the format of fio 3 ({safe_read.text(error, 60)})."
        ) from None
    return output


def _errors(jobs: list[dict[str, Any]]) -> Check:
    """Check that no job met an error. With continue_on_error, fio counts them and still exits with 0."""
    for job in jobs:
        if error := job["error"] or (job.get("total_err") and job.get("first_error", "unknown")):
            detail = safe_read.text(f"the job {job['jobname']} met the error {error}", 200)
            return Check(name="io-errors", passed=False, detail=detail)
    return Check(name="io-errors", passed=True)


def _group_figures(jobs: list[dict[str, Any]]) -> Iterator[tuple[str, float]]:
    directions = _DIRECTIONS if "read" in jobs[0] else ("mixed",)  # under unified_rw_reporting
    active = {way: [job[way] for job in jobs if job[way]["total_ios"]] for way in directions}
    yield from _figures("", [stats for each in active.values() for stats in each])
    for way in ("read", "write"):
        yield from _figures(f"{way}_", active.get(way, []))


def _figures(prefix: str, all_stats: list[Stats]) -> Iterator[tuple[str, float]]:
    # As in fio's own summary, the work is divided by the longest time. Adding rates would reward a job that ends early.
    seconds = max((number(stats["runtime"], "runtime") for stats in all_stats), default=0) / 1000
    if seconds <= 0:
        return
    counts = [number(stats["total_ios"], "total_ios") for stats in all_stats]
    total_bytes = sum(number(stats["io_bytes"], "io_bytes") for stats in all_stats)
    yield f"{prefix}bandwidth", total_bytes / 1e6 / seconds
    yield f"{prefix}iops", sum(counts) / seconds
    means = [number(stats["lat_ns"]["mean"], "latency") for stats in all_stats]
    if min(means) > 0 and min(counts) > 0:  # they are 0 where fio was told not to time each operation
        yield f"{prefix}latency", sum(m * n for m, n in zip(means, counts, strict=True)) / sum(counts) / 1000
    tails = [
        (stats["lat_ns"].get("percentile") or stats["clat_ns"].get("percentile") or {}).get("99.000000")
        for stats in all_stats
    ]
    if all(tails) and sum(counts) >= min_observations(0.99):
        yield f"{prefix}latency_p99", max(number(tail, "latency") for tail in tails) / 1000
