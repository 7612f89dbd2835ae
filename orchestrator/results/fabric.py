"""Find the slow nodes and the slow network links that explain the rates of pairs of nodes.

A fault slows exactly the pairs that cross one boundary: around a node, around a run of neighbouring hosts, or
between two nodes. The boundary that explains the most is named, its pairs are set aside, and the search repeats.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median

from orchestrator.harness.t_distribution import t_quantile
from orchestrator.results.outliers import OUTLIER_GAP
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.launch import FAILURES
from orchestrator.schema.metric import Direction, merit
from orchestrator.schema.summary import FabricFault, GroupFigures

Pair = tuple[int, int]
Logs = dict[Pair, float]
"""The logarithm of each pair's rate, by its nodes' positions."""

FALSE_ALARM_RATE = 0.001
"""About the chance that noise alone names anything in a sound fabric."""
MAX_FAULTS = 64
_LEAST_GAP = -math.log(1 - OUTLIER_GAP)
_PLAIN_GAP = math.log(2)
"""Half the rate is a fault even where there are too few pairs to estimate the noise."""
_FAILED_GAP = 20.0
_LEAST_NOISE = 0.005
_CHANCE_AGREEMENT = 0.04
"""A few pairs can agree by chance, so their noise is taken as at least this over the root of their number."""
_CANDIDATES = 8
MAD_TO_SIGMA = 1.4826
_NODE_ADVICE = "Check its network cards, its cables and its ports on the switch."


def faults_of(
    groups: Sequence[GroupFigures], nodes: Sequence[str], better: Direction
) -> tuple[FabricFault, ...]:
    """Return the faults that a paired benchmark shows. A pair's rate is the median of its trials."""
    rates: dict[tuple[str, str], float | None] = {}
    for group in (group for group in groups if len(group.nodes) == 2 and set(group.nodes) <= set(nodes)):
        pair, perfs = (group.nodes[0], group.nodes[1]), [trial.perf for trial in group.trials if trial.perf]
        if group.status in FAILURES or perfs:
            rates[pair] = None if group.status in FAILURES else merit(median(perfs), better)
    return locate_faults(nodes, rates)


def locate_faults(
    nodes: Sequence[str], rates: Mapping[tuple[str, str], float | None]
) -> tuple[FabricFault, ...]:
    """Return the faults, worst first. `nodes` are in rack order, and a pair that failed has None for its rate."""
    if not (known := [math.log(rate) for rate in rates.values() if rate]):
        return ()
    position, failed = {name: index for index, name in enumerate(nodes)}, min(known) - _FAILED_GAP
    logs = {
        (min(position[a], position[b]), max(position[a], position[b])): math.log(rate) if rate else failed
        for (a, b), rate in rates.items()
    }
    faults: list[FabricFault] = []
    while len(faults) < MAX_FAULTS and (found := _best_boundary(logs, len(nodes))):
        inside, crossing, gap = found
        has_failed = 2 * sum(logs[pair] == failed for pair in crossing) > len(crossing)
        faults.append(
            FabricFault(
                kind="node" if len(inside) == 1 and len(crossing) > 1 else "link",
                nodes=tuple(nodes[index] for index in inside),
                others=tuple(nodes[index] for index in sorted(set().union(*crossing) - set(inside))),
                pairs=len(crossing),
                relative=None if has_failed else math.exp(-gap),
            )
        )
        logs = {pair: value for pair, value in logs.items() if pair not in crossing}
    return tuple(sorted(faults, key=lambda fault: fault.relative or 0))


def fault_flag(fault: FabricFault) -> Flag:
    """Return the warning that names a fault. The advice for a link is the flag's own."""
    return FlagKind.FABRIC(str(fault), _NODE_ADVICE if fault.kind == "node" else None)


def _best_boundary(logs: Logs, count: int) -> tuple[range, set[Pair], float] | None:
    """Return the nodes inside the boundary that is most surely slow, the pairs that cross it, and their gap."""
    if len(logs) < 2:
        return None
    suspects = count**2 // 2 + len(logs)
    threshold = t_quantile(1 - FALSE_ALARM_RATE / suspects, max(1, len(logs) - 2))
    boundaries, sound = list(_boundaries(logs, count)), _sound_pairs(logs)
    lone_nodes = (each for each in boundaries if each[2] - each[1] == 1 and not each[3])
    for _, first, end, other in heapq.nlargest(_CANDIDATES, boundaries) + heapq.nlargest(1, lone_nodes):
        inside = range(first, end)
        crossing = {(first, other)} if other else {(a, b) for a, b in logs if (a in inside) != (b in inside)}
        slow = [logs[pair] for pair in crossing]
        if not (rest := [logs[pair] for pair in sound - crossing]):
            continue
        level, own = median(rest), median(slow)
        # Medians keep other faults out of the level and the noise, and a partner's fault out of a node's own rate.
        gap = level - max(own, fmean(slow))
        if (other or len(inside) > 1) and not _both_ends_are_fast(logs, crossing, level - gap / 2):
            continue
        residuals = [abs(value - level) for value in rest] + [abs(value - own) for value in slow[1:] and slow]
        noise = max(_LEAST_NOISE, _CHANCE_AGREEMENT / math.sqrt(len(logs)), MAD_TO_SIGMA * median(residuals))
        is_sure = gap > threshold * noise * math.sqrt(1 / len(slow) + 1 / len(rest))
        if gap >= _PLAIN_GAP or (gap >= _LEAST_GAP and is_sure):
            return inside, crossing, gap
    return None


def _sound_pairs(logs: Logs) -> set[Pair]:
    """Return the pairs whose median is a sound pair's rate: all of them, unless the best nodes' are clearly faster.

    A slow node slows each of its pairs, so three slow nodes in ten are enough to make the median pair a slow one.
    """
    by_node = defaultdict(list)
    for pair, value in logs.items():
        for node in pair:
            by_node[node].append(value)
    ranked, usual = sorted(by_node, key=lambda node: -fmean(by_node[node])), median(logs.values())
    for part in (2, 4):
        best = set(ranked[: max(2, math.ceil(len(ranked) / part))])
        if among := {pair: value for pair, value in logs.items() if best.issuperset(pair)}:
            level = median(among.values())
            noise = MAD_TO_SIGMA * median(abs(value - level) for value in among.values())
            luck = 2 * _LEAST_GAP / math.sqrt(len(among))  # the best of a sound fabric are ahead by chance
            if level - usual >= max(_LEAST_GAP, 2 * noise) + luck:
                return set(among)
    return set(logs)


def _both_ends_are_fast(logs: Logs, crossing: set[Pair], least: float) -> bool:
    """Return whether most of the pairs that cross a link join nodes that are fast with some other partner."""
    fast = {node for pair, value in logs.items() if value > least for node in pair}
    return 2 * sum(map(fast.issuperset, crossing)) > len(crossing)


def _boundaries(logs: Logs, count: int) -> Iterator[tuple[float, int, int, int]]:
    """Yield each boundary whose pairs are slow: how much it explains, its range of nodes, and 0 or the other node."""
    mean, total = fmean(logs.values()), len(logs)
    degrees, sums = [0] * count, [0.0] * count
    earlier: list[dict[int, float]] = [{} for _ in range(count)]

    def explained(pairs: int, deviation: float) -> float:
        gap = -deviation * total / (pairs * (total - pairs)) if 0 < pairs < total else 0
        return -gap * deviation if gap >= _LEAST_GAP else 0

    for (a, b), value in logs.items():
        earlier[b][a] = value - mean
        for node in (a, b):
            degrees[node], sums[node] = degrees[node] + 1, sums[node] + value - mean
        if share := explained(1, value - mean):
            yield share, a, a + 1, b
    # By its first node, the number and the summed deviation of the pairs within a range that ends at `last`.
    within, within_sum = [0] * count, [0.0] * count
    for last in range(count):
        ends, ends_sum, added, added_sum = 0, 0.0, 0, 0.0
        for first in range(last, max(-1, last - count // 2), -1):
            ends, ends_sum = ends + degrees[first], ends_sum + sums[first]
            if first in earlier[last]:
                added, added_sum = added + 1, added_sum + earlier[last][first]
            inner = within[first] = within[first] + added
            inner_sum = within_sum[first] = within_sum[first] + added_sum
            pairs, deviation = ends - 2 * inner, ends_sum - 2 * inner_sum
            if deviation < 0 and (share := explained(pairs, deviation)):
                # Behind a slow link, nodes are fast among themselves. Otherwise they are slow nodes, one by one.
                midway = (deviation / pairs - deviation / (total - pairs)) / 2
                if first == last or (inner >= last - first and inner_sum / inner > midway):
                    yield share, first, last + 1, 0
