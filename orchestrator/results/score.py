"""Compute a run's score, which is the weighted geometric mean of its benchmarks' scores.

A benchmark of which lower is better enters as its reciprocal, so a higher score is always better.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from orchestrator.files import value_sha256
from orchestrator.harness.t_distribution import mean_interval
from orchestrator.schema.metric import Direction, Interval, merit
from orchestrator.schema.plan import SCORING, PlannedScore
from orchestrator.schema.summary import BenchmarkSummary, Figures, IntervalKind, NamedScore, Score


def geometric_mean(scores: Iterable[tuple[float, float]]) -> float | None:
    """Return the weighted geometric mean of (score, weight) pairs, or None if no weight is positive."""
    weighted = [(value, weight) for value, weight in scores if weight > 0]
    if not weighted:
        return None
    total = math.fsum(weight for _, weight in weighted)
    return math.exp(math.fsum(weight / total * math.log(value) for value, weight in weighted))


def score(
    benchmarks: Sequence[BenchmarkSummary],
    figures: Mapping[str, Figures] | None = None,
    scoring: int = SCORING,
) -> Score:
    """Return the score of some benchmarks. `figures` replace their own, as when scoring one node of many."""
    own = {benchmark.name: benchmark for benchmark in benchmarks} if figures is None else figures
    weighted = [benchmark for benchmark in benchmarks if benchmark.weight > 0]
    covered = [b for b in weighted if b.name in own and own[b.name].score is not None]
    missing = tuple(b.name for b in weighted if b.name not in own or own[b.name].score is None)
    parts = [(own[benchmark.name], benchmark.weight, benchmark.better) for benchmark in covered]
    value = geometric_mean(
        (merit(part.score, better), weight) for part, weight, better in parts if part.score
    )
    if value is None:
        return Score(missing=missing)
    covers = _score_set(covered, scoring)
    if missing:
        return Score(partial_score=value, missing=missing, score_set=covers)
    ci95, kind = _interval(value, parts)
    return Score(score=value, score_ci95=ci95, score_interval=kind, score_set=covers)


def named_score(definition: PlannedScore, benchmarks: Sequence[BenchmarkSummary]) -> NamedScore:
    """Return a named score from a run's benchmarks. It has no value unless all that it covers are `ok`."""
    found = {benchmark.name: benchmark for benchmark in benchmarks if benchmark.score is not None}
    identity = definition.model_dump(exclude={"weights"})
    if missing := tuple(name for name in definition.weights if name not in found):
        return NamedScore(**identity, missing=missing)
    parts = [found[name].model_copy(update={"weight": w}) for name, w in definition.weights.items()]
    whole = score([_of_one_device(part) for part in parts] if definition.per == "device" else parts)
    return NamedScore(**identity, **whole.model_dump(exclude={"partial_score"}))


def _score_set(covered: Sequence[BenchmarkSummary], scoring: int) -> str:
    """Return a hash of the benchmarks' names, weights and fingerprints, and since scoring 2 their job sizes."""
    entries = []
    for benchmark in covered:
        size = f" on {benchmark.nodes_per_job} nodes" if scoring > 1 and benchmark.nodes_per_job else ""
        entries.append((benchmark.name, float(benchmark.weight), benchmark.fingerprint + size))
    return value_sha256(sorted(entries))[:16]


def _of_one_device(benchmark: BenchmarkSummary) -> BenchmarkSummary:
    """Return a `per-device` benchmark with its mean device's rate in place of a node's sum."""
    changes = {
        "score": benchmark.perf,
        "score_ci95": benchmark.ci95,
        "trials": tuple(trial.model_copy(update={"score": trial.perf}) for trial in benchmark.trials),
        "fingerprint": f"{benchmark.fingerprint} on one device",
    }
    return benchmark.model_copy(update=changes)


def _interval(
    value: float, parts: Sequence[tuple[Figures, float, Direction]]
) -> tuple[Interval | None, IntervalKind | None]:
    """Return a score's 95% interval and its method.

    The interval is symmetric in the logarithm, where the score is a weighted sum.
    """
    total = math.fsum(weight for _, weight, _ in parts)
    logs = [
        [w / total * math.log(merit(t.score, better)) for t in part.trials if t.score]
        for part, w, better in parts
    ]
    unsettled = math.fsum(w / total * part.unsettled_pct / 100 for part, w, _ in parts)  # drift never cancels
    # Summing each repeat first keeps what its benchmarks share, such as a warm afternoon, in the interval.
    if len({len(row) for row in logs}) == 1 and (
        ends := mean_interval([*map(math.fsum, zip(*logs, strict=True))])
    ):
        return log_interval(value, (ends[1] - ends[0]) / 2 + unsettled), "trials"
    halves = [
        w / total * (p.score_ci95[1] / p.score - 1 - p.unsettled_pct / 100)
        for p, w, _ in parts
        if p.score_ci95 and p.score
    ]
    if len(halves) < len(parts):
        return None, None
    return log_interval(value, math.hypot(*halves) + unsettled), "batch-means"


def log_interval(value: float, log_margin: float) -> Interval:
    """Return the interval that reaches `log_margin` to either side of a value, on the logarithm."""
    factor = math.exp(min(log_margin, 100))  # two wild trials can give a margin that no float holds
    return value / factor, value * factor
