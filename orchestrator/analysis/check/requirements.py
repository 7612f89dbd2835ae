"""Work out what a run must include to be judged by a contract."""

from __future__ import annotations

from orchestrator.analysis.significance import MIN_TRIALS
from orchestrator.results.reader import Run
from orchestrator.schema.contract import Contract
from orchestrator.schema.requirements import Requirements

PAIRS_BENCHMARK = "all-reduce-pairs"


def requirements(contract: Contract, baseline: Run | None = None) -> Requirements:
    """Return what a run needs so that every clause can be decided. `baseline` is the quoted run."""
    like = baseline.plan if baseline else None
    repeats = max(contract.repeats or 0, MIN_TRIALS if limits_speed(contract) else 0)
    return Requirements(
        benchmarks=tuple(named_benchmarks(contract, baseline)),
        pair_test=PAIRS_BENCHMARK if contract.no_slow_links else None,
        score=contract.score,
        whole_score=contract.score_set is not None and contract.score is None,
        size=contract.size or (like.size if like else None),
        seed=like.seed if like and contract.seed is None else contract.seed,
        repeats=repeats or None,
        nodes_per_job=contract.nodes_per_job or (like.job_size if like else None),
        like=like,
        like_release=baseline.env.release if baseline else "",
        contract=contract,
    )


def named_benchmarks(contract: Contract, baseline: Run | None) -> list[str]:
    """Return the benchmarks that the contract lists, or else those that have a result in the baseline."""
    if contract.benchmarks or contract.score or baseline is None:
        return list(contract.benchmarks)
    return [benchmark.name for benchmark in baseline.summary.benchmarks if benchmark.status == "ok"]


def limits_speed(contract: Contract) -> bool:
    """Return whether any clause is about speed, and so needs several trials."""
    return (
        contract.needs_baseline
        or bool(contract.min_score or contract.max_device_spread_pct)
        or any(
            t.min_rate or t.min_score or t.metrics or t.max_device_spread_pct
            for t in contract.benchmarks.values()
        )
    )
