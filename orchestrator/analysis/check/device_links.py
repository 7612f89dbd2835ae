"""Judge the part of the clause `no_slow_links` that is about the links between a node's devices."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.analysis.check.clauses import Clause, Evidence, Part, clause, fact, not_applicable, unknown
from orchestrator.analysis.check.conditions import absent_benchmarks
from orchestrator.analysis.check.fabric import KEY, REQUIRED
from orchestrator.results.device_links import node_links
from orchestrator.results.reader import Run
from orchestrator.schema.contract import Contract
from orchestrator.schema.plan import Plan
from orchestrator.schema.summary import BenchmarkSummary


def device_link_benchmarks(contract: Contract, plan: Plan) -> list[str]:
    """Return the benchmarks whose pairs of devices the contract judges."""
    return [
        b.name for b in plan.benchmarks if contract.no_slow_links and b.tests_device_pairs and not b.skipped
    ]


def device_link_clauses(contract: Contract, run: Run) -> Iterator[Clause]:
    """Yield the clause for each such benchmark. With smaller messages, it would not show a slow link."""
    names = device_link_benchmarks(contract, run.plan)
    changed = absent_benchmarks(contract, run.plan, names)
    for benchmark in run.summary.benchmarks:
        if benchmark.name in names:
            yield clause(
                KEY, benchmark.name, REQUIRED, changed.get(benchmark.name) or _evidence(benchmark, run)
            )


def _evidence(benchmark: BenchmarkSummary, run: Run) -> Evidence:
    several = len(run.env.nodes) > 1
    if faults := benchmark.link_faults:
        parts = tuple(
            Part(name=f.place(several), outcome="fail", found=f.finding, shortfall_pct=100 * (1 - f.relative))
            for f in faults
        )
        reason = " ".join(f"{fault.sentence(several)}." for fault in faults[:4])
        return Evidence(outcome="fail", found=f"{len(faults)} found", reason=reason, parts=parts)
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
