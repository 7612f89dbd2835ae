"""bf16 products come within 2% of the best that a bare loop gets from the same device."""

import importlib
from functools import partial

import pytest
import torch

from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device
from orchestrator.paths import shipped
from tests.gpu.loops import bare_rate, catalog_job, need_bf16, our_rate

# M, N and K that public searches found best on the A100, H100, GH200, B200 and MI300X, and a square.
BEST_SHAPES = [
    (1024, 10240, 5120),
    (2048, 2048, 13312),
    (1024, 15360, 4096),
    (1792, 16128, 3072),
    (10240, 15360, 8192),
    (8192, 8192, 8192),
]


@pytest.mark.parametrize("name", ["bf16", "matmul-search"])
def test_it_is_within_2_percent_of_a_bare_loops_best(arch, name, tmp_path, monkeypatch):
    """The bare loop tries both layouts of the right operand. Against the search, it also tries other shapes."""
    need_bf16(arch)
    monkeypatch.syspath_prepend(shipped("workloads") / "micro")
    job = catalog_job(arch, "micro", name, "standard", seconds=4)
    with Device.open(job) as device:
        importlib.import_module("matmul").measure(device)
        facts, bare = read_facts(tmp_path), {}
        others = BEST_SHAPES if device.accelerated and name == "matmul-search" else []
        for m, n, k in [facts["shape"], *others]:
            a, b = (torch.randn(rows, k, device=device.where, dtype=torch.bfloat16) for rows in (m, n))
            for layout, right in {"nt": b.T, "nn": b.view(k, n)}.items():
                bare[m, n, k, layout] = bare_rate(device, partial(torch.mm, a, right), 2e-12 * m * n * k, 3)
    ours, best = our_rate(tmp_path), max(bare, key=bare.get)
    chosen = (*facts["shape"], facts["tuning"]["layout"])
    print(f"\n{name}: orch {ours:.4g} TFLOP/s at {chosen}, bare loop {bare[best]:.4g} at {best}")
    assert all(check["passed"] for check in facts["checks"]), facts["checks"]
    assert arch == "cpu" or ours >= 0.98 * bare[best]
