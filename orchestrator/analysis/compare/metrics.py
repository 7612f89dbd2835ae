"""Set the runs' declared metrics side by side, with their ratios to the baseline's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from orchestrator.analysis.compare.inputs import ComparedRun
from orchestrator.analysis.compare.model import MetricComparison
from orchestrator.analysis.compare.scope import Scope
from orchestrator.analysis.significance import Ratio, TrialFigures, holm_corrected, ratio
from orchestrator.schema.metric import Cases, MetricEstimate, merit

_Key = tuple[str, str]
"""A benchmark's name and a metric's."""


def compare_metrics(
    bids: Sequence[ComparedRun], baseline: ComparedRun, scope: Scope
) -> list[MetricComparison]:
    """Return each metric of each benchmark, in the runs that are not left out of that benchmark."""
    found = {bid.name: _metrics(bid, scope) for bid in bids}
    theirs = {
        key: metric
        for key, metric in found.get(baseline.name, {}).items()
        if not (cases := baseline.benchmarks[key[0]].cases) or cases.has_one_figure(metric)
    }
    ratios = {name: _ratios(own, theirs) for name, own in found.items() if name != baseline.name}
    first: dict[_Key, tuple[MetricEstimate, Cases | None]] = {}
    for bid in bids:
        for key, metric in found[bid.name].items():
            first.setdefault(key, (metric, bid.benchmarks[key[0]].cases))
    return [
        MetricComparison(
            benchmark=key[0],
            metric=metric.definition,
            cases=cases,
            runs={n: own[key].estimate for n, own in found.items() if _is_like(own.get(key), metric)},
            ratios={name: own[key] for name, own in ratios.items() if key in own},
        )
        for key, (metric, cases) in first.items()
    ]


def _metrics(bid: ComparedRun, scope: Scope) -> dict[_Key, MetricEstimate]:
    compared = scope.common_to(bid)
    return {(name, each.name): each for name in compared for each in bid.benchmarks[name].estimates.values()}


def _is_like(ours: MetricEstimate | None, theirs: MetricEstimate) -> bool:
    """Return whether two metrics of one name mean the same. Under --force they may not."""
    return ours is not None and ours.definition == theirs.definition


def _ratios(ours: Mapping[_Key, MetricEstimate], theirs: Mapping[_Key, MetricEstimate]) -> dict[_Key, Ratio]:
    alike = (key for key, metric in theirs.items() if _is_like(ours.get(key), metric))
    pairs = {key: (_merit(ours[key]), _merit(theirs[key])) for key in alike}
    return holm_corrected({key: ratio(a, b) for key, (a, b) in pairs.items() if a and b})


def _merit(metric: MetricEstimate) -> TrialFigures | None:
    """Return a metric as a figure of which more is better, if it has a direction and is positive."""
    if metric.better is None or metric.value is None or min((metric.value, *metric.trials)) <= 0:
        return None
    trials = tuple(merit(trial, metric.better) for trial in metric.trials)
    error = metric.ci95[1] / metric.value - 1 if metric.ci95 else None
    return TrialFigures(merit(metric.value, metric.better), trials, error)
