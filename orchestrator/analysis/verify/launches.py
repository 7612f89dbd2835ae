"""Check that every planned launch is there, and is this run's own."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from orchestrator import safe_read
from orchestrator.analysis.verify.deviation import Deviation
from orchestrator.results.layout import JOB, PLAN
from orchestrator.results.reader import Run
from orchestrator.schema.plan import Plan, TrialKey
from orchestrator.schema.result import LaunchResult
from orchestrator.terminal import some

CLOCK_SLACK_SECONDS = 5.0
ROUNDING_PCT = 1e-9
"""Samples that vary by less are constant, and two honest launches can share them."""


class ExpectedJobs:
    """What a plan says that each launch's job.json must hold."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.benchmarks = {benchmark.name: benchmark for benchmark in plan.benchmarks}
        self._sizes = {trial.benchmark: len(trial.launches) for trial in plan.trials}

    def departures(self, result: LaunchResult, job: Mapping[str, Any] | None) -> Iterator[str]:
        """Yield a sentence for each way in which a launch and its job.json depart from the plan."""
        planned = self.benchmarks[result.benchmark]
        is_multi_node = planned.layout == "multi-node"
        is_first = result.smaller_job[0] == result.node if result.smaller_job else result.slot == 0
        if result.reports != (is_first or not is_multi_node):
            yield "Its result.json is wrong about whether it reports a rate."
        if job is None:
            if result.status == "ok":
                yield f"Its {JOB} is missing or unreadable."
            return
        wanted: dict[str, object] = {
            "run_id": result.run_id,
            "benchmark": result.benchmark,
            "launch": result.launch,
            "seed": self.plan.seed,
        }
        if result.fingerprint == planned.fingerprint:  # else --auto-batch backed off after this attempt
            wanted["args"] = planned.args
        if self.plan.request.checks:
            wanted["checks"] = True
        if job.get("layout") == "multi-node":  # a job that is passed off as smaller would score higher
            nodes = len(result.smaller_job) or self._sizes.get(result.benchmark)
            wanted["nodes"] = nodes if is_multi_node else 1
        for key, value in wanted.items():
            if job.get(key, value) != value:
                yield f"Its {JOB} has the {key} {safe_read.text(job[key], 80)}, not {safe_read.text(value, 80)}."


def audit(run: Run, results: Sequence[LaunchResult] | None = None) -> Iterator[Deviation]:
    """Yield each departure from the plan. With `results`, read the job.json of only those."""
    yield from (Deviation(detail=problem) for problem in run.problems)
    yield from _gaps_in_plan(run)
    yield from _missing_launches(run)
    yield from _copies(run)
    yield from _other_places(run)
    expected = ExpectedJobs(run.plan)
    for result in run.results if results is None else results:
        job = safe_read.read_object(run.folder / result.path / JOB)
        yield from (Deviation(path=result.path, detail=detail) for detail in expected.departures(result, job))
        yield from _odd_times(run, result)


def _gaps_in_plan(run: Run) -> Iterator[Deviation]:
    """Yield each slow trial, node or device that was cut from the plan as well as from the folder."""
    plan = run.plan
    devices = {node.name: len(node.machine.devices) for node in run.env.nodes}
    covered: dict[tuple[str, int], set[str]] = defaultdict(set)
    for trial in plan.trials:
        used: dict[str, set[int]] = defaultdict(set)
        for launch in trial.launches:
            used[launch.node].update(launch.positions)
        whole = {node for node, positions in used.items() if devices.get(node) == len(positions)}
        covered[trial.benchmark, trial.repeat] |= whole if len(whole) == len(used) else set()
    for (name, repeat), nodes in covered.items():
        if len(nodes) < len(devices):
            yield Deviation(
                path=PLAN, detail=f"Trial {repeat} of {name} does not cover the devices in env.json."
            )
    repeats = Counter(name for name, _ in covered)
    for benchmark in plan.benchmarks:
        if benchmark.skipped is None and repeats[benchmark.name] != plan.repeats:
            detail = (
                f"It asks for {plan.repeats} repeats, but has {repeats[benchmark.name]} of {benchmark.name}."
            )
            yield Deviation(path=PLAN, detail=detail)
        elif benchmark.skipped is not None and (run.folder / benchmark.name).is_dir():
            yield Deviation(
                path=PLAN, detail=f"It says that {benchmark.name} was skipped, but it has launches."
            )


def _missing_launches(run: Run) -> Iterator[Deviation]:
    attempts: dict[TrialKey, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for result in run.results:
        attempts[result.trial_key][result.attempt].add(result.slot)
    for trial in run.plan.trials:
        slots = attempts[trial.key]
        last, recorded = max(slots, default=0), len(slots)
        if absent := len(trial.launches) - len(slots[last]):
            detail = f"Trial {trial.repeat} lacks {absent} of its {len(trial.launches)} planned launches."
            yield Deviation(path=trial.benchmark, detail=detail, unfinished=True)
        if recorded < last:
            detail = (
                f"Trial {trial.repeat} has an attempt with no result, as when orch was killed and resumed."
            )
            yield Deviation(path=trial.benchmark, detail=detail, fatal=False)


def _copies(run: Run) -> Iterator[Deviation]:
    """Yield each launch that has another's place in the plan, or its samples down to their timestamps."""
    first: dict[object, str] = {}
    for result in run.results:
        marks: dict[str, object] = {"place": (result.trial_key, result.attempt, result.slot)}
        measured = result.measurement
        if measured and measured.window_unix_seconds and (measured.std_pct or 0) > ROUNDING_PCT:
            marks["samples"] = (result.benchmark, measured.window_unix_seconds, result.rate)
        for what, mark in marks.items():
            if (other := first.setdefault(mark, result.path)) != result.path:
                yield Deviation(path=result.path, detail=f"It has the same {what} as {other}.")


def _other_places(run: Run) -> Iterator[Deviation]:
    """Yield each launch on another node or model of device than planned. A resumed run may use other cards."""
    nodes = {node.name: node.machine.devices for node in run.env.nodes}
    planned = {trial.key: trial.launches for trial in run.plan.in_full().trials}
    for result in run.results:
        launch = planned[result.trial_key][result.slot]
        listed = sorted(d.name for at, d in enumerate(nodes.get(launch.node, ())) if at in launch.positions)
        if listed != (used := sorted(device.name for device in result.devices)):
            yield Deviation(
                path=result.path, detail=f"It ran on {some(used, 2)}, not env.json's {some(listed, 2)}."
            )
        elif result.node != launch.node:
            yield Deviation(path=result.path, detail=f"It names another node than the plan's, {launch.node}.")


def _odd_times(run: Run, result: LaunchResult) -> Iterator[Deviation]:
    """Note a launch whose dates are wrong. A node's clock can differ from the host's, so it is not fatal."""
    start = result.start_unix_seconds
    window = result.measurement.window_unix_seconds if result.measurement else None
    detail = None
    if start < run.plan.created_unix_seconds - CLOCK_SLACK_SECONDS:
        detail = "It is dated before the run was planned"
    elif window and max(start - window[0], window[1] - start - result.wall_seconds) > CLOCK_SLACK_SECONDS:
        detail = "Its samples are dated outside the time that it ran"
    if detail:
        yield Deviation(path=result.path, detail=f"{detail}: a wrong clock, or a copy.", fatal=False)
