import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from tests.workloads.stepping import new_trainer


@pytest.fixture
def graph(workload):
    return workload("graph")


def test_molecules_are_as_large_and_as_branched_as_those_of_pcqm4mv2(graph):
    molecules = [graph.module("molecules").molecule(0, index) for index in range(200)]

    assert np.mean([len(one.elements) for one in molecules]) == pytest.approx(14.1, abs=0.5)
    assert np.mean([len(one.bonds) for one in molecules]) == pytest.approx(14.6, abs=0.6)
    for one in molecules:
        distances = np.linalg.norm(one.positions[:, None] - one.positions, axis=-1)
        assert distances[*one.bonds.T] == pytest.approx(1.45, abs=1e-4)
        assert (distances < 1.99).sum() == len(one.elements) + 2 * len(one.bonds)


def test_stored_molecules_read_back_as_they_were_grown(graph):
    molecules = graph.module("molecules")
    stored = molecules.Collection(molecules.Path(graph.job("pna").data_dir))

    for index in (0, len(stored) - 1):
        np.testing.assert_equal(stored[index], molecules.molecule(0, index))


@pytest.mark.parametrize("most", [3, 32])
def test_neighbours_and_triplets_are_those_of_a_search_by_brute_force(graph, most):
    neighbours = graph.module("neighbours")
    positions = torch.rand(15, 3, generator=torch.Generator().manual_seed(0))
    batch = torch.tensor([0] * 6 + [1] + [2] * 8)
    distances, expected = torch.cdist(positions, positions), []
    for i, row in enumerate(distances):
        near = [j for j in row.argsort().tolist() if j != i and batch[j] == batch[i] and row[j] < 0.8]
        expected += [(j, i) for j in near[:most]]

    edges = neighbours.radius_graph(positions, r=0.8, batch=batch, max_num_neighbors=most)
    _, _, i, j, k, kj, ji = neighbours.triplets(edges, num_nodes=15)

    assert list(map(tuple, edges.T.tolist())) == expected
    paths = [[a, b, d] for (a, b), (c, d) in itertools.product(expected, expected) if b == c and a != d]
    assert sorted(torch.stack([k, j, i], dim=1).tolist()) == sorted(paths)
    assert torch.equal(edges[:, kj], torch.stack([k, j]))
    assert torch.equal(edges[:, ji], torch.stack([j, i]))


@pytest.mark.parametrize("benchmark", ["dimenet", "pna"])
def test_the_network_learns_a_fixed_batch(graph, benchmark):
    trainer = new_trainer(graph, benchmark=benchmark, fixed_batch=True, learning_rate=1e-3)

    losses = [trainer.step().loss for _ in range(30)]

    assert min(losses[-5:]) < 0.5 * losses[0]


@pytest.mark.parametrize("benchmark", ["dimenet", "pna"])
def test_the_counted_molecules_are_those_that_got_a_prediction(graph, benchmark):
    trainer, predicted = new_trainer(graph, benchmark=benchmark, batch_size=5), []
    trainer.model.register_forward_hook(lambda _, inputs, output: predicted.append(len(output)))

    assert [trainer.step().units] == predicted


@pytest.mark.catalog("graph")  # sympy takes long over the basis functions.
def test_the_standard_dimenet_has_the_usual_parameters_and_trains(graph):
    trainer = new_trainer(graph, "standard", benchmark="dimenet")

    assert sum(weights.numel() for weights in trainer.parameters) == 534_950
    assert all(trainer.step().loss.isfinite() for _ in range(3))


def test_the_gradient_reaches_the_first_of_the_standard_pnas_64_layers(graph):
    trainer = new_trainer(graph, "standard", benchmark="pna", batch_size=4)

    trainer.backward(trainer.next_batch()[0])

    assert len(trainer.model.network.convs) == 64
    assert 0.001 < trainer.model.embed.weight.grad.norm() < torch.inf


def shape(trees, row, node=0):
    """A tree, whatever the order in which it was built."""
    children = (trees.parents[row] == node).nonzero()[:, 0].tolist()
    return int(trees.fragments[row, node]), frozenset(
        (int(trees.stems[row, c]), shape(trees, row, c)) for c in children
    )


@pytest.mark.slow
def test_the_gflownet_learns_to_sample_each_tree_in_proportion_to_its_reward(graph):
    args = {"fragments": 2, "max_nodes": 3, "batch_size": 32, "learning_rate": 0.01}
    trainer = new_trainer(graph, benchmark="recursiongfn", **args)
    model = trainer.model

    losses = torch.stack([trainer.step().loss for _ in range(200)])

    batch = model.sample(4000)
    last = batch.actions == 0
    trees = batch.states.select(last)
    shapes = [shape(trees, row) for row in range(4000)]
    rewards = dict(zip(shapes, batch.log_rewards[batch.owners[last]].exp().tolist(), strict=True))
    assert len(rewards) == 2 + 6 + 10, "of one, two and three fragments"
    assert losses[-10:].mean() < 0.02 * losses[0]
    assert model.log_partition.exp().item() == pytest.approx(sum(rewards.values()), rel=0.15)
    shares = {tree: count / 4000 for tree, count in Counter(shapes).items()}
    assert shares == pytest.approx(
        {tree: reward / sum(rewards.values()) for tree, reward in rewards.items()}, abs=0.015
    )


def test_the_work_in_a_gflownet_step_does_not_depend_on_what_it_has_learnt(graph):
    trainer = new_trainer(graph, benchmark="recursiongfn")

    def nodes():
        trainer.reseed()
        return trainer.step().units

    before = nodes()
    torch.nn.init.constant_(trainer.model.stop.bias, 100)

    assert nodes() == before > trainer.device.job.args["batch_size"]


def test_the_counted_nodes_are_those_that_the_standard_gflownet_trains_on(graph):
    trainer, trained = new_trainer(graph, "standard", benchmark="recursiongfn", batch_size=4), []

    def note(_, inputs):
        if torch.is_grad_enabled():
            trained.append(int((inputs[0] != trainer.model.policy.hub).sum()))

    trainer.model.policy.embed_node.register_forward_pre_hook(note)

    assert [trainer.step().units] == trained
