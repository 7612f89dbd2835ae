import json

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device
from orchestrator.harness.pytorch.kernels.watch import KernelWatch


@pytest.fixture
def micro(workload):
    return workload("micro")


@pytest.fixture
def run(micro, tmp_path, monkeypatch):
    """Three steps in this process. Gives the units of each, and the facts with the checks by name."""
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))

    def run(benchmark, **args):
        micro.module().main(micro.job(benchmark, args=args))
        samples = map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines())
        facts = read_facts(tmp_path)
        facts["checks"] = {check["name"]: check["passed"] for check in facts["checks"]}
        return sum(sample["units"] for sample in samples) / 3, facts

    return run


@pytest.mark.parametrize("precision", ["fp64", "fp32", "fp16", "bf16", "fp8"])
def test_a_product_counts_two_flops_a_term_and_is_checked_in_its_precision(run, precision):
    units, facts = run(precision, m=32, n=48, k=64, products_per_step=5)
    assert units == pytest.approx(5 * 2 * 32 * 48 * 64 / 1e12)
    assert facts["flops_per_unit"] == pytest.approx(1e12)
    assert facts["precision"] == precision
    assert facts["checks"] == {"kernels": True, "precision": True}


def test_fp8_accumulates_fast(micro, monkeypatch, tmp_path):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    with Device.open(micro.job("fp8"), "bf16") as device:
        assert micro.module("matmul").product(device, (16, 16, 16), "nt").keywords["use_fast_accum"]


class Unquantized(TorchDispatchMode):
    """A device with block-scaled kernels, whose answer is the product of the operands before their rounding."""

    def __init__(self, answer):
        super().__init__()
        self.answer = answer

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return (
            self.answer if func.overloadpacket.__name__ == "_scaled_mm_v2" else func(*args, **(kwargs or {}))
        )


@pytest.mark.parametrize("arch", ["cuda", "rocm"])
@pytest.mark.parametrize(("precision", "rounding"), [("mxfp8", 0.04), ("fp4", 0.16)])
def test_microscaled_operands_stand_for_the_random_values_that_they_were_made_from(
    micro, precision, rounding, arch
):
    microscaling = micro.module("microscaling")
    torch.manual_seed(0)
    # Blocks of very different sizes, so that a scale in the wrong place shows.
    left, right = (
        (torch.randn(160, 6, 32) * 2.0 ** torch.randint(6, (160, 6, 1))).flatten(1) for _ in range(2)
    )
    multiply = microscaling.product(left, right, microscaling.format_of(precision, arch), arch)
    with Unquantized(left @ right.T), KernelWatch() as watch:
        multiply()
    assert rounding / 2 < watch.findings[0].error < rounding


@pytest.mark.parametrize(("benchmark", "peak"), [("mxfp8", "fp8"), ("fp4", "fp4")])
def test_a_microscaled_product_is_counted_and_a_wrong_one_fails(run, benchmark, peak):
    with Unquantized(torch.ones(128, 128)):
        _, facts = run(benchmark)
    assert (facts["flops_per_unit"], facts["flop_shares"]) == (pytest.approx(1e12), {peak: 1})
    assert facts["checks"] == {"kernels": False, "precision": True}


def test_each_layout_is_another_and_the_fastest_is_chosen(micro, monkeypatch, tmp_path):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    matmul = micro.module("matmul")
    with Device.open(micro.job("bf16")) as device:
        strides = {
            layout: [operand.stride() for operand in matmul.product(device, (2, 3, 5), layout).args]
            for layout in matmul.LAYOUTS
        }
        monkeypatch.setattr(matmul, "rate", lambda device, shape, layout, seconds: 1 + (layout == "tn"))
        assert matmul.fastest_layout(device, (2, 3, 5), 0) == "tn"
    assert (strides["nt"], strides["tn"]) == ([(5, 1), (1, 5)], [(1, 2), (3, 1)])


def test_the_search_measures_the_shape_that_ran_fastest(run, micro, monkeypatch):
    monkeypatch.setattr(micro.module("matmul"), "rate", lambda device, shape, *_: shape[0] / shape[1])
    units, facts = run("matmul-search")
    assert facts["shape"] == [64, 32, 64]
    assert units == pytest.approx(2 * 64 * 32 * 64 / 1e12)


def test_the_search_times_real_products(run):
    _, facts = run("matmul-search", m=[16, 32], n=16, k=16)
    assert facts["shape"] in ([16, 16, 16], [32, 16, 16])


@pytest.mark.parametrize(
    ("benchmark", "arrays"), [("memory-bandwidth", 3), ("host-to-device", 1), ("device-to-host", 1)]
)
def test_bandwidth_counts_each_byte_read_or_written(run, benchmark, arrays):
    units, facts = run(benchmark, mib=1, transfers_per_step=2)
    assert units * facts["bytes_per_unit"] == pytest.approx(2 * arrays * 2**20)
    assert facts["checks"] == {"transfer": True}


def test_a_copy_that_loses_one_value_fails_its_check(run, monkeypatch):
    copy = torch.Tensor.copy_
    monkeypatch.setattr(torch.Tensor, "copy_", lambda target, source, **_: copy(target[:-1], source[:-1]))
    assert run("host-to-device")[1]["checks"] == {"transfer": False}


@pytest.mark.slow
def test_all_reduce_counts_bus_bytes_and_checks_the_sum(micro):
    launched = micro.launch(micro.job("all-reduce-gpus", args={"mib": 1}), ranks=3)
    assert launched.units == pytest.approx(3 * (2 * 2 / 3) * 2**20 / 1e9)
    assert [(check["name"], check["passed"]) for check in launched.facts["checks"]] == [("transfer", True)]
