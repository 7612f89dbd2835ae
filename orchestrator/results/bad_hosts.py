"""List the nodes that failed, were slow or have faulty hardware, to exclude them or report them to the vendor."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.hardware.machine import device_label
from orchestrator.results import condition
from orchestrator.results.outliers import behind
from orchestrator.results.reader import Run
from orchestrator.schema.flags import FlagKind
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.result import LaunchResult

FAR_BEHIND = 0.25
"""Where most nodes are slow, none is under the median. So a node this far behind the fastest is listed too."""
_CHECKS_OF_TIMING = {
    *("own-launch", "positive-samples", "claimed-seconds", "climbing-rate", "datasheet-peak", "same-cases"),
    *("client-kept-up", "separate-cores", "no-failed-requests", "streamed-replies", "exact-lengths"),
    *("no-cache-hits", "no-speculation", "even-routing", "seeded-weights", "uncached"),
}
"""The checks that reject only a measurement. A failure of any other means that the arithmetic was wrong."""
_FAULTS = {
    kind.word
    for kind in (
        FlagKind.DEVICE_LOST,
        FlagKind.WORN_MEMORY,
        FlagKind.DRIVER_EVENT,
        FlagKind.LINK_ERRORS,
        FlagKind.PORT_ERRORS,
        FlagKind.SLOW_LINK,
        FlagKind.THROTTLED,
    )
}


def bad_hosts(run: Run) -> dict[str, str]:
    """Return the first thing that is wrong with each bad node, in the order of the run's hosts.

    A benchmark that failed on every node blames none. A multi-node job that stands out from the others blames
    all its nodes, unless one of them is already listed.
    """
    found = _lost_nodes(run) | _wrong_values(run) | _faulty_hardware(run)
    for benchmark in run.summary.benchmarks:
        name, works = benchmark.name, any(node.status == "ok" for node in benchmark.nodes)
        for fault in benchmark.fabric_faults:
            for node in (*fault.nodes, *(fault.others if fault.pairs == 1 else ())):
                found.setdefault(node, f"{name}: {fault}.")
        for link in benchmark.link_faults:
            found.setdefault(link.node, f"{name}: {link.sentence(several_nodes=False)}.")
        fastest = max((part.relative or 1 for part in benchmark.nodes), default=1)
        for part in benchmark.nodes:
            if part.status in FAILURES and works:
                found.setdefault(part.node, f"{name}: {part.reason}")
            elif part.outlier and benchmark.size != "debug":
                found.setdefault(part.node, f"{name}: it is {behind(part.relative or 1, benchmark.better)}.")
            elif (lag := 1 - (part.relative or fastest) / fastest) > FAR_BEHIND and benchmark.size != "debug":
                found.setdefault(part.node, f"{name}: it is {lag:.0%} behind the fastest node.")
        for device in benchmark.devices:
            if device.outlier and benchmark.size != "debug":
                gap = behind(device.relative or 1, benchmark.better)
                label = device_label(device.index, run.plan.target.arch)
                found.setdefault(device.node, f"{name}: {label} is {gap}.")
    for nodes, reason in _bad_jobs(run):
        if found.keys().isdisjoint(nodes):
            found |= dict.fromkeys(nodes, reason)
    tested = {node.name: found[node.name] for node in run.env.nodes if node.name in found}
    return tested | run.env.absent_nodes


def computed_wrong_values(result: LaunchResult) -> bool:
    """Return whether a launch failed a check of its arithmetic."""
    return result.status == "invalid" and result.failed_check not in _CHECKS_OF_TIMING


def _lost_nodes(run: Run) -> dict[str, str]:
    """Return the lost nodes that a multi-node job went on without."""
    smaller = {result.trial_key for result in run.counted if result.smaller_job}
    return {
        result.node: f"{result.benchmark}: {result.reason}"
        for result in run.counted
        if result.trial_key in smaller and not result.smaller_job
    }


def _wrong_values(run: Run) -> dict[str, str]:
    """Return the nodes that computed wrong values in an attempt that a retry then replaced."""
    recovered = {b.name for b in run.summary.benchmarks if b.status == "ok" and b.layout != "multi-node"}
    return {
        result.node: f"{result.benchmark}: it failed the check {result.failed_check} before a retry."
        for result in run.results
        if result.benchmark in recovered and computed_wrong_values(result)
    }


def _bad_jobs(run: Run) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the nodes of each multi-node job that failed or was slow where another did well, with the reason."""
    for benchmark in (each for each in run.summary.benchmarks if not run.plan.benchmark(each.name).paired):
        works = any(group.status == "ok" for group in benchmark.groups)
        for group in benchmark.groups:
            job = f"{benchmark.name}: the job on {', '.join(group.nodes)}"
            if group.status in FAILURES and works:
                yield group.nodes, f"{job} failed."
            elif group.outlier and benchmark.size != "debug":
                yield group.nodes, f"{job} is {behind(group.relative or 1, benchmark.better)}."


def _faulty_hardware(run: Run) -> dict[str, str]:
    """Return the first fault of each node's hardware, in any attempt. Corrected ECC errors alone are none."""
    flagged = condition.flags_by_node(condition.machines_under_load(run.env, run.results))
    faults = [(node, flag) for node, flag in flagged if flag.kind in _FAULTS]
    for result in run.results:
        is_uncorrected = any(device.had_uncorrected_errors for device in result.telemetry.devices)
        kinds = _FAULTS | {FlagKind.ECC_ERRORS.word} if is_uncorrected else _FAULTS
        faults += [(result.node, flag) for flag in result.flags if flag.kind in kinds]
    # A narrow link on every node is how they were designed.
    narrow = {node for node, flag in faults if flag.kind == FlagKind.SLOW_LINK.word}
    excused = FlagKind.SLOW_LINK.word if len(narrow) == len(run.env.nodes) > 1 else None
    return {node: f"{flag.evidence}." for node, flag in reversed(faults) if flag.kind != excused}
