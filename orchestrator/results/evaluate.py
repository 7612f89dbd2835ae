"""Compute a launch's status and figures from its raw files alone, so that an audit can redo it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import safe_read
from orchestrator.errors import InputError
from orchestrator.harness import sample_checks
from orchestrator.harness.facts import FACTS, NOT_COMPILED
from orchestrator.results import diagnosis, host_bound, measurement, samples, telemetry
from orchestrator.results.layout import JOB, SAMPLES, STDERR, STDOUT, TELEMETRY
from orchestrator.results.metrics import UnscorableError, Values, values_of
from orchestrator.results.samples import Samples
from orchestrator.results.telemetry import read_telemetry
from orchestrator.results.tool_output import measurement as tool_measurement
from orchestrator.results.tool_output.base import ToolOutput
from orchestrator.results.tool_output.reading import read_output
from orchestrator.schema.facts import Facts, parse_facts
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.launch import Launch, Status
from orchestrator.schema.plan import Plan, PlannedBenchmark, Provenance
from orchestrator.schema.result import LaunchResult, Measurement
from orchestrator.schema.tool import Tool
from orchestrator.terminal import some

EVIDENCE = (JOB, SAMPLES, STDOUT, STDERR, FACTS, TELEMETRY)
CLIMBING = "climbing-rate"
METHODS = {1, 2, 3}
"""The method versions that this release can recompute. A new one adds a branch here, and the old ones stay."""


class _Rejection(NamedTuple):
    status: Status
    reason: str | None
    check: str | None = None


@dataclass(frozen=True)
class _Evidence:
    job: dict[str, Any]
    samples: Samples
    raw_facts: dict[str, Any]
    facts: Facts
    facts_malformed: bool
    unreadable: dict[str, str]
    """The reason that each file which exists could not be read, by name."""
    output: ToolOutput | None
    """What was read from a tool's output. None for a benchmark that writes samples."""


def require_method(method: int) -> None:
    """Raise InputError unless this release can recompute that version of the statistics."""
    if method not in METHODS:
        raise InputError(
            f"The run's statistics are of method {method}, which this orch lacks.", "Upgrade orch."
        )


def judge(plan: Plan, env: Provenance, launch: Launch, folder: Path) -> LaunchResult:
    """Return a launch's result, whatever the files in `folder` hold."""
    require_method(plan.method)
    benchmark = plan.benchmark(launch.benchmark)
    evidence = _read_evidence(plan, benchmark.tool if launch.reports else None, launch, folder)
    rejection = next(_rejections(plan, benchmark, launch, evidence), None)
    rates = measurement.rates(plan, benchmark, evidence.samples) if launch.reports and not rejection else {}
    measured: Measurement | None = None
    lines = read_telemetry(folder)

    def power(window: telemetry.Window | None) -> float | None:
        has_all = len(launch.devices) == benchmark.ngpu
        return telemetry.mean_power_watts(lines, launch.devices, window) if window and has_all else None

    try:
        if evidence.output and not rejection:
            measured = tool_measurement.measure(benchmark, evidence.output, launch.wall_seconds)
        elif rates:
            measured = measurement.measure(plan, benchmark, evidence.samples, rates, power)
    except UnscorableError as error:
        rejection = _Rejection("failed", str(error))
    rejection = rejection or _climb_in_best_case(measured, evidence.samples, launch)
    window, rate = (measured.window_unix_seconds, measured.rate) if measured else (None, None)
    window = telemetry.time_span(lines) if measured and evidence.output else window
    derive = partial(telemetry.derive, lines, launch.devices, window, ngpu=benchmark.ngpu)
    readings = derive(rate, benchmark.is_model, evidence.raw_facts, env.peaks)
    flags = diagnosis.flags(launch, readings)
    if detail := diagnosis.implausible(readings):
        rejection = _invalid("datasheet-peak", detail)
        readings = derive(None, benchmark.is_model, evidence.raw_facts, env.peaks)
    # An older run must keep the statuses that it was stored with.
    if plan.scoring > 1 and not rejection and (lost := diagnosis.lost_device(readings)):
        rejection = _Rejection("failed", lost)
    if launch.other_runs:
        flags = [*flags, FlagKind.BUSY_DEVICE(f"the run {some(launch.other_runs, 1)} shared its CPU")]
    if measured and not rejection:
        scored: measurement.Rates = {best: rates[best]} if (best := measured.best_case) else rates
        flags = [*_flags(plan, benchmark, scored, evidence), *flags]
        flags += host_bound.flags(benchmark, launch.devices, measured, lines)
    return LaunchResult(
        **{name: getattr(launch, name) for name in Launch.model_fields},
        method=plan.method,
        status=rejection.status if rejection else "ok",
        reason=safe_read.text(rejection.reason, 1000) if rejection and rejection.reason else None,
        failed_check=rejection.check if rejection else None,
        flags=tuple(flags),
        measurement=None if rejection else measured,
        facts=evidence.facts,
        telemetry=readings,
    )


def read_values(benchmark: PlannedBenchmark, result: LaunchResult, folder: Path) -> Values:
    """Return the values behind the estimates of a launch's declared metrics."""
    if benchmark.tool:
        return tool_measurement.values_of(read_output(benchmark.tool, folder))
    warmups = result.measurement.warmups if result.measurement else {}
    return values_of(benchmark, samples.read_samples(folder / SAMPLES).windows(warmups))


def _read_evidence(plan: Plan, tool: Tool | None, launch: Launch, folder: Path) -> _Evidence:
    output = read_output(tool, folder, finished=launch.ending.status == "ok") if tool else None
    found = Samples() if tool else samples.read_samples(folder / SAMPLES)
    job, raw_facts = safe_read.read_object(folder / JOB), safe_read.read_object(folder / FACTS)
    doubtful = [TELEMETRY, *[JOB] * (job is None), *[FACTS] * (raw_facts is None)]
    present = [name for name in doubtful if not safe_read.is_absent(folder / name)]
    facts = parse_facts(raw_facts or {})
    if output:
        checks = sorted((*facts.checks, *output.checks), key=lambda check: check.passed)
        facts = facts.model_copy(
            update={"checks": tuple(checks), "versions": facts.versions | output.versions}
        )
    return _Evidence(
        output=output,
        job=job or {},
        samples=found if plan.method > 1 else found.without_cases(),
        raw_facts=raw_facts or {},
        facts=facts,
        facts_malformed=FACTS in present,
        unreadable={
            name: why
            for name in present
            if name != FACTS and (why := safe_read.why_unreadable(folder / name))
        },
    )


def _rejections(
    plan: Plan, benchmark: PlannedBenchmark, launch: Launch, evidence: _Evidence
) -> Iterator[_Rejection]:
    """Yield the reasons to give a launch no figure, starting with the one that explains most."""
    identity = {"run_id": plan.run_id, "benchmark": launch.benchmark, "launch": launch.launch}
    for key, expected in identity.items():
        if (found := evidence.job.get(key)) and found != expected:
            yield _invalid(
                "own-launch", f"its {JOB} has the {key} {safe_read.text(found, 80)}, not {expected}"
            )
    ending = _Rejection(launch.ending.status, launch.ending.reason)
    if ending.status not in ("ok", "failed"):
        yield ending
    if wrong := diagnosis.wrong_device(launch, evidence.raw_facts, benchmark.ngpu):
        yield _Rejection("failed", wrong)
    # A workload may well exit with an error once a check has failed, and the check says more.
    yield from (_invalid(check.name, check.detail) for check in evidence.facts.checks if not check.passed)
    if ending.status == "failed":
        yield ending
    if benchmark.tool and evidence.output:
        yield from (
            _Rejection("failed", why)
            for why in tool_measurement.faults(benchmark, benchmark.tool, evidence.output)
        )
    elif launch.reports:
        for fault in sample_checks.faults(evidence.samples.all, launch.wall_seconds):
            # An overloaded server works in waves, and a sweep overloads it on purpose. See `_climb_in_best_case`.
            if not (benchmark.seeks_best_case and fault.name == CLIMBING):
                yield _invalid(fault.name, fault.detail)
        if not evidence.samples.measured:
            yield _Rejection("failed", _why_no_samples(evidence.samples))
        yield from (_Rejection("failed", fault) for fault in measurement.faults(benchmark, evidence.samples))


def _climb_in_best_case(measured: Measurement | None, found: Samples, launch: Launch) -> _Rejection | None:
    """Return the rejection of a sweep whose scored case fails a check of its samples, such as a climbing rate."""
    own = found.by_case()[measured.best_case] if measured and measured.best_case else []
    faults = sample_checks.faults(own, launch.wall_seconds)
    return _invalid(faults[0].name, faults[0].detail) if faults else None


def _invalid(check: str, detail: str) -> _Rejection:
    return _Rejection(
        "invalid", f"The check {check} failed{f': {detail}' if detail else ''}".rstrip(".") + ".", check
    )


def _why_no_samples(found: Samples) -> str:
    if found.unreadable:
        return found.unreadable
    if found.too_large:
        limits = f"{samples.MAX_LINES:,} lines or {samples.MAX_FILE_BYTES >> 20} MiB"
        return f"Its {SAMPLES} has over {limits}. Write one sample for each group of steps."
    if found.all:
        return "It exited cleanly, but wrote no samples in the phase `measure`."
    example = '{"units": 256, "seconds": 0.214}'
    if found.unreadable_lines:
        return f"It left no usable samples: no line of its {SAMPLES} is like {example}."
    return f"It exited cleanly with no samples. Append lines like {example} to $ORCH_RESULTS/{SAMPLES}."


def _flags(
    plan: Plan, benchmark: PlannedBenchmark, rates: measurement.Rates, evidence: _Evidence
) -> Iterator[Flag]:
    for case, rate in rates.items():
        for word, detail in sample_checks.flags(rate, benchmark.measure).items():
            yield FlagKind[word.upper()](detail if case is None else f"in the case {case}, {detail}")
    facts = evidence.facts
    if not plan.request.checks:
        yield FlagKind.UNCHECKED("the checks were turned off", "Run it again with them on.")
    elif not facts.checks and benchmark.tool:
        yield FlagKind.UNCHECKED(
            "nothing in its output shows that its results are right",
            "Turn on the tool's own check, and name the line that it prints under `checks` in workload.yaml.",
        )
    elif not facts.checks:
        yield FlagKind.UNCHECKED("the workload reported no check of its own results")
    if lines := evidence.samples.unreadable_lines:
        more = f" and {len(lines) - 1:,} more" if len(lines) > 1 else ""
        yield FlagKind.DAMAGED(f"left out line {lines[0]} of {SAMPLES}{more} as cut off or malformed")
    if plan.scoring > 1:  # an older run must keep the flags that it was stored with
        yield from _ignored_evidence(evidence)
    if evidence.facts_malformed:
        yield FlagKind.DAMAGED(f"its {FACTS} is unreadable", "Have the workload write one JSON object there.")
    if failed := [name for name, value in facts.tuning.items() if value == NOT_COMPILED]:
        yield FlagKind.NOT_COMPILED(f"it ran without {' and '.join(failed)}, which did not compile")
    if facts.transport == "sockets" and facts.rdma_devices:
        yield FlagKind.SOCKETS(f"the nodes talked over sockets, with {', '.join(facts.rdma_devices)} unused")


def _ignored_evidence(evidence: _Evidence) -> Iterator[Flag]:
    """Yield a flag for samples of an unknown phase, and one for each file that could not be read."""
    if unknown := [sample.phase for sample in evidence.samples.all if sample.phase not in samples.PHASES]:
        yield FlagKind.DAMAGED(
            f"left out {len(unknown):,} of {len(evidence.samples.all):,} samples, "
            f"for an unknown phase such as {safe_read.text(unknown[0], 40)!r}",
            "Have the workload write the phase as measure, heat or hold, in lower case.",
        )
    for name, why in evidence.unreadable.items():
        yield FlagKind.DAMAGED(f"its {name} {why}", "Check the file's owner and permissions.")
