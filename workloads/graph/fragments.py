"""Molecules under construction: trees of fragments, grown a fragment at a time.

A fragment has up to `STEMS` places where another can be attached. The first fragment offers all its
stems; a later one hangs from its parent by stem 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn import functional

STEMS = 4
NOTHING = -1


class Trees(NamedTuple):
    """A batch of trees. Each field is by tree and node, and is `NOTHING` where there is no such node or parent."""

    fragments: torch.Tensor
    parents: torch.Tensor
    stems: torch.Tensor
    """The stem of its parent that a node hangs from."""

    @property
    def present(self) -> torch.Tensor:
        return self.fragments != NOTHING

    def select(self, rows: torch.Tensor) -> Trees:
        return Trees(*(field[rows] for field in self))

    def taken_stems(self) -> torch.Tensor:
        """By tree, node and stem: whether a child hangs there."""
        nodes = self.fragments.shape[1]
        places = torch.where(self.parents == NOTHING, 0, 1 + self.parents * STEMS + self.stems)
        return functional.one_hot(places, 1 + nodes * STEMS).any(1)[:, 1:].unflatten(1, (nodes, STEMS))

    def leaves(self) -> torch.Tensor:
        """How many nodes of each tree could have been added last."""
        return (self.present & ~self.taken_stems().any(-1)).sum(1)


@dataclass(frozen=True)
class Space:
    """The trees that can be built, and the actions that build them.

    Action 0 stops. The others name a node, one of its stems and the fragment to hang there. The first
    fragment of a tree is placed as if on stem 0 of node 0.
    """

    fragments: int
    max_nodes: int

    def empty(self, count: int, device: torch.device) -> Trees:
        return Trees(*torch.full((3, count, self.max_nodes), NOTHING, device=device))

    def allowed(self, trees: Trees) -> torch.Tensor:
        """By tree and action."""
        stem = torch.arange(STEMS, device=trees.fragments.device)
        exists = stem <= (trees.fragments % STEMS)[..., None]
        holds_parent = (stem == 0) & (trees.parents != NOTHING)[..., None]
        free = (trees.present[..., None] & exists & ~holds_parent & ~trees.taken_stems()).flatten(1)
        started, full = trees.present[:, :1], trees.present[:, -1:]
        free[:, :1] |= ~started
        return torch.cat([started, (free & ~full).repeat_interleave(self.fragments, dim=1)], dim=1)

    def grow(self, trees: Trees, actions: torch.Tensor) -> Trees:
        """Take an action other than stopping in each tree."""
        place, fragment = (actions - 1) // self.fragments, (actions - 1) % self.fragments
        size = trees.present.sum(1)
        parent, stem = (torch.where(size == 0, NOTHING, part) for part in (place // STEMS, place % STEMS))
        added = (fragment, parent, stem)
        return Trees(
            *(old.scatter(1, size[:, None], new[:, None]) for old, new in zip(trees, added, strict=True))
        )
