"""Compute each node's and each device's figures in one benchmark, and find the slow ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, TypeVar

from orchestrator.hardware.machine import device_label
from orchestrator.results import diagnosis
from orchestrator.results.estimates import figures
from orchestrator.results.pooling import Pool
from orchestrator.results.trials import Trial
from orchestrator.schema.flags import Flag, FlagKind
from orchestrator.schema.launch import Launch
from orchestrator.schema.metric import Direction, merit
from orchestrator.schema.summary import DeviceFigures, Figures, GroupFigures, NodeFigures

OUTLIER_GAP = 0.05
"""The least shortfall that makes an outlier. Healthy devices of one model differ by a few percent."""
MAX_OUTLIER_FLAGS = 8
NODE_ADVICE = "Compare its cooling, firmware and settings with those of the other nodes."
GROUP_ADVICE = "Check the links and switches between these nodes, and the nodes' own results."
K = TypeVar("K", bound=Hashable)


def place(launch: Launch, several_nodes: bool) -> str:
    """Return the shortest name that says which node or device a launch ran on."""
    if len(launch.devices) != 1:
        return launch.node
    label = launch.devices[0].label
    return f"{launch.node} {label}" if several_nodes else label


def behind(relative: float, better: Direction) -> str:
    """Return how far an outlier's own figure is from the median, such as `12% under the median`."""
    return f"{abs(merit(relative, better) - 1):.0%} {'over' if better == 'lower' else 'under'} the median"


def node_figures(trials: Sequence[Trial], pool: Pool) -> tuple[NodeFigures, ...]:
    """Return each node's figures in a benchmark that runs on one node, with the outliers marked."""
    parts: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        for node, part in trial.by_node().items():
            parts[node].append(part)
    found = {node: figures(part, lambda launch: place(launch, False), pool) for node, part in parts.items()}
    standings = _against_median(found, parts, pool.primary.better)
    return tuple(NodeFigures(node=node, **dict(found[node]), **standings.get(node, {})) for node in found)


def group_figures(trials: Sequence[Trial], pool: Pool) -> tuple[GroupFigures, ...]:
    """Return the figures of each group of nodes that ran a multi-node benchmark."""
    parts: dict[int, list[Trial]] = defaultdict(list)
    for trial in trials:
        parts[trial.group].append(trial)
    found = {group: figures(part, lambda launch: launch.node, pool) for group, part in parts.items()}
    standings = _against_median(found, parts, pool.primary.better)
    return tuple(
        GroupFigures(group=group, nodes=parts[group][0].nodes, **dict(own), **standings.get(group, {}))
        for group, own in found.items()
    )


def device_figures(trials: Sequence[Trial], pool: Pool) -> tuple[DeviceFigures, ...]:
    """Return each device's figures in a `per-device` benchmark, with the outliers marked."""
    parts: dict[tuple[str, int, str, str], list[Trial]] = defaultdict(list)
    for trial in trials:
        for result in trial.results:
            if result.devices and result.status != "interrupted":
                device, alone = result.devices[0], Trial(trial.repeat, (result,), (), ())
                parts[result.node, device.index, device.id, device.name].append(alone)
    found = {key: figures(part, lambda launch: launch.launch, pool) for key, part in parts.items()}
    standings = _against_median(found, parts, pool.primary.better)
    return tuple(
        DeviceFigures(
            node=node,
            index=index,
            id=id,
            name=name,
            status=own.status,
            perf=own.perf,
            ci95=own.ci95,
            **standings.get((node, index, id, name), {}),
        )
        for (node, index, id, name), own in found.items()
    )


def outlier_flags(
    nodes: Sequence[NodeFigures],
    groups: Sequence[GroupFigures],
    devices: Sequence[DeviceFigures],
    arch: str,
    better: Direction,
) -> Iterator[Flag]:
    """Yield flags for the outliers. A slow node's devices are named only if one of them is slower still."""
    slow_nodes = {node.node: node.relative or 1 for node in nodes if node.outlier}
    slow = [
        (node.relative or 1, f"Node {node.node}", node.cause, NODE_ADVICE) for node in nodes if node.outlier
    ]
    slow += [
        (group.relative or 1, f"The job on {', '.join(group.nodes)}", group.cause, GROUP_ADVICE)
        for group in groups
        if group.outlier
    ]
    for device in devices:
        relative = device.relative or 1
        if device.outlier and relative < slow_nodes.get(device.node, 1) * (1 - OUTLIER_GAP):
            label = device_label(device.index, arch) + (f" of {device.node}" if len(nodes) > 1 else "")
            slow.append((relative, label, device.cause, FlagKind.OUTLIER.advice))
    for relative, name, cause, advice in sorted(slow, key=lambda entry: entry[:2])[:MAX_OUTLIER_FLAGS]:
        evidence = f"{name} is {behind(relative, better)}" + (f": {cause}" if cause else "")
        yield FlagKind.OUTLIER(evidence, advice)


def _against_median(
    found: Mapping[K, Figures], parts: Mapping[K, Sequence[Trial]], better: Direction | None
) -> dict[K, dict[str, Any]]:
    """Compare each figure with the median of those on the same device models, and mark the outliers.

    An outlier is far worse than that median, and its whole interval is worse too.
    """
    groups: dict[tuple[str, ...], dict[K, float]] = defaultdict(dict)
    for key, own in found.items():
        if own.perf:
            models = sorted(device.name for result in parts[key][0].results for device in result.devices)
            groups[tuple(models)][key] = own.perf
    standings = {}
    for perfs in groups.values():
        if len(perfs) < 2:
            continue
        middle = median(perfs.values())
        relatives = {key: merit(perf / middle, better) for key, perf in perfs.items()}
        sound = [r.telemetry for key in perfs if relatives[key] >= 1 for r in parts[key][-1].results]
        for key, relative in relatives.items():
            ci95 = found[key].ci95
            is_clear = ci95 is None or (ci95[0] > middle if better == "lower" else ci95[1] < middle)
            outlier = relative < 1 - OUTLIER_GAP and is_clear
            launches = (result for trial in parts[key] for result in trial.results)
            slowest = min(launches, key=lambda r: merit(r.perf, better) if r.perf else math.inf)
            cause = diagnosis.cause(slowest.telemetry, sound) if outlier else None
            standings[key] = {"relative": relative, "outlier": outlier, "cause": cause}
    return standings
