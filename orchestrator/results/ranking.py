"""Rank the nodes and the devices over all benchmarks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from statistics import fmean
from typing import Any

from orchestrator.results.score import score
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.summary import (
    BenchmarkSummary,
    DeviceFigures,
    DeviceStanding,
    NodeFigures,
    NodeStanding,
)


def node_standings(benchmarks: Sequence[BenchmarkSummary]) -> tuple[NodeStanding, ...]:
    """Return the nodes with their scores, the fastest first. A lone node is not ranked."""
    on_one_node = [benchmark for benchmark in benchmarks if benchmark.layout != "multi-node"]
    own = {b.name: {part.node: part for part in b.nodes} for b in on_one_node}
    standings = []
    for standing in _rank(((b.name, part) for b in on_one_node for part in b.nodes), by=["node"]):
        figures = {name: parts[standing["node"]] for name, parts in own.items() if standing["node"] in parts}
        standings.append(NodeStanding(**standing, **dict(score(on_one_node, figures))))
    return tuple(standings)


def device_standings(benchmarks: Sequence[BenchmarkSummary]) -> tuple[DeviceStanding, ...]:
    """Return the devices, the fastest first. A lone device is not ranked."""
    parts = ((benchmark.name, part) for benchmark in benchmarks for part in benchmark.devices)
    return tuple(DeviceStanding(**standing) for standing in _rank(parts, by=["node", "index", "id", "name"]))


def _rank(parts: Iterable[tuple[str, NodeFigures | DeviceFigures]], by: list[str]) -> list[dict[str, Any]]:
    """Return a standing's fields for each node or device: the fastest first, and those with failures last."""
    found = sorted(parts, key=lambda entry: entry[1].relative or math.inf)  # the worst cause comes first
    # A benchmark that fails everywhere says nothing about any one of them.
    telling = {benchmark for benchmark, part in found if part.status == "ok"}
    grouped = defaultdict(list)
    for benchmark, part in found:
        grouped[tuple(getattr(part, key) for key in by)].append((benchmark, part))
    ranked = []
    for identity, own in grouped.items():
        logs = [math.log(part.relative) for _, part in own if part.relative]
        failed = tuple(sorted(name for name, part in own if part.status in FAILURES and name in telling))
        causes = [f"{name}: {part.cause or 'telemetry shows no cause'}" for name, part in own if part.outlier]
        fields = dict(zip(by, identity, strict=True), failed=failed, outlier=bool(causes))
        fields |= {"relative": math.exp(fmean(logs)) if logs else None, "cause": next(iter(causes), None)}
        ranked.append(((len(failed), -round(fmean(logs), 12) if logs else math.inf, identity), fields))
    return [fields for _, fields in sorted(ranked, key=itemgetter(0))] if len(ranked) > 1 else []
