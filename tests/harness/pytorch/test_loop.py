import itertools
import math
import re

import pytest
import torch
from torch import nn

from orchestrator.harness.facts import read_facts
from orchestrator.harness.foreign_loop import ForeignLoop
from orchestrator.harness.pytorch import Device, checked, compile_checked
from tests.harness.pytorch import tasks
from tests.harness.pytorch.tasks import FaultyKernel, job, language, vision

CHECKS = {"kernels", "precision", "finite-loss", "weights-change"}
PRECISIONS = ["fp32", "tf32", "fp16", "tf32-fp16", "bf16"]


@pytest.mark.parametrize("task", [language, vision])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.slow
def test_healthy_runs_pass_every_check_on_20_seeds(trained, task, precision):
    runs = [trained(job({"precision": precision}, seed=seed), task()) for seed in range(20)]
    assert [run["passed"] for run in runs] == [CHECKS] * 20
    assert len({run["first_loss"] for run in runs}) > 15


def test_copies_with_one_seed_agree_on_their_first_loss(trained):
    assert trained(job(seed=7), vision())["first_loss"] == trained(job(seed=7), vision())["first_loss"]


@pytest.mark.parametrize("updates", [True, False])
def test_a_loss_that_follows_an_untimed_update_is_no_first_loss(results, updates):
    with Device.open(job()) as device:
        model = nn.Linear(4, 4)
        with checked(device):
            model(torch.randn(4, 4)).sum().backward()
            if updates:
                torch.optim.SGD(model.parameters()).step()
        with device.job.meter() as meter:
            meter.step(units=1, loss=3.0)
    assert read_facts(results)["first_loss"] == (None if updates else 3)


def test_a_librarys_loop_gives_the_loss_of_its_untimed_step_as_the_first(results):
    model, losses = nn.Linear(4, 4), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with Device.open(job()) as device, ForeignLoop(device, units=4) as loop:
        while loop.running:
            loop.before_step(model)
            losses.append(model(torch.ones(4, 4)).sum())
            losses[-1].backward()
            optimizer.step()
            loop.after_step(losses[-1])
    assert read_facts(results)["first_loss"] == losses[0].item() != losses[1].item()


def test_it_records_parameters_and_flops(trained):
    task = vision(model=lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.Linear(16, 10)))
    facts = trained(job({"accumulation": 2}), task)
    assert facts["parameters"] == 193 * 16 + 17 * 10
    assert facts["flops_per_unit"] == 2 * (2 * 192 * 16 + 3 * 16 * 10)


@pytest.mark.parametrize(("asked", "recorded"), [("tf32", "fp32"), ("tf32-fp16", "fp16")])
def test_a_device_without_tf32_records_what_it_ran(trained, asked, recorded):
    assert trained(job({"precision": asked}), vision())["precision"] == recorded


@pytest.mark.parametrize("precision", PRECISIONS)
def test_tf32_is_switched_for_products_and_convolutions_alike(monkeypatch, precision):
    monkeypatch.setattr("orchestrator.harness.pytorch.precision._has_tf32", lambda _: True)
    wanted = "tf32" in precision
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = not wanted
    with Device.open(job(), precision):
        assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == wanted


def test_weights_kept_in_bf16_train_without_autocast(trained):
    task = language(model=lambda: tasks.Transformer().bfloat16(), autocast=False)
    assert trained(job({"precision": "bf16"}), task)["passed"] == CHECKS


def test_a_wrong_kernel_fails(trained):
    with FaultyKernel("convolution_backward", results=lambda tensor: tensor * 1.01, result=1):
        facts = trained(job(), vision())
    assert facts["failed"] == {"kernels"}
    assert "the weight gradient of convolution_backward([4, 8," in facts["checks"][0]["detail"]


def test_tf32_under_the_name_of_fp32_fails(trained):
    with FaultyKernel("addmm", inputs=tasks.as_tf32):
        assert trained(job(), language())["failed"] == {"kernels"}


def test_a_lower_precision_than_was_asked_for_fails(trained):
    task = language(loss=torch.autocast("cpu", torch.bfloat16)(language().loss))
    assert trained(job({"precision": "fp32"}), task)["failed"] == {"precision"}


def test_bf16_in_place_of_fp16_fails(trained):
    task = language(loss=torch.autocast("cpu", torch.bfloat16)(language().loss))
    assert trained(job({"precision": "fp16"}), task)["failed"] == {"precision"}


def test_a_skipped_optimizer_step_fails(trained):
    assert trained(job(), vision(optimizer=tasks.IdleOptimizer))["failed"] == {"weights-change"}


def test_a_loss_that_turns_nan_fails(trained):
    factors = itertools.chain([1, 1], itertools.repeat(math.nan))
    task = vision(loss=lambda *given: vision().loss(*given) * next(factors))
    assert trained(job(), task)["failed"] == {"finite-loss"}


def test_a_loss_scale_that_starts_too_high_settles_before_the_timed_run(trained):
    task = vision(loss=lambda *given: vision().loss(*given) * 1e4)
    assert trained(job({"precision": "fp16"}), task)["passed"] == CHECKS


def test_a_loss_scale_that_collapses_during_the_run_fails(trained):
    def spoil_later_gradients(model):
        model[0].weight.register_hook(lambda gradient: gradient * math.inf)

    facts = trained(job({"precision": "fp16"}), vision(after_step=spoil_later_gradients))
    assert facts["failed"] == {"weights-change"}


def test_without_checks_it_still_counts_flops(trained):
    facts = trained(job(checks=False), vision(optimizer=tasks.IdleOptimizer))
    assert facts["passed"] | facts["failed"] == {"finite-loss"}
    assert facts["flops_per_unit"] > 0


@pytest.fixture
def compiler(monkeypatch):
    """A backend of torch.compile, given as a function of the traced graph."""

    def use(backend):
        torch.compiler.reset()
        monkeypatch.setattr(Device, "compile_backend", staticmethod(lambda graph, _: backend(graph)))

    return use


@pytest.mark.slow
def test_a_model_compiled_by_inductor_agrees_with_its_eager_self(trained):
    task = vision(model=lambda: nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(192, 10)))
    facts = trained(job(compile=True), task)
    assert facts["passed"] == CHECKS | {"compiled"}
    assert facts["compile_seconds"] > 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_model_that_magnifies_rounding_is_not_blamed_on_the_compiler(trained, compiler, seed):
    def chaotic():
        layers = ((nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU()) for _ in range(30))
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 16), *itertools.chain(*layers))

    def rounding_otherwise(graph):
        def run(*inputs):
            with FaultyKernel("addmm", results=lambda result: result * 0.9 / 0.9):
                return graph(*inputs)

        return run

    compiler(rounding_otherwise)
    facts = trained(job({"precision": "bf16"}, compile=True, seed=seed), vision(model=chaotic))
    assert "compiled" in facts["passed"]
    [detail] = (check["detail"] for check in facts["checks"] if check["name"] == "compiled")
    compiled_loss, eager_loss = re.findall(r"(?:loss is|they are) ([\d.]+)", detail)
    assert compiled_loss != eager_loss


@pytest.mark.parametrize(
    "miscompile",
    [
        pytest.param(lambda loss: loss + 0.05, id="loss"),
        pytest.param(lambda loss: 2 * loss - loss.detach(), id="gradient"),
        pytest.param(lambda loss: loss * math.nan, id="nan"),
    ],
)
def test_a_miscompiled_model_fails(trained, compiler, miscompile):
    compiler(lambda graph: lambda *inputs: [miscompile(output) for output in graph(*inputs)])
    assert "compiled" in trained(job(compile=True), language())["failed"]


@pytest.mark.parametrize(("scale", "passed"), [(1, True), (1.5, False), (math.nan, False)])
def test_a_loop_of_ones_own_has_its_compiled_module_checked_once(compiler, results, scale, passed):
    compiler(lambda graph: lambda *inputs: [scale * output for output in graph(*inputs)])
    model, inputs = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)), torch.randn(4, 64)

    with Device.open(job({"precision": "bf16"}, compile=True)) as device:
        compile_checked(device, model)
        with checked(device), device.autocast():
            model(inputs)
        with device.autocast():
            model(inputs)
            model(inputs).sum().backward()

    assert [each["passed"] for each in read_facts(results)["checks"] if each["name"] == "compiled"] == [
        passed
    ]
    assert all(parameter.grad is not None for parameter in model.parameters())
