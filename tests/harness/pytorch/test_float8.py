import copy

import pytest
import torch
from torch import nn

from orchestrator.harness.pytorch.float8 import use_float8
from tests.harness.pytorch.tasks import FaultyKernel, job, language, vision


@pytest.mark.parametrize("magnitude", [1e-6, 1.0, 1e5])
def test_a_layer_gives_its_exact_result_and_gradients_to_within_fp8s_rounding(magnitude):
    torch.manual_seed(0)
    exact = nn.Linear(64, 32)
    rounded = copy.deepcopy(exact)
    use_float8(rounded, torch.device("cpu"))
    x, grad = (magnitude * torch.randn(2, 24, 64)).requires_grad_(), magnitude * torch.randn(2, 24, 32)

    def results(layer):
        output = layer(x).float()
        return output, *torch.autograd.grad(output, [x, layer.weight], grad)

    for found, expected in zip(results(rounded), results(exact), strict=True):
        assert 1e-3 < (found - expected).norm() / expected.norm() < 0.08


def test_zeros_stay_zeros():
    layer = nn.Linear(16, 16, bias=False)
    use_float8(layer, torch.device("cpu"))
    assert not layer(torch.zeros(16, 16)).any()


def test_a_task_trains_in_fp8_with_the_flops_of_bf16(trained):
    fp8, bf16 = (trained(job({"precision": name}), language()) for name in ("fp8", "bf16"))
    assert (fp8["precision"], fp8["failed"]) == ("fp8", set())
    assert fp8["flops_per_unit"] == bf16["flops_per_unit"]
    assert fp8["first_loss"] == pytest.approx(bf16["first_loss"], rel=0.01)


def test_a_wrong_fp8_product_fails(trained):
    with FaultyKernel("_scaled_mm", results=lambda tensor: tensor * 1.2):
        assert trained(job({"precision": "fp8"}), language())["failed"] == {"kernels"}


def test_a_model_with_no_layer_that_fp8_takes_gets_no_fp8_result(trained):
    assert trained(job({"precision": "fp8"}), vision())["failed"] == {"precision"}
