"""Sharding, tensor parallelism and the libraries' own loops leave the training as it is in one process."""

import dataclasses
import json
import os
from pathlib import Path
from unittest import mock

import pytest

from orchestrator.harness import Job
from tests.support import ROOT

pytestmark = pytest.mark.slow

SCALING = [
    "mlp-ddp",
    "cnn-fsdp",
    "vit-fsdp",
    "llama-fsdp-tp",
    "text-diffusion",
    "hf-accelerate",
    "hf-trainer",
]
BENCHMARKS = {
    **dict.fromkeys(["llm-lora-ddp-gpus", "llm-lora-mp-gpus", "llm-full-mp-gpus"], "llm"),
    **dict.fromkeys(SCALING, "scaling"),
    "lightning-gpus": "lightning",
}


def tied(job):
    """Most small Llamas use one matrix for their embedding and their output, and the debug one does not."""
    if "architecture" not in job.args:
        return job
    architecture = job.args["architecture"] | {"tie_word_embeddings": True}
    return dataclasses.replace(job, args=job.args | {"architecture": architecture})


@pytest.fixture(scope="module")
def results(workload, tmp_path_factory):
    """By number of ranks. All benchmarks share two launches, since starting up costs far more than they do."""
    folder = tmp_path_factory.mktemp("ranks")
    exact = {"precision": "fp32", "learning_rate": 0.001}
    jobs = {b: (name, workload(name).job(b, steps=4, args=exact)) for b, name in BENCHMARKS.items()}
    as_shipped = {f"{b}-bf16": (name, tied(workload(name).job(b, steps=1))) for b, name in BENCHMARKS.items()}
    replayed = workload("lightning").job("lightning-gpus", steps=4, args=exact | {"graphs_on_cpu": True})
    for ranks, chosen in [(1, jobs), (2, jobs | as_shipped | {"replayed": ("lightning", replayed)})]:
        for label, (_, job) in chosen.items():
            (folder / f"{label}.json").write_text(json.dumps(dataclasses.asdict(job)))
        listing = folder / "jobs.json"
        listing.write_text(
            json.dumps([(name, f"{folder / label}.json") for label, (name, _) in chosen.items()])
        )
        command = ["python", Path(__file__).with_name("several_ranks.py"), listing, folder / str(ranks)]
        with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):
            workload("scaling").launch(Job(benchmark="all", args={}, seed=0), ranks, command)

    def read(benchmark, ranks):
        path = folder / str(ranks) / benchmark
        samples = [json.loads(line) for line in (path / "samples.jsonl").read_text().splitlines()]
        return samples, json.loads((path / "facts.json").read_text())

    return read


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_two_ranks_have_the_falling_losses_of_one(results, benchmark):
    one, two = ([sample["loss"] for sample in results(benchmark, ranks)[0]] for ranks in (1, 2))
    assert two == pytest.approx(one, rel=1e-4)
    assert len(one) == 4 and one[-1] < one[0] - 0.01


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_units_double_unless_the_ranks_share_their_batch(results, benchmark):
    one, two = (sum(sample["units"] for sample in results(benchmark, ranks)[0]) for ranks in (1, 2))
    assert two == (one if benchmark == "llama-fsdp-tp" else 2 * one)


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_every_loop_is_checked_and_counts_the_whole_model(results, benchmark):
    one, two = (results(benchmark, ranks)[1] for ranks in (1, 2))
    passed = {check["name"] for check in two["checks"] if check["passed"]}
    assert passed >= {"kernels", "precision", "finite-loss", "weights-change"}
    assert two["parameters"] == one["parameters"]


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_two_ranks_pass_their_checks_in_bf16(results, benchmark):
    _, facts = results(f"{benchmark}-bf16", 2)
    assert facts["precision"] == "bf16"
    assert {check["passed"] for check in facts["checks"]} == {True}


def test_lightning_trains_alike_with_its_passes_replayed_as_a_graph(results):
    (eager, plain), (replayed, facts) = results("lightning-gpus", 2), results("replayed", 2)
    assert [each["loss"] for each in replayed] == pytest.approx([each["loss"] for each in eager], rel=1e-4)
    assert [each["tuning"]["graph_capture"] for each in (plain, facts)] == [False, True]
    assert {check["name"] for check in facts["checks"] if check["passed"]} >= {"graph", "kernels"}


@pytest.mark.parametrize("benchmark", ["hf-accelerate", "hf-trainer"])
def test_the_libraries_really_shard(results, benchmark):
    assert [results(benchmark, ranks)[1]["sharded"] for ranks in (1, 2)] == [False, True]
