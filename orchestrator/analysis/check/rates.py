"""Collect a benchmark's rates by node and by device, trial by trial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.analysis.check.fleet import Rates
from orchestrator.results.outliers import place
from orchestrator.results.reader import Run
from orchestrator.results.score import geometric_mean
from orchestrator.schema.metric import merit
from orchestrator.schema.plan import ScoreScope
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.summary import BenchmarkSummary, Figures


@dataclass(frozen=True, kw_only=True)
class BenchmarkRates:
    """The rates of one benchmark that is `ok`. Where lower is better, they are its figures' reciprocals."""

    nodes: Rates
    """The score of each node. For a multi-node benchmark, that of each group of nodes."""
    copies: Rates
    """The rate of each copy: on a device, on a node or on a group, by its layout."""
    launches: Mapping[str, Sequence[LaunchResult]] = field(default_factory=dict)
    """The launch of each copy in each trial."""
    is_per_device: bool
    members: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The nodes of each group."""


def rates_of(run: Run) -> dict[str, BenchmarkRates]:
    """Return the rates of each benchmark that has a result."""
    results = defaultdict(list)
    for result in run.counted:
        results[result.benchmark].append(result)
    return {b.name: _rates(run, b, results[b.name]) for b in run.summary.benchmarks if b.status == "ok"}


def score_rates(rates: Mapping[str, BenchmarkRates], weights: Mapping[str, float], per: ScoreScope) -> Rates:
    """Return a score for each node or device, in each trial. A node has the rate of its slowest group."""
    columns = [
        (rates[name].copies if per == "device" else _by_node(rates[name]), w) for name, w in weights.items()
    ]
    scores = {}
    for part in columns[0][0]:
        if all(part in column for column, _ in columns):
            trials = zip(*([(rate, w) for rate in column[part]] for column, w in columns), strict=False)
            scores[part] = list(filter(None, map(geometric_mean, trials)))
    return scores


def _rates(run: Run, benchmark: BenchmarkSummary, results: Sequence[LaunchResult]) -> BenchmarkRates:
    if run.plan.benchmark(benchmark.name).paired:
        return _rates_of_paired(benchmark, results)
    members = {_group_name(group.nodes): group.nodes for group in benchmark.groups}
    parts: dict[str, Figures] = {node.node: node for node in benchmark.nodes}
    parts |= {_group_name(group.nodes): group for group in benchmark.groups}
    # By position, as a resumed run may go on with other devices of the same model.
    by_slot: dict[tuple[int, int], list[LaunchResult]] = defaultdict(list)
    for result in results:
        if result.measurement:
            by_slot[result.group, result.slot].append(result)
    groups, launches = {group.group: _group_name(group.nodes) for group in benchmark.groups}, {}
    for (group, slot), own in by_slot.items():
        name = groups.get(group, own[-1].node)
        if benchmark.layout == "per-device":
            name = place(own[-1], several_nodes=len(run.env.nodes) > 1)
        launches[f"{name} (slot {slot})" if name in launches else name] = own
    better = benchmark.better
    return BenchmarkRates(
        nodes={name: [merit(t.score, better) for t in p.trials if t.score] for name, p in parts.items()},
        copies={name: [merit(r.perf, better) for r in own if r.perf] for name, own in launches.items()},
        launches=launches,
        is_per_device=benchmark.layout == "per-device",
        members=members,
    )


def _rates_of_paired(benchmark: BenchmarkSummary, results: Sequence[LaunchResult]) -> BenchmarkRates:
    """Return each node's rates from its median pair in each trial, so that one slow partner doesn't count."""
    pairs = {group.group: group.nodes for group in benchmark.groups}
    own: dict[str, dict[int, list[LaunchResult]]] = defaultdict(lambda: defaultdict(list))
    for result in sorted((result for result in results if result.perf), key=lambda result: result.perf or 0):
        for node in pairs[result.group]:
            own[node][result.repeat].append(result)
    middle = {
        node: [each[len(each) // 2] for _, each in sorted(trials.items())] for node, trials in own.items()
    }
    copies = {
        node: [merit(r.perf, benchmark.better) for r in each if r.perf] for node, each in middle.items()
    }
    per_node = merit((benchmark.score or 1) / (benchmark.perf or 1), benchmark.better)
    nodes = {node: [rate * per_node for rate in rates] for node, rates in copies.items()}
    return BenchmarkRates(nodes=nodes, copies=copies, launches=middle, is_per_device=False)


def _by_node(rates: BenchmarkRates) -> Rates:
    fastest_first = sorted(rates.nodes.items(), key=lambda item: -sum(item[1]))
    return {node: own for name, own in fastest_first for node in rates.members.get(name, [name])}


def _group_name(nodes: Sequence[str]) -> str:
    return " + ".join(nodes)
