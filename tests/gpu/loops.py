"""Jobs from the catalog, and bare PyTorch loops to hold their rates against."""

import json
import math
import time

import pytest
import torch

from orchestrator.catalog.catalog import load_workload
from orchestrator.hardware.discovery import survey
from orchestrator.harness import Job, Measure
from orchestrator.paths import shipped


def catalog_job(arch, workload, benchmark, size, seconds, **args):
    small = arch == "cpu"
    definition = load_workload(shipped("workloads") / workload).benchmarks[benchmark]
    return Job(
        benchmark=benchmark,
        args=definition.args_at("debug") if small else definition.args_at(size) | args,
        seed=0,
        arch=arch,
        threads=torch.get_num_threads(),
        measure=Measure(steps=4) if small else Measure(duration_seconds=seconds),
    )


def samples_in(folder):
    return [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]


def our_rate(folder):
    """Over the later half of the samples, as the bare loops are timed."""
    samples = samples_in(folder)
    later = samples[len(samples) // 2 :]
    return sum(sample["units"] for sample in later) / sum(sample["seconds"] for sample in later)


def bare_rate(device, step, units, seconds):
    def elapsed(steps):
        device.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        device.synchronize()
        return time.perf_counter() - start

    elapsed(3)
    steps = math.ceil(seconds / 2 / (elapsed(3) / 3)) if device.accelerated else 1
    elapsed(steps)
    return steps * units / elapsed(steps)


def need_bf16(arch):
    if arch != "cpu" and "bf16" in survey().devices[0].lacks:
        pytest.skip("this device has no bf16")


def on_an_h100():
    """The targets are for the SXM card. On any other, the figure is only printed."""
    return survey().devices[0].name == "NVIDIA H100 80GB HBM3"
