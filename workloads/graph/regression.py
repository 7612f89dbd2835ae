"""Networks that predict a property of a molecule: DimeNet from its geometry, and PNA from its bonds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import neighbours
import torch
from molecules import Collection, Molecule, molecule
from torch import nn
from torch.nn import functional
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_max_pool
from torch_geometric.nn.models import PNA, dimenet

from orchestrator.harness import Job
from orchestrator.harness.datasets import data_folder
from orchestrator.harness.pytorch import Task, data_loader

ELEMENTS = 18
DEGREE_SAMPLE = 64
"""Molecules whose degrees set PNA's scalers."""


class Geometric(nn.Module):
    def __init__(self, args: dict[str, Any]) -> None:
        super().__init__()
        # DimeNet looks these two up in its module, and has no other way to be given them.
        dimenet.radius_graph, dimenet.triplets = neighbours.radius_graph, neighbours.triplets
        self.network = dimenet.DimeNet(**args["model"], out_channels=1)

    def forward(self, graphs: Batch) -> torch.Tensor:
        return self.network(graphs.z, graphs.pos, graphs.batch)[:, 0]


class Topological(nn.Module):
    def __init__(self, args: dict[str, Any]) -> None:
        super().__init__()
        bonds = collate([molecule(0, index) for index in range(DEGREE_SAMPLE)]).edge_index
        self.embed = nn.Embedding(ELEMENTS, args["model"]["hidden_channels"])
        self.network = PNA(
            **args["model"],
            in_channels=self.embed.embedding_dim,
            out_channels=1,
            aggregators=["mean", "min", "max", "std"],
            scalers=["identity", "amplification", "attenuation"],
            deg=bonds[0].bincount().bincount(),
            norm="batch_norm",  # Without it, no gradient reaches the first of 64 layers.
        )

    def forward(self, graphs: Batch) -> torch.Tensor:
        atoms = self.network(self.embed(graphs.z), graphs.edge_index)
        return global_max_pool(atoms, graphs.batch, graphs.num_graphs)[:, 0]


def collate(molecules: Sequence[Molecule]) -> Batch:
    return Batch.from_data_list([_graph(one) for one in molecules])


def _graph(one: Molecule) -> Data:
    bonds = torch.from_numpy(one.bonds).T
    return Data(
        z=torch.from_numpy(one.elements),
        pos=torch.from_numpy(one.positions),
        edge_index=torch.cat([bonds, bonds.flip(0)], dim=1),
        y=float(one.target),
    )


def task(job: Job, network: Callable[[dict[str, Any]], nn.Module]) -> Task:
    count = job.args["batch_size"]
    return Task(
        model=partial(network, job.args),
        batch=lambda: collate(
            [molecule(job.seed, index) for index in torch.randint(2**31, (count,)).tolist()]
        ),
        loader=lambda device: data_loader(Collection(data_folder(job)), device, count, collate_fn=collate),
        loss=lambda model, graphs: functional.l1_loss(model(graphs), graphs.y),
        units=lambda graphs: graphs.num_graphs,
        optimizer=partial(torch.optim.Adam, lr=job.args["learning_rate"]),
    )
