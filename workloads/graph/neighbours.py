"""DimeNet's two searches in plain torch. torch-geometric's own need compiled add-ons that few vendors have."""

from __future__ import annotations

import torch
from torch_geometric.utils import to_dense_batch


def radius_graph(
    positions: torch.Tensor, r: float, batch: torch.Tensor, max_num_neighbors: int
) -> torch.Tensor:
    """Edges to each atom from the nearest atoms of its molecule within `r`, as rows of sources and targets."""
    padded, present = to_dense_batch(positions, batch)
    distances = (padded[:, :, None] - padded[:, None]).norm(dim=-1)
    itself = torch.eye(padded.shape[1], dtype=torch.bool, device=padded.device)
    distances.masked_fill_(itself | ~(present[:, :, None] & present[:, None]), torch.inf)
    nearest = distances.topk(min(max_num_neighbors, padded.shape[1]), largest=False)
    molecule, target, rank = (nearest.values < r).nonzero(as_tuple=True)
    source = nearest.indices[molecule, target, rank]
    sizes = present.sum(1)
    return torch.stack([source, target]) + (sizes.cumsum(0) - sizes)[molecule]


def triplets(edges: torch.Tensor, num_nodes: int) -> tuple[torch.Tensor, ...]:
    """Every path k -> j -> i that doesn't turn back. `edges` are sorted by target, as `radius_graph` gives them.

    Returns the edges' targets and sources; then each path's atoms i, j and k, and its edges kj and ji.
    """
    sources, targets = edges
    arriving = targets.bincount(minlength=num_nodes)
    paths = arriving[sources]
    ji = torch.repeat_interleave(paths)
    ordinal = torch.arange(len(ji), device=ji.device) - (paths.cumsum(0) - paths)[ji]
    kj = (arriving.cumsum(0) - arriving)[sources[ji]] + ordinal
    onward = sources[kj] != targets[ji]
    kj, ji = kj[onward], ji[onward]
    return targets, sources, targets[ji], sources[ji], sources[kj], kj, ji
