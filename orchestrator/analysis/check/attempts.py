"""Judge the attempts that a retry replaced, so that running a trial again can't hide a faulty device."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from orchestrator.analysis.check.clauses import Clause, Part, clause, fact, with_parts
from orchestrator.results.bad_hosts import computed_wrong_values
from orchestrator.results.outliers import place
from orchestrator.results.reader import Run
from orchestrator.results.trials import check_first_losses
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.plan import TrialKey
from orchestrator.schema.result import LaunchResult
from orchestrator.terminal import count, some

MAX_LONE_CRASHES = 1
"""Among thousands of launches, one can crash by chance. A second on the same device is a pattern."""


def attempts_clauses(run: Run, names: Collection[str]) -> Iterator[Clause]:
    """Yield the clause `attempts`, if a launch of the named benchmarks failed and was run again."""
    several_nodes, failures = len(run.env.nodes) > 1, 0
    parts: dict[str, Part] = {}
    lone_crashes: Counter[str] = Counter()
    for attempt in _replaced_attempts(run, names):
        failed = [result for result in attempt if result.status in FAILURES]
        failures += len(failed)
        for result in failed:
            where = place(result, several_nodes)
            if fault := _fault(result):
                parts[where] = Part(name=where, outcome="fail", found=fault)
            elif len(failed) < len(attempt):  # where all crash together, the cause is the set-up
                lone_crashes[where] += 1
    if not failures:
        return
    for where, times in lone_crashes.most_common():
        if times > MAX_LONE_CRASHES:
            parts.setdefault(where, Part(name=where, outcome="fail", found=f"crashed {times} times"))
    found = f"{count(failures, 'failed launch', 'failed launches')} run again"
    found += f", on {some(list(lone_crashes), 3)}" if lone_crashes and not parts else ""
    yield clause("attempts", None, "no fault behind a retry", with_parts(fact(True, found), parts.values()))


def _replaced_attempts(run: Run, names: Collection[str]) -> Iterator[tuple[LaunchResult, ...]]:
    """Yield the launches of each replaced attempt, except those that a batch search made to find a limit."""
    last = {result.trial_key: result.attempt for result in run.counted}
    planned = {benchmark.name: benchmark for benchmark in run.plan.benchmarks if benchmark.name in names}
    attempts: dict[tuple[TrialKey, int], list[LaunchResult]] = defaultdict(list)
    for result in run.results:
        is_replaced = result.benchmark in planned and result.attempt < last.get(result.trial_key, 0)
        if is_replaced and result.fingerprint == planned[result.benchmark].fingerprint:
            attempts[result.trial_key, result.attempt].append(result)
    for results in attempts.values():
        are_copies = planned[results[0].benchmark].layout == "per-device"
        yield check_first_losses(results) if are_copies else tuple(results)


def _fault(result: LaunchResult) -> str | None:
    if any(device.lost for device in result.telemetry.devices):
        return f"lost a device in {result.path}"
    if computed_wrong_values(result):
        return f"failed the check {result.failed_check} in {result.path}"
    return None
