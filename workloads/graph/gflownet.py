"""A GFlowNet that builds molecules from fragments, trained on trajectory balance (Malkin et al., 2022)."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from fragments import NOTHING, STEMS, Space, Trees
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GENConv, TransformerConv
from torch_geometric.utils import scatter

HEADS = 2
EDGE_KINDS = 2 * STEMS + 2
PARTITION_PACE = 10
"""Under Adam this multiplies its learning rate, as trajectory balance needs."""


class Layer(nn.Module):
    """Aggregates the neighbours' messages, attends to them, then transforms each node."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.aggregate = GENConv(width, width, aggr="add", num_layers=1, norm=None)
        self.attend = TransformerConv(2 * width, width, heads=HEADS, edge_dim=width)
        self.merge = nn.Linear(HEADS * width, width)
        self.transform = nn.Sequential(
            nn.Linear(width, 4 * width), nn.LeakyReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, nodes: torch.Tensor, edges: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        normal = self.first_norm(nodes)
        messages = torch.cat([normal, self.aggregate(normal, edges, labels)], dim=1)
        nodes = nodes + self.merge(self.attend(messages, edges, labels))
        return nodes + self.transform(self.second_norm(nodes))


class GraphTransformer(nn.Module):
    """Each tree gets one more node, the hub, which is joined to all its others and stands for the whole."""

    def __init__(self, space: Space, width: int, layers: int) -> None:
        super().__init__()
        self.hub = space.fragments
        self.embed_node = nn.Embedding(space.fragments + 1, width)
        self.embed_edge = nn.Embedding(EDGE_KINDS, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, trees: Trees) -> tuple[torch.Tensor, torch.Tensor]:
        """The features of each tree's hub, and of its nodes. An absent node repeats its predecessor's."""
        kinds = functional.pad(trees.fragments, (1, 0), value=self.hub)
        present = kinds != NOTHING
        rows = present.flatten().cumsum(0).view_as(present) - 1
        edges, edge_kinds = _edges(trees, rows)
        nodes, labels = self.embed_node(kinds[present]), self.embed_edge(edge_kinds)
        for layer in self.layers:
            nodes = layer(nodes, edges, labels)
        features = self.norm(nodes)[rows]
        return features[:, 0], features[:, 1:]


def _edges(trees: Trees, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The bonds and the hub's spokes in both directions, and the kind of each. `rows` numbers hubs and nodes."""
    tree, node = trees.present.nonzero(as_tuple=True)
    spokes = torch.stack([rows[tree, 0], rows[tree, node + 1]])
    spoke_kinds = torch.full_like(node, STEMS)
    tree, node = (trees.parents != NOTHING).nonzero(as_tuple=True)
    bonds = torch.stack([rows[tree, trees.parents[tree, node] + 1], rows[tree, node + 1]])
    edges, kinds = torch.cat([bonds, spokes], dim=1), torch.cat([trees.stems[tree, node], spoke_kinds])
    return torch.cat([edges, edges.flip(0)], dim=1), torch.cat([kinds, kinds + STEMS + 1])


class Trajectories(NamedTuple):
    """Every step of a batch of trajectories."""

    states: Trees
    actions: torch.Tensor
    owners: torch.Tensor
    """The trajectory that each step belongs to."""
    log_rewards: torch.Tensor
    """By trajectory."""
    nodes: int
    """In all the states together."""


class GFlowNet(nn.Module):
    """Learns to sample each tree in proportion to the reward that a frozen proxy network gives it."""

    def __init__(self, space: Space, width: int, layers: int) -> None:
        super().__init__()
        self.space = space
        self.policy = GraphTransformer(space, width, layers)
        self.stop = nn.Linear(width, 1)
        self.attach = nn.Linear(width, STEMS * space.fragments)
        # It starts near the logarithm of the number of trees, which small steps would be slow to reach.
        guess = space.max_nodes * math.log(space.fragments)
        self.partition = nn.Parameter(torch.tensor([guess / PARTITION_PACE]))
        self.proxy = GraphTransformer(space, width, layers).requires_grad_(False)

    @property
    def log_partition(self) -> torch.Tensor:
        """The logarithm of the sum of all trees' rewards, as learnt."""
        return PARTITION_PACE * self.partition

    def log_policy(self, trees: Trees) -> torch.Tensor:
        hubs, nodes = self.policy(trees)
        logits = torch.cat([self.stop(hubs), self.attach(nodes).flatten(1)], dim=1).float()
        return logits.masked_fill(~self.space.allowed(trees), -torch.inf).log_softmax(1)

    def log_reward(self, trees: Trees) -> torch.Tensor:
        hubs, _ = self.proxy(trees)
        return hubs[:, 0].float()

    def sample(self, count: int) -> Trajectories:
        device = self.partition.device
        trees, owners = self.space.empty(count, device), torch.arange(count, device=device)
        steps = []
        with torch.no_grad():
            while len(owners):
                actions = self.log_policy(trees).exp().multinomial(1)[:, 0]
                steps.append((*trees, actions, owners))
                going = actions.nonzero()[:, 0]
                trees, owners = self.space.grow(trees.select(going), actions[going]), owners[going]
            *fields, actions, owners = (torch.cat(column) for column in zip(*steps, strict=True))
            states, last = Trees(*fields), actions == 0
            log_rewards = self.log_reward(states.select(last))[owners[last].argsort()]
        return Trajectories(states, actions, owners, log_rewards, nodes=int(states.present.sum()))

    def forward(self, batch: Trajectories) -> torch.Tensor:
        forward = self.log_policy(batch.states).gather(1, batch.actions[:, None])[:, 0]
        # The backward policy removes a leaf at random. Every state but the empty one is left that way once.
        backward = -batch.states.leaves().clamp(min=1).log()
        flows = scatter(forward - backward, batch.owners, dim_size=len(batch.log_rewards))
        return (self.log_partition + flows - batch.log_rewards).square().mean()
