"""The checks against a vendor's real kernels: the healthy ones pass with room to spare, and TF32 does not."""

import json
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from orchestrator.hardware.discovery import survey
from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device, Trainer, train
from orchestrator.harness.pytorch.float8 import float8_types
from orchestrator.harness.pytorch.kernels.watch import KernelWatch
from tests.harness.pytorch import tasks

PRECISIONS = ["fp32", "tf32", "fp16", "tf32-fp16", "bf16"]


def opened(arch, precision):
    if precision == "bf16" and arch == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this device has no bf16")
    return Device.open(tasks.job(arch=arch, threads=torch.get_num_threads()), precision)


def watch_step(device, forward, label):
    start = time.perf_counter()
    with KernelWatch(tf32=device.precision.tf32) as watch:
        with device.autocast():
            output = forward()
        output.backward(torch.randn_like(output))
    worst = max(watch.findings, key=lambda finding: finding.share)
    print(f"\n{label}: {len(watch.findings)} calls in {time.perf_counter() - start:.1f} s; worst is {worst}")
    return worst


def layers(device):
    """With the shapes of a ResNet's, a ConvNeXt's and a transformer's."""
    batch, width, side = (32, 256, 224) if device.accelerated else (2, 8, 16)
    model = nn.Sequential(
        nn.Conv2d(3, width // 4, 7, stride=2, padding=3),
        nn.BatchNorm2d(width // 4),
        nn.ReLU(),
        nn.Conv2d(width // 4, width, 3, stride=2, padding=1),
        nn.Conv2d(width, width, 3, padding=1),
        nn.Conv2d(width, width, 7, padding=3, groups=width),
        nn.Conv2d(width, width, 1, stride=4),
        nn.Flatten(),
        nn.Linear(width * (side // 16) ** 2, 4 * width),
        nn.Linear(4 * width, 1000),
    ).to(device.where, memory_format=torch.channels_last)
    images = torch.randn(batch, 3, side, side, device=device.where).to(memory_format=torch.channels_last)
    return lambda: model(images)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_products_and_convolutions_use_under_half_their_tolerance(arch, precision):
    with opened(arch, precision) as device:
        assert watch_step(device, layers(device), precision).share < 0.5


@pytest.mark.parametrize("fast", [False, True], ids=["promoted", "fast"])
@pytest.mark.parametrize("scales", ["tensor", "row"])
def test_fp8_products_use_under_half_their_tolerance(arch, scales, fast):
    if "fp8" in survey(arch).devices[0].lacks:
        pytest.skip("this device has no fp8")
    if arch == "cpu" and scales == "row" and torch.__version__ < "2.13":
        pytest.skip("this torch has only one scale for a tensor on a CPU")
    with opened(arch, "bf16") as device, device.where, KernelWatch() as watch:
        terms, dtype = 16384 if device.accelerated else 64, float8_types(device.where).values
        left, right = (torch.randn(256, terms).to(dtype) for _ in range(2))
        of_left, of_right = (torch.rand((256, 1) if scales == "row" else (1, 1)) + 1 for _ in range(2))
        torch._scaled_mm(left, right.T, of_left, of_right.T, out_dtype=torch.bfloat16, use_fast_accum=fast)
    print(f"\n{watch.findings[0]}")
    assert watch.findings[0].share < 0.5


def test_grouped_products_use_under_half_their_tolerance(arch):
    with opened(arch, "bf16") as device:
        width = 2048 if device.accelerated else 16
        tokens, experts = (
            torch.randn(shape, device=device.where, dtype=torch.bfloat16, requires_grad=True)
            for shape in ((512, width), (4, width, width))
        )
        ends = torch.tensor([64, 96, 384, 512], device=device.where, dtype=torch.int32)
        assert watch_step(device, lambda: torch._grouped_mm(tokens, experts, ends), "experts").share < 0.5


ATTENTION = [
    pytest.param(
        backend, case, marks=() if backend == "FLASH_ATTENTION" and case != "dropout" else pytest.mark.gpu
    )
    for backend in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "OVERRIDEABLE")
    for case in ("causal", "masked", "dropout")
]
"""The CPU has one fused kernel, and that one has no dropout."""


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(("backend", "case"), ATTENTION)
@pytest.mark.filterwarnings("ignore::UserWarning")  # torch says why each backend declines
def test_fused_attention_uses_under_half_its_tolerance(arch, backend, case, precision):
    with opened(arch, precision) as device, sdpa_kernel(getattr(SDPBackend, backend)):
        length = 2048 if device.accelerated else 32
        key_heads = 2 if case == "causal" and backend != "EFFICIENT_ATTENTION" else 8
        inputs = [
            torch.randn(2, length, heads, 64, device=device.where).transpose(1, 2).requires_grad_()
            for heads in (8, key_heads, key_heads)
        ]
        options = {
            "causal": {"is_causal": True, "enable_gqa": key_heads < 8},
            "masked": {"attn_mask": torch.rand(2, 1, length, length, device=device.where) > 0.2},
            "dropout": {"dropout_p": 0.1},
        }[case]

        def attend():
            return F.scaled_dot_product_attention(*inputs, **options)

        try:
            with device.autocast():
                attend()
        except RuntimeError:
            pytest.skip("this backend does not take these inputs")
        assert watch_step(device, attend, f"{backend}, {case}").share < 0.5


@pytest.mark.gpu
def test_real_tf32_does_not_pass_as_fp32(accelerator):
    with opened(accelerator, "tf32") as device:
        if not device.precision.tf32 or accelerator == "xpu":
            pytest.skip("no TF32 products here")
        left, right = torch.randn(2, 4096, 4096, device=device.where)
        with KernelWatch(tf32=False) as watch:
            left @ right
    print(f"\n{watch.findings[0]}")
    assert watch.findings[0].share > 1.5


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("task", [tasks.language, tasks.vision])
def test_the_training_loop_passes_its_checks(arch, task, precision, tmp_path):
    with opened(arch, precision):
        train(tasks.job({"precision": precision, "accumulation": 2}, arch=arch), task(max_grad_norm=1))
    facts = read_facts(tmp_path)
    assert [check["passed"] for check in facts["checks"]] == [True] * 4, facts["checks"]
    assert [device["arch"] for device in facts["devices"]] == [arch]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_step_never_waits_for_the_device(accelerator, precision):
    if accelerator not in ("cuda", "rocm"):
        pytest.skip("only CUDA and ROCm can tell")
    with opened(accelerator, precision) as device:
        trainer = Trainer(tasks.language(max_grad_norm=1), device)
        trainer.step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = trainer.step().loss
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.gpu
def test_each_micro_benchmark_runs_and_is_checked(accelerator, orch, tmp_path):
    options = ["--runtime", "host", "--size", "debug", "--outdir", tmp_path / "run"]
    orch(
        "run",
        "--select",
        "name:fp64,name:fp8,name:mxfp8,name:fp4,name:memory-bandwidth,name:*-to-*,name:all-reduce-gpus",
        *options,
    )
    benchmarks = json.loads((tmp_path / "run" / "summary.json").read_text())["benchmarks"]
    assert {benchmark["status"] for benchmark in benchmarks} in ({"ok"}, {"ok", "skipped"})


@pytest.mark.gpu
def test_bench_reports_each_steps_memory(accelerator, orch):
    options = ["--model", "mlp-ddp", "--size", "debug", "--runtime", "host", "--precision", "fp32", "--json"]
    for step in json.loads(orch("bench", *options).stdout)["steps"]:
        assert 0 < step["peak_memory_mib"] <= (step["peak_reserved_mib"] or step["peak_memory_mib"])
