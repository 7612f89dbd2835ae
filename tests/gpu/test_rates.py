"""Our rates beside those of bare PyTorch loops, which the wall clock times. Run with `-s` to see them."""

import dataclasses
import gc
import time

import pytest
import torch

from orchestrator.catalog.peaks import load_peaks
from orchestrator.hardware.discovery import survey
from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device, train
from orchestrator.paths import Workspace
from tests.gpu.loops import bare_rate, catalog_job, need_bf16, our_rate, samples_in


@pytest.mark.parametrize("host_seconds", [0, 0.01], ids=["device-bound", "host-bound"])
def test_event_times_add_up_to_the_wall_clock(arch, host_seconds, tmp_path):
    job = catalog_job(arch, "micro", "fp16", "small", seconds=3)
    with Device.open(job) as device:
        left = torch.randn(job.args["m"], job.args["m"], device=device.where, dtype=torch.float16)
        left @ left
        device.synchronize()
        with job.meter() as meter:
            start = time.perf_counter()
            while meter.running:
                time.sleep(host_seconds)
                meter.step(units=1, loss=(left @ left)[0, 0].clone())  # a view keeps the whole
            device.synchronize()
            wall_seconds = time.perf_counter() - start
    samples = samples_in(tmp_path)
    claimed_seconds = sum(sample["seconds"] for sample in samples)
    print(f"\nevents {claimed_seconds:.4f} s, wall clock {wall_seconds:.4f} s")
    assert sum(sample["units"] for sample in samples) == meter.steps
    assert arch == "cpu" or claimed_seconds == pytest.approx(wall_seconds, rel=0.01)


@pytest.mark.slow
def test_a_compiled_1b_llama_keeps_up_with_a_bare_compiled_loop(arch, tmp_path, monkeypatch):
    need_bf16(arch)
    pytest.importorskip("transformers")
    from orchestrator.harness.huggingface import llama_task

    [first, *_] = survey(arch).devices
    # 18 GiB of weights, gradients and Adam's moments, and about 8 for each sequence of the eager check.
    batch_size = min(8, int((first.memory_mib or 0) / 1024 - 24) // 10)
    if arch == "cpu":
        monkeypatch.setattr(Device, "compile_backend", "eager")
    elif batch_size < 1:
        pytest.skip("a 1B model needs a 40 GB device")
    job = catalog_job(arch, "scaling", "hf-accelerate", "xl", seconds=12, batch_size=batch_size)
    job = dataclasses.replace(job, compile=True)
    task = llama_task(job, torch.float32)

    train(job, task)
    ours, facts = our_rate(tmp_path), read_facts(tmp_path)
    bare = bare_llama_rate(job, task)

    peak = load_peaks([first], Workspace(tmp_path)).get(first.name, {}).get("tflops", {}).get("bf16")
    mfu = f"{ours * facts['flops_per_unit'] / 1e12 / peak:.1%}" if peak else "unknown, with no datasheet peak"
    print(f"\nLlama: orch {ours:,.0f} tokens/s, bare loop {bare:,.0f}, ratio {ours / bare:.3f}, MFU {mfu}")
    assert {check["name"] for check in facts["checks"] if check["passed"]} >= {"kernels", "compiled"}, facts
    assert arch == "cpu" or ours >= 0.98 * bare


def bare_llama_rate(job, task):
    torch.compiler.reset()
    gc.collect()
    with Device.open(job) as device:
        with device.where:
            model, tokens = task.model().train(), task.batch()
        optimizer = torch.optim.AdamW(
            model.parameters(), lr=job.args["learning_rate"], fused=device.fuses_updates
        )
        loss = torch.compile(lambda: task.loss(model, tokens), backend=device.compile_backend)

        def step():
            with torch.autocast(device.where.type, torch.bfloat16):
                value = loss()
            value.backward()
            optimizer.step()
            optimizer.zero_grad()

        return bare_rate(device, step, task.units, seconds=12)
