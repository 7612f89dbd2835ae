"""Decide whether a finding concerns some cards, some nodes or the whole fleet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.history.model import Scope
from orchestrator.analysis.history.series import Series
from orchestrator.analysis.history.snapshot import Subject
from orchestrator.terminal import some

WHOLE_FLEET = 0.9
"""The share of the nodes from which a change is the fleet's."""
MAX_NAMED = 4


@dataclass(frozen=True)
class Extent:
    """The part of the fleet that a finding concerns."""

    scope: Scope
    where: str
    nodes: tuple[str, ...]
    subjects: tuple[str, ...]


def extent_of(cells: Iterable[tuple[Series, int, int]], cards: Mapping[str, Subject]) -> Extent:
    """Return the extent of affected cells, each a series, a row and a column, among all that ran with them.

    Single cards are named by where they are now, which `cards` gives.
    """
    affected: dict[str, Subject] = {}
    rows = set()
    for series, row, column in cells:
        subject = series.placed(row, column).subject
        affected[subject.id] = subject
        rows.add((series, row))
    ran = {
        subject.id: subject
        for series, row in rows
        for column in np.flatnonzero(series.run[row] >= 0)
        if (subject := series.placed(row, column).subject)
    }
    nodes, everywhere = _nodes(affected.values()), _nodes(ran.values())
    spared = {
        subject.node for subject in ran.values() if subject.kind == "device" and subject.id not in affected
    }
    devices = sorted((s for s in affected.values() if s.kind == "device"), key=lambda subject: subject.label)
    whole, ids = [node for node in nodes if node not in spared], tuple(sorted(affected))
    if len(everywhere) > 1 and len(whole) >= WHOLE_FLEET * len(everywhere):
        count = f"all {len(nodes)}" if nodes == everywhere else f"{len(nodes)} of {len(everywhere)}"
        models = {subject.model for subject in devices}
        return Extent(
            "fleet", f"{count} nodes" + (f" with {models.pop()}" if len(models) == 1 else ""), nodes, ids
        )
    if len(affected) == len(devices) == 1 or not whole:
        now = [cards[device.id] for device in devices]
        names = [
            a.label + f" (then {b.label})" * (a.label != b.label) for a, b in zip(now, devices, strict=True)
        ]
        return Extent("device", some(names, MAX_NAMED), _nodes(now), ids)
    return Extent(
        "node", some([*whole, *(d.label for d in devices if d.node in spared)], MAX_NAMED), nodes, ids
    )


def _nodes(subjects: Iterable[Subject]) -> tuple[str, ...]:
    return tuple(sorted({node for subject in subjects for node in subject.nodes}))
