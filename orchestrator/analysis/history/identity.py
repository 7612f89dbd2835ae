"""Give each card one id and one model name throughout a history, whatever each run called it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.analysis.history.snapshot import Setup, Snapshot, distinct_setups


def with_stable_ids(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Return the snapshots, oldest first, with their setups renamed where that is needed.

    Where a run recorded no serial number, the card is the one known at that address. A driver update can change
    a model's name, as NVIDIA's did when it added the prefix "NVIDIA", and that must not end a series.
    """
    setups = distinct_setups(snapshots)
    ids = {s.address: s.id for setup in reversed(setups) for s in setup.subjects if s.id != s.address}
    models: dict[str, str] = {}
    first_names: dict[str, str] = {}
    renamed = {}
    for setup in setups:
        cards = [subject for subject in setup.subjects if subject.id != subject.address]
        ids.update({card.address: card.id for card in cards})
        for card in cards:
            if (first := models.setdefault(card.id, first_names.get(card.model, card.model))) != card.model:
                first_names[card.model] = first
        if any(ids.get(s.address, s.id) != s.id or s.model in first_names for s in setup.subjects):
            renamed[id(setup)] = _renamed(setup, ids, first_names)
    return [
        replace(each, setup=renamed[id(each.setup)]) if id(each.setup) in renamed else each
        for each in snapshots
    ]


def _renamed(setup: Setup, ids: Mapping[str, str], first_names: Mapping[str, str]) -> Setup:
    def model(name: str) -> str:  # a node's is such as "4 x A and 4 x B"
        return "".join(first_names.get(part, part) for part in re.split(r"((?:^| and )\d+ x )", name))

    subjects = (
        s.model_copy(update={"id": ids.get(s.address, s.id), "model": model(s.model)}) for s in setup.subjects
    )
    columns = (
        column.model_copy(update={"key": column.key.model_copy(update={"model": model(column.key.model)})})
        for column in setup.columns
    )
    return setup.model_copy(update={"subjects": tuple(subjects), "columns": tuple(columns)})
