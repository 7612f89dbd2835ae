"""The catalog's CUDA code at full size, on a stand-in whose kernels compute nothing: `make test-cuda`.

This shows wrong devices, types and shapes, hidden waits, and what torch's allocator needs. It shows no value
and no speed.
"""

import json

import pytest

from orchestrator.catalog.catalog import load_workload
from orchestrator.paths import shipped
from tests import support
from tests.standins.cuda import CudaMachine
from tests.workloads.launching import SHAPED_BY_VALUES

CONTEXT_MIB = 600
"""Left for the driver."""
MAY_WAIT = {
    "atomistic-training": {"training/loss.py"},  # FlashCart counts the atoms
    "llama": {"llm/generation.py"},  # at each end of a request
    "torchatari": {"atari/agent.py"},  # the emulator runs on the host
}


def cases():
    for folder in sorted(path.parent for path in shipped("workloads").glob("*/workload.yaml")):
        definition = load_workload(folder)
        for name, benchmark in definition.benchmarks.items() if definition.stack == "torch" else ():
            if benchmark.layout != "multi-node" and name not in SHAPED_BY_VALUES:
                yield from ((folder.name, name, size) for size, gib in benchmark.memory_gib.items() if gib)


@pytest.fixture
def machine(tmp_path):
    return CudaMachine(tmp_path / "gpu")


@pytest.mark.slow
def test_a_gpu_that_computes_nothing_gets_no_result(machine, orch, tmp_path):
    options = ["--runtime", "host", "--size", "debug", "--outdir", tmp_path / "run"]

    printed = orch("run", "--select", "name:bf16,name:memory-bandwidth", *options, env=machine.env, code=1)

    benchmarks = json.loads((tmp_path / "run" / "summary.json").read_text())["benchmarks"]
    assert [benchmark["status"] for benchmark in benchmarks] == ["invalid", "invalid"]
    assert "kernels failed: No call could be judged" in printed.stderr
    assert "transfer failed: The random values that the device made were all zeros" in printed.stderr


@pytest.mark.cuda_standin
@pytest.mark.parametrize(("name", "benchmark", "size"), list(cases()))
def test_it_runs_in_the_memory_that_it_declares_without_waiting(workload, machine, name, benchmark, size):
    job, ranks, need_gib = workload(name).standin_job(benchmark, size, steps=2)
    machine.set(0, memory_mib=int(need_gib * 1024) - CONTEXT_MIB)

    facts = workload(name).launch_on(machine, job, ranks).facts

    print(f"{benchmark} at {size} on {ranks}: {facts['most_mib'] / 1024:.1f} of {need_gib:.1f} GiB")
    assert [device["arch"] for device in facts["devices"]] == ["cuda"]
    assert {line.partition(":")[0] for line in facts["waits"]} <= MAY_WAIT.get(benchmark, set()), facts[
        "waits"
    ]


@pytest.mark.cuda_standin
def test_a_batch_that_overflows_the_device_is_oom_and_the_search_finds_one_that_fits(machine, orch, tmp_path):
    machine.set(0, memory_mib=2048)

    def run(*options, code):
        folder = tmp_path / f"run{code}"
        common = ["--runtime", "host", "--size", "debug", "--no-checks", "--outdir", folder]
        chosen = ["--select", "name:resnet50-noio", "--set", "resnet50-noio.image_size=224"]
        orch("run", *chosen, *common, *options, env=machine.env, code=code)
        return json.loads((folder / "summary.json").read_text())["benchmarks"][0]

    assert run("--set", "resnet50-noio.batch_size=512", code=1)["status"] == "oom"
    assert 4 < run("--auto-batch", code=0)["batch_size"] < 512


@pytest.mark.cuda_standin
@pytest.mark.parametrize(
    ("name", "benchmark", "ranks"),
    [
        ("vision", "resnet50-noio", 1),
        ("llm", "llama", 1),
        ("llm", "llm-lora-ddp-gpus", 2),
        ("scaling", "llama-fsdp-tp", 4),
    ],
)
def test_it_compiles_to_triton(workload, machine, name, benchmark, ranks, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))

    launched = workload(name).launch_on(machine, workload(name).job(benchmark, compile=True), ranks)

    assert len(launched.samples) > 1
    assert any((tmp_path / "compiled").rglob("*.cubin"))


@pytest.mark.cuda_standin
@pytest.mark.parametrize("benchmark", ["dinov2-giant-single", "dinov2-giant-gpus"])
def test_dinov2_fits_the_smallest_device_that_keeps_its_activations(workload, machine, benchmark):
    job, ranks, _ = workload("dinov2").standin_job(benchmark, "standard", steps=2)
    needed_mib = int(workload("dinov2").module().needed_bytes(job, ranks)) // 2**20 + 1
    machine.set(0, memory_mib=needed_mib)

    facts = workload("dinov2").launch_on(machine, job, ranks).facts

    print(
        f"{benchmark} keeps its activations in {facts['most_mib'] / 1024:.1f} of {needed_mib / 1024:.1f} GiB"
    )
    assert not facts["tuning"]["activation_checkpointing"]
    assert 0.7 < facts["most_mib"] / needed_mib < 0.9


@pytest.mark.cuda_standin
@pytest.mark.parametrize("benchmark", ["llm-lora-single", "llm-lora-mp-gpus", "llm-full-mp-gpus"])
def test_activations_fit_the_smallest_device_that_keeps_them(workload, machine, benchmark):
    job, ranks, _ = workload("llm").standin_job(benchmark, "standard", steps=2)
    memory = workload("llm").module("memory")
    machine.set(0, memory_mib=int(memory.needed_bytes(job, ranks)) // 2**20 + 1)

    facts = workload("llm").launch_on(machine, job, ranks).facts

    left_gib = memory.needed_bytes(job, ranks) / 2**30 - facts["most_mib"] / 1024
    print(
        f"{benchmark} keeps its activations in {facts['most_mib'] / 1024:.1f} GiB, with {left_gib:.1f} left"
    )
    assert not facts["tuning"]["activation_checkpointing"]
    assert facts["tuning"]["expandable_segments"] == (ranks > 1)
    assert left_gib > memory.LIBRARY_BYTES / 2**30


SLOW_LOADER = """
    import time
    import torch
    from orchestrator.harness import Job
    from orchestrator.harness.pytorch import Task, train

    def loader(device):
        while True:
            time.sleep(0.2)
            yield torch.ones(8, 8)

    task = Task(
        model=lambda: torch.nn.Linear(8, 8),
        batch=lambda: torch.ones(8, 8),
        loss=lambda model, batch: model(batch).sum(),
        units=8,
        loader=loader,
    )
    train(Job.load(), task)
"""


@pytest.mark.cuda_standin
def test_a_slow_loader_and_an_idle_gpu_earn_the_flag_host_bound(machine, orch, tmp_path):
    machine.set(0, utilization=30)
    definition = json.dumps({"stack": "torch", "benchmarks": {"starved": {}}})
    support.write_files(tmp_path / "own/starved", {"workload.yaml": definition, "main.py": SLOW_LOADER})
    (tmp_path / "suite.yaml").write_text("{select: starved, duration_seconds: 8, max_heat_seconds: 0}")
    options = ["--workloads", tmp_path / "own", "--config", tmp_path / "suite.yaml", "--runtime", "host"]

    printed = orch("run", *options, "--no-checks", "--outdir", tmp_path / "run", env=machine.env)

    said = " ".join(printed.stdout.split())
    assert "host-bound starved: GPU 0 was busy for 30% of the time" in said
    assert "the device waited for the loader for" in said
    orch("verify", tmp_path / "run")
