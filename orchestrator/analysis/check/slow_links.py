"""Judge the clause `no_slow_links`, for the network between nodes and for the links between a node's devices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from orchestrator.analysis.check.clauses import Clause, Evidence, Part, clause, fact, not_applicable, unknown
from orchestrator.analysis.check.conditions import absent_benchmarks
from orchestrator.analysis.check.requirements import PAIRS_BENCHMARK
from orchestrator.results.device_links import node_links
from orchestrator.results.reader import Run
from orchestrator.schema.contract import Contract
from orchestrator.schema.metric import merit
from orchestrator.schema.plan import Plan
from orchestrator.schema.summary import BenchmarkSummary
from orchestrator.terminal import some

KEY, REQUIRED = "no_slow_links", "none"
FEWEST_NODES = 3
SUSPECT_GAP = 0.2
"""A node whose best pair is this far behind does not pass, even if the search for faults can't be sure of it."""


def fabric_forecast(contract: Contract, plan: Plan, nodes: int) -> Iterator[Clause]:
    """Yield the clause if the plan alone decides it."""
    if not contract.no_slow_links:
        return
    if nodes < FEWEST_NODES:
        reason = f"Pairs can be compared only among {FEWEST_NODES} nodes or more."
        yield clause(KEY, None, REQUIRED, not_applicable(reason))
    elif not (names := paired_benchmarks(contract, plan)):
        yield clause(
            KEY, None, REQUIRED, unknown(f"The run tests no pairs of nodes. Add {PAIRS_BENCHMARK} to it.")
        )
    else:  # with smaller messages, a pair would not show a slow link
        changed = absent_benchmarks(contract, plan, names)
        yield from (clause(KEY, name, REQUIRED, evidence) for name, evidence in changed.items())


def paired_benchmarks(contract: Contract, plan: Plan) -> list[str]:
    """Return the benchmarks whose pairs the contract judges."""
    return [b.name for b in plan.benchmarks if contract.no_slow_links and b.paired and not b.skipped]


def fabric_clauses(contract: Contract, run: Run) -> Iterator[Clause]:
    """Yield the clause for each paired benchmark that ran. Even a lone pair must work."""
    nodes, names = [node.name for node in run.env.nodes], paired_benchmarks(contract, run.plan)
    from_plan = list(fabric_forecast(contract, run.plan, len(nodes)))
    paired = [benchmark for benchmark in run.summary.benchmarks if benchmark.name in names]
    if from_plan and all(benchmark.status == "ok" for benchmark in paired):
        yield from from_plan
    else:
        yield from (clause(KEY, each.name, REQUIRED, _pair_evidence(each, nodes)) for each in paired)


def _pair_evidence(benchmark: BenchmarkSummary, nodes: Sequence[str]) -> Evidence:
    if faults := benchmark.fabric_faults:
        parts = (
            Part(name=f.place, outcome="fail", found=f.finding, shortfall_pct=100 * (1 - (f.relative or 0)))
            for f in faults
        )
        reason = " ".join(f"{fault}." for fault in faults[:4])
        return fact(False, f"{len(faults)} found", reason, parts)
    if benchmark.status != "ok":
        return fact(False, benchmark.status, benchmark.reason)
    rates: dict[str, list[float]] = {node: [] for node in nodes}
    for group in benchmark.groups:
        for node in group.nodes if group.perf else ():
            rates.setdefault(node, []).append(merit(group.perf or 0, benchmark.better))
    if untested := [node for node in nodes if len(rates[node]) < min(len(nodes), 4) - 1]:
        return unknown(f"Too few pairs have {some(untested)}.")
    best = {node: max(rates[node]) for node in nodes}
    if suspects := [node for node in nodes if best[node] < (1 - SUSPECT_GAP) * max(best.values())]:
        return unknown(
            f"Every pair with {some(suspects)} is over {SUSPECT_GAP:.0%} slower than the fastest pair, but the "
            "pairs are too few or too noisy to be sure. Test more nodes together, on a quiet network."
        )
    return fact(True, f"none in {len(benchmark.groups)} pairs")


def device_link_benchmarks(contract: Contract, plan: Plan) -> list[str]:
    """Return the benchmarks whose pairs of devices the contract judges."""
    return [
        b.name for b in plan.benchmarks if contract.no_slow_links and b.tests_device_pairs and not b.skipped
    ]


def device_link_clauses(contract: Contract, run: Run) -> Iterator[Clause]:
    """Yield the clause for each benchmark of device pairs. A changed one fails: small messages hide a slow link."""
    names = device_link_benchmarks(contract, run.plan)
    changed = absent_benchmarks(contract, run.plan, names)
    for benchmark in run.summary.benchmarks:
        if benchmark.name in names:
            evidence = changed.get(benchmark.name) or _device_evidence(benchmark, run)
            yield clause(KEY, benchmark.name, REQUIRED, evidence)


def _device_evidence(benchmark: BenchmarkSummary, run: Run) -> Evidence:
    several = len(run.env.nodes) > 1
    if faults := benchmark.link_faults:
        parts = (
            Part(name=f.place(several), outcome="fail", found=f.finding, shortfall_pct=100 * (1 - f.relative))
            for f in faults
        )
        reason = " ".join(f"{fault.sentence(several)}." for fault in faults[:4])
        return fact(False, f"{len(faults)} found", reason, parts)
    if benchmark.status != "ok":
        return fact(False, benchmark.status, benchmark.reason)
    if benchmark.size == "debug":
        return unknown("At debug size, the messages are too small to show a slow link.")
    nodes = node_links(run.plan.benchmark(benchmark.name), run.counted)
    links = [link for node in nodes for link in node.links.values()]
    if len(links) < max(1, sum(len(node.devices) * (len(node.devices) - 1) for node in nodes)):
        return unknown("It did not measure every pair of devices.")
    if not (compared := sum(link.usual is not None for link in links)):
        return not_applicable("No link has another like it. Give the benchmark's `rate` a `min` instead.")
    share = f"{compared} of " if compared < len(links) else ""
    return fact(True, f"none in {share}{len(links)} links")
