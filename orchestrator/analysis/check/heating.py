"""Tell whether a run heated its accelerators less than it should have. A cool device is faster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from orchestrator.analysis.check.clauses import Clause, Evidence, clause
from orchestrator.catalog.catalog import Catalog
from orchestrator.harness.spec import Measure
from orchestrator.harness.statistics import ALWAYS_HEATS_METHOD
from orchestrator.schema.contract import Contract
from orchestrator.schema.plan import Plan, PlannedBenchmark
from orchestrator.terminal import some


def is_heated_less(name: str, plan: Plan, other: Plan) -> bool:
    """Return whether `plan` heats its devices less than `other` does before it measures a benchmark."""
    ours, theirs = (each.benchmark(name).measure.max_heat_seconds for each in (plan, other))
    return ours < theirs or (theirs > 0 and plan.method < ALWAYS_HEATS_METHOD <= other.method)


def heating_clauses(contract: Contract, plan: Plan, covered: Sequence[PlannedBenchmark]) -> Iterator[Clause]:
    """Yield an inconclusive clause if heating was cut short, and no baseline says how long it should be."""
    if plan.method < ALWAYS_HEATS_METHOD or plan.target.arch == "cpu":  # An older run keeps its verdict.
        return
    cool = [b for b in covered if not contract.terms_of(b.name).device_baseline_pct and _is_cut_short(b)]
    if cool:
        evidence = Evidence(
            outcome="inconclusive",
            found=f"up to {min(each.measure.max_heat_seconds for each in cool):g} s",
            reason=f"The suite cuts short the heating of {some([each.name for each in cool])}, and a cool "
            "device is faster. Use a suite without `max_heat_seconds`.",
        )
        yield clause("heating", None, f"up to {_default_seconds(cool[0]):g} s", evidence)


def _default_seconds(benchmark: PlannedBenchmark) -> float:
    return Measure.for_size(benchmark.size, accelerator=True).max_heat_seconds


def _is_cut_short(benchmark: PlannedBenchmark) -> bool:
    measure = benchmark.measure
    if benchmark.paired or measure.max_heat_seconds >= _default_seconds(benchmark):
        return False
    is_brief = measure.min_seconds < Measure.min_seconds or measure.max_seconds < Measure.max_seconds
    return bool(measure.max_heat_seconds) or not is_brief or _heats_though_brief(benchmark.name)


@cache
def _heats_though_brief(name: str) -> bool:
    """Return whether the built-in catalog heats a benchmark. A plan doesn't say who turned heating off."""
    entry = Catalog.load(labels=[name]).entries.get(name)
    return bool(entry and entry.benchmark.heats)
