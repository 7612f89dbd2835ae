import copy

import pytest
import torch
from torch import nn

from orchestrator.harness.pytorch.weights import DeferredWeights
from tests.harness.pytorch.tasks import Transformer

CPU = torch.device("cpu")


def built(build, seed=0):
    torch.manual_seed(0)
    with DeferredWeights(seed) as weights:
        model = build()
    weights.fill(model, CPU)
    return model


def test_a_model_too_large_for_memory_is_built_and_filled_a_part_at_a_time():
    with DeferredWeights(0) as weights:
        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(2**20, 2**20, bias=False))
    weights.fill(model[0], CPU)
    assert [layer.weight.is_meta for layer in model] == [False, True]


def test_weights_follow_the_seed_and_not_the_order_of_filling():
    torch.manual_seed(0)
    with DeferredWeights(0) as weights:
        backwards = Transformer()
    for part in (*reversed(backwards.blocks), backwards):
        weights.fill(part, CPU)
    torch.testing.assert_close(backwards.state_dict(), built(Transformer).state_dict(), rtol=0, atol=0)
    assert not torch.equal(backwards.embedding.weight, built(Transformer, seed=1).embedding.weight)
    assert not torch.equal(backwards.blocks[0].key.weight, backwards.blocks[1].key.weight)


def test_a_model_keeps_its_own_initialization_and_its_ties():
    model = built(Transformer)
    assert model.head.weight is model.embedding.weight
    assert model.embedding.weight.detach().std() == pytest.approx(0.2, rel=0.1)
    assert model.blocks[0].key.weight.detach().abs().max() == pytest.approx(32**-0.5, rel=0.05)


def test_copies_casts_slices_and_derived_tensors_are_replayed():
    def build():
        student = nn.Embedding(16, 16, padding_idx=3)
        with torch.no_grad():
            student.weight.mul_(torch.full((16,), 5.0))
            student.register_buffer("norms", torch.zeros(16).copy_(student.weight.norm(dim=1)))
        teacher = copy.deepcopy(student).to(torch.bfloat16).requires_grad_(False)
        return nn.ModuleList([student, teacher, nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))])

    student, teacher, normed = built(build)
    assert student.weight.detach().std() == pytest.approx(5, rel=0.2)
    assert not student.weight[3].any()
    assert torch.equal(student.norms, student.weight.norm(dim=1))
    assert torch.equal(teacher.weight, student.weight.bfloat16())
    assert (student.weight.requires_grad, teacher.weight.requires_grad) == (True, False)
    torch.testing.assert_close(normed.weight, normed.parametrizations.weight.original1)


def test_a_tensor_that_the_model_itself_left_on_the_meta_device_is_an_error():
    with pytest.raises(RuntimeError, match="values are unknown"):
        built(lambda: nn.LayerNorm(4, device="meta"))
