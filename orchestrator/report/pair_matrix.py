"""Lay out a heat map of the rates between pairs of nodes, or between pairs of one node's devices."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from orchestrator.report.table_layout import figure
from orchestrator.results.device_links import Link, NodeLinks
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.metric import merit
from orchestrator.schema.summary import BenchmarkSummary

MAX_LABELS = 32
MAX_FIGURES = 12
"""With more nodes than this, a cell has no room for its figure."""
SHADES = (
    (0.95, "#a9c7ec", "within 5% of a sound pair"),
    (0.88, "#f8dc9c", "5 to 12% under"),
    (0.70, "#f0a030", "12 to 30% under"),
    (0.0, "#c2321f", "over 30% under"),
)
FAILED = "#18212f"
LINK_SHADES = (
    (0.8, "#6aa3e0", "over 80% of the fastest link"),
    (0.55, "#9cc2ec", "55 to 80%"),
    (0.3, "#c3daf4", "30 to 55%"),
    (0.0, "#dfeaf8", "under 30%"),
)
SLOW_LINK = (SHADES[-1][1], "slow for its route")
MAX_HEAT_MAPS = 4
_LEGEND = (*((color, text) for _, color, text in SHADES), (FAILED, "failed"))


class PairMatrix(NamedTuple):
    """A heat map, as the macro `matrix` in `charts.html.j2` draws it. Positions count cells."""

    benchmark: BenchmarkSummary
    size: int
    paths: dict[str, str]
    """By color, an SVG path of its cells, which keeps all pairs of 256 nodes under 1 MB."""
    figures: Sequence[tuple[int, int, str, bool]]
    """A cell's column, row and text, and whether its color is dark."""
    labels: Sequence[tuple[int, str, bool]]
    """A node's position and name, and whether a fault names it."""
    named: Sequence[int]
    """The positions of all the nodes that a fault names."""
    legend: Sequence[tuple[str, str]] = _LEGEND
    node: str | None = None
    """The node whose devices it shows, if it is not of nodes."""


def pair_matrix(benchmark: BenchmarkSummary, nodes: Sequence[str]) -> PairMatrix | None:
    """Return the heat map of a benchmark's pairs of nodes, or None if no pair has ended."""
    position = {name: index for index, name in enumerate(nodes)}
    ended = [
        g for g in benchmark.groups if (g.perf or g.status in FAILURES) and set(g.nodes) <= position.keys()
    ]
    merits = sorted(merit(group.perf, benchmark.better) for group in ended if group.perf)
    # Half the pairs of a small cluster may be slow, and in a large one the best are only lucky.
    level = median(merits[len(merits) // 2 :] if len(nodes) <= MAX_FIGURES else merits) if merits else 1
    paths: dict[str, str] = defaultdict(str)
    figures = []
    for group in ended:
        share = merit(group.perf, benchmark.better) / level if group.perf else -1
        color = next((color for least, color, _ in SHADES if share >= least), FAILED)
        a, b = position[group.nodes[0]], position[group.nodes[-1]]
        paths[color] += f"M{a} {b}h1v1h-1zM{b} {a}h1v1h-1z"
        text = figure(group.perf) if group.perf else "failed"
        figures += [
            (x, y, text, share < SHADES[2][0]) for x, y in ((a, b), (b, a)) if len(nodes) <= MAX_FIGURES
        ]
    step = math.ceil(len(nodes) / MAX_LABELS)
    named = {position[node] for fault in benchmark.fabric_faults for node in fault.nodes}
    shown: list[int] = []
    # Where labels would overlap, those of the nodes at fault win.
    for index in (*sorted(named), *range(0, len(nodes), step)):
        if all(abs(index - other) >= step for other in shown):
            shown.append(index)
    labels = [(index, nodes[index], index in named) for index in sorted(shown)]
    return PairMatrix(benchmark, len(nodes), paths, figures, labels, sorted(named)) if ended else None


def heat_maps(benchmark: BenchmarkSummary, nodes: Sequence[NodeLinks]) -> list[PairMatrix]:
    """Return the matrices of the nodes with the worst links, or else that of the first node."""
    faulty = list(dict.fromkeys(fault.node for fault in benchmark.link_faults))[:MAX_HEAT_MAPS]
    by_name = {node.node: node for node in nodes}
    shown = [by_name[name] for name in faulty if name in by_name] or nodes[:1]
    return [_heat_map(benchmark, node) for node in shown]


def _heat_map(benchmark: BenchmarkSummary, node: NodeLinks) -> PairMatrix:
    fastest = max(link.rate for link in node.links.values())

    def color(link: Link) -> str:
        shade = next(color for least, color, _ in LINK_SHADES if link.rate >= least * fastest)
        return SLOW_LINK[0] if link.is_slow else shade

    paths: dict[str, str] = defaultdict(str)
    for (row, column), link in node.links.items():
        paths[color(link)] += f"M{column} {row}h1v1h-1z"
    blamed = {name for f in node.faults for name in (f.device, *(f.others if len(f.others) == 1 else ()))}
    return PairMatrix(
        benchmark=benchmark,
        size=len(node.devices),
        paths=paths,
        figures=[(x, y, figure(link.rate), link.is_slow) for (y, x), link in node.links.items()],
        labels=[(at, device.label, device.label in blamed) for at, device in enumerate(node.devices)],
        named=(),
        legend=(*((color, text) for _, color, text in LINK_SHADES), SLOW_LINK),
        node=node.node,
    )
