"""Under torchrun: train the same task in each layout, and print what rank 0 saw."""

import dataclasses
import json
import os
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from orchestrator.harness.facts import read_facts
from orchestrator.harness.pytorch import Device, train
from tests.harness.pytorch import tasks
from tests.standins.graphs import capture_on_cpu

TOKENS = torch.randint(tasks.VOCABULARY, (4, tasks.LENGTH + 1), generator=torch.Generator().manual_seed(0))
LAYOUTS = {
    "ddp": {},
    "ddp-accumulated": {"accumulation": 2},
    "fsdp": {"parallelism": "fsdp"},
    "fsdp-accumulated": {"parallelism": "fsdp", "accumulation": 2, "activation_checkpointing": True},
    "fsdp-in-backward": {"parallelism": "fsdp", "update_in_backward": True},
    "fsdp-bf16": {"parallelism": "fsdp", "precision": "bf16"},
    "fsdp-fp16": {"parallelism": "fsdp", "precision": "fp16"},
    "tensor": {"tensor_parallel": 2},
}


def outcome(job, folder):
    """The replicas divide TOKENS among them, so every layout trains on the same batch."""
    folder.mkdir(exist_ok=True)
    os.environ["ORCH_RESULTS"] = str(folder)
    replica_ranks = job.args.get("tensor_parallel", 1)
    own = TOKENS.chunk(job.world_size // replica_ranks)[job.rank // replica_ranks]
    held = []

    def count_held(model):
        held.append(sum(getattr(each, "_local_tensor", each).numel() for each in model.parameters()))

    optimizer = partial(torch.optim.SGD, lr=0.5, momentum=0.9)  # Adam would hide a gradient's wrong scale
    train(job, tasks.language(batch=lambda: own, optimizer=optimizer, after_step=count_held))
    if job.rank:
        return None
    samples = [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]
    return {"samples": samples, "held": held[0], **read_facts(folder)}


if __name__ == "__main__":
    folder, job = Path(sys.argv[1]), tasks.job(arch=sys.argv[2])
    graphs = []
    Device.compile_backend = staticmethod(lambda graph, _: graphs.append(graph) or graph)
    with Device.open(job) as device:
        compiled = dataclasses.replace(job, args=LAYOUTS["fsdp-accumulated"], compile=True)
        compiled = outcome(compiled, folder / "compiled")
        outcomes = {
            name: outcome(dataclasses.replace(job, args=args), folder / name)
            for name, args in LAYOUTS.items()
        }
        with pytest.MonkeyPatch.context() as monkeypatch:
            capture_on_cpu(monkeypatch)
            captured = dataclasses.replace(job, args={"graph_capture": True, "accumulation": 2})
            outcomes["captured"] = outcome(captured, folder / "captured")
    if device.rank == 0:
        (folder / "outcomes.json").write_text(
            json.dumps(outcomes | {"compiled": compiled | {"graphs": len(graphs)}})
        )
