"""Find the slow links among a node's devices, from the rate of each pair.

Rates differ by design, as between NVLink and PCIe or across sockets. So a link is held only against those of the
same route on its node, and against the same link on nodes that are built alike.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, permutations
from statistics import median

from orchestrator.hardware.machine import Device
from orchestrator.results.device_routes import Pair, Route, routes
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.metric import RATE
from orchestrator.schema.plan import PlannedBenchmark
from orchestrator.schema.result import LaunchResult
from orchestrator.schema.summary import DeviceLinkFault

PEER_GAP = 0.12
"""The least shortfall that makes a peer link slow. Losing one NVLink of six costs 17%."""
PCIE_GAP = 0.25
"""The same for PCIe, whose sound routes differ by a tenth. Losing lanes or a generation costs half."""
MAX_FLAGS = 8
ADVICE = (
    "Have the cards reseated and their bridge, riser or baseboard checked, and compare their PCIe settings."
)


@dataclass(frozen=True)
class Link:
    """One direction between two devices."""

    route: Route
    rate: float
    """The median rate over the trials."""
    usual: float | None = None
    """The rate of a sound link like it, or None if there is none to hold it against."""

    @property
    def relative(self) -> float:
        return self.rate / self.usual if self.usual else 1.0

    @property
    def is_slow(self) -> bool:
        return self.relative < 1 - (PCIE_GAP if self.route.kind == "pcie" else PEER_GAP)

    def against(self, level: float) -> Link:
        return replace(self, usual=max(level, self.usual or 0))


@dataclass(frozen=True)
class NodeLinks:
    """The links of one node that were measured."""

    node: str
    devices: Sequence[Device]
    links: dict[Pair, Link]

    @property
    def faults(self) -> list[DeviceLinkFault]:
        """Return the devices whose links are slow with several partners, and then the other slow links."""
        slow, found = {pair for pair, link in self.links.items() if link.is_slow}, []
        while slow:
            own = [_explained_by(position, self.links, slow) for position in range(len(self.devices))]
            culprit = max(range(len(own)), key=lambda position: len(own[position]))
            if not (pairs := own[culprit]):
                culprit, other = min(slow)
                pairs = slow & {(culprit, other), (other, culprit)}
            found.append(self._fault(culprit, pairs))
            slow -= pairs
        return found

    def _fault(self, position: int, pairs: set[Pair]) -> DeviceLinkFault:
        links, others = [self.links[pair] for pair in sorted(pairs)], sorted(_ends(pairs) - {position})
        return DeviceLinkFault(
            node=self.node,
            device=self.devices[position].label,
            others=tuple(self.devices[other].label for other in others),
            one_way=len(pairs) == 1,
            route=links[0].route.words if len({link.route.words for link in links}) == 1 else None,
            relative=median(link.relative for link in links),
        )


def node_links(planned: PlannedBenchmark, results: Iterable[LaunchResult]) -> list[NodeLinks]:
    """Return the links of each node that has a result. At debug size, which times nothing well, none is judged."""
    launches = defaultdict(list)
    for result in results:
        if planned.tests_device_pairs and result.benchmark == planned.name and result.measurement:
            launches[result.node].append(result)
    nodes = [NodeLinks(node, own[0].devices, _measured(own)) for node, own in launches.items()]
    nodes = [node for node in nodes if node.links]
    return nodes if planned.size == "debug" else judged(nodes)


def judged(nodes: Sequence[NodeLinks]) -> list[NodeLinks]:
    """Return the nodes with each link's `usual` rate, taken from the links that should be as fast."""
    alike = defaultdict(list)
    for node in nodes:
        alike[tuple((pair, link.route) for pair, link in node.links.items())].append(node)
    found = {}
    for group in alike.values():
        levels = {pair: _upper_quartile([node.links[pair].rate for node in group]) for pair in group[0].links}
        for node in group:
            links = node.links | dict(_against_their_routes(node.links))
            if len(group) > 1:
                links = {pair: link.against(levels[pair]) for pair, link in links.items()}
            found[node.node] = replace(node, links=links)
    return [found[node.node] for node in nodes]


def link_faults(nodes: Iterable[NodeLinks]) -> tuple[DeviceLinkFault, ...]:
    """Return the faults of all these nodes, the worst first."""
    return tuple(sorted((fault for node in nodes for fault in node.faults), key=lambda fault: fault.relative))


def link_flags(faults: Sequence[DeviceLinkFault], *, several_nodes: bool) -> list[Flag]:
    """Return a `slow link` flag for each of the first `MAX_FLAGS` faults."""
    return [FlagKind.SLOW_LINK(fault.sentence(several_nodes), ADVICE) for fault in faults[:MAX_FLAGS]]


def _measured(launches: Sequence[LaunchResult]) -> dict[Pair, Link]:
    estimates = (result.measurement.estimates.get(RATE) for result in launches if result.measurement)
    trials, links = [each.cases for each in estimates if each], {}
    for (source, target), route in routes(launches[0].devices).items():
        found = (cases.get(f"{source} to {target}") for cases in trials)
        if rates := [each.value for each in found if each and each.value]:
            links[source, target] = Link(route, median(rates))
    return links


def _against_their_routes(links: Mapping[Pair, Link]) -> Iterator[tuple[Pair, Link]]:
    by_route: dict[Route, dict[Pair, Link]] = defaultdict(dict)
    for pair, link in links.items():
        if link.route.kind != "indirect":
            by_route[link.route][pair] = link
    for alike in by_route.values():
        yield from _against_each_other(alike).items()


def _against_each_other(alike: Mapping[Pair, Link]) -> dict[Pair, Link]:
    """Return links of one route with their usual rate. The two directions of a lone link can't judge each other."""
    if len(_ends(alike)) < 3:
        return {}
    level = _upper_quartile([link.rate for link in alike.values()])
    held = {pair: link.against(level) for pair, link in alike.items()}
    slower = {pair: alike[pair] for pair, link in held.items() if link.relative < 1 - PCIE_GAP / 2}
    if next(iter(alike.values())).route.kind == "pcie" and _is_hidden_layout(alike, set(slower)):
        return held | slower | _against_each_other(slower)
    return held


def _is_hidden_layout(alike: Collection[Pair], slow: set[Pair]) -> bool:
    """Return whether every device has both fast and slow partners, as where a virtual machine hides its sockets.

    A device that is slow with everyone, in either direction, is at fault either way and is left out.
    """
    fast = set(alike) - slow
    sound = {source for source, _ in fast} & {target for _, target in fast}
    return bool(sound) and sound == {a for a, b in permutations(sound, 2) if (a, b) in slow}


def _explained_by(position: int, links: Mapping[Pair, Link], slow: set[Pair]) -> set[Pair]:
    """Return a device's slow links, over the routes where most of them are, if they have several partners."""
    groups = defaultdict(list)
    for pair, link in links.items():
        if position in pair:
            groups[link.route, pair.index(position)].append(pair)
    mostly_slow = (group for group in groups.values() if 2 * len(slow.intersection(group)) > len(group))
    own = slow.intersection(chain(*mostly_slow))
    return own if len(_ends(own)) > 2 else set()


def _ends(pairs: Iterable[Pair]) -> set[int]:
    return {position for pair in pairs for position in pair}


def _upper_quartile(rates: Sequence[float]) -> float:
    """Return the upper quartile. One slow device among four slows half the links, and so the median too."""
    return sorted(rates)[math.ceil(0.75 * (len(rates) - 1))]
