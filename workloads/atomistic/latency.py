"""One phase of `orch time-potential`: each call is timed alone, with the device idle before it."""

from __future__ import annotations

import no_tf32  # noqa: F401

# isort: split
import os
from pathlib import Path

import calls
import system
import torch

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Device
from orchestrator.harness.torch_clock import torch_clock


def given(name: str) -> Path | None:
    path = os.environ.get(f"ORCH_INPUT_{name}")
    return Path(path) if path else None


def time_calls(job: Job, device: Device, call: calls.Call) -> dict[str, torch.Tensor]:
    """Record the seconds of every call, those of the warm-up too, and give the last one's outputs."""
    clock, seconds = torch_clock(job.arch), []
    outputs: dict[str, torch.Tensor] = {}
    device.reset_peak_memory()
    for _ in range(job.args["warmup"] + job.args["repeat"]):
        outputs = {}  # a CUDA graph reuses the memory of its last outputs
        device.synchronize()
        start = clock.mark([], None)
        outputs = call()
        end = clock.mark([], None)
        device.synchronize()
        started, _ = start()
        seconds.append(end()[0] - started)
    job.record(call_seconds=seconds, **clock.facts())
    return outputs


def main(job: Job) -> None:
    args, checkpoint, structure = job.args, given("CHECKPOINT"), given("STRUCTURE")
    with Device.open(job, "fp32") as device:
        loss = (
            system.training_loss(given("CONFIG")) if args["trains"] else None
        )  # refused before any phase runs
        if checkpoint:
            model = system.saved_model(checkpoint, args["backend"], device.where)
        else:
            model = system.seeded_model(args["model"], args["backend"], device.where)
        atoms = system.first_frame(structure) if structure else system.diamond(args["cells"])
        graph = system.graph_of(atoms, model, device.where)
        calls.record_system(job, model, graph)
        weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        if loss and args["phase"] == "training":
            call = calls.training_call(model, graph, loss, args["compile_mode"], job.seed)
        else:
            call = calls.inference_call(model, graph, args["compile_mode"])
        calls.check_finite(job, model, time_calls(job, device, call))
        changed = [
            name for name, tensor in model.state_dict().items() if not torch.equal(tensor, weights[name])
        ]
        job.check("weights-unchanged", not changed, f"Timing changed {len(changed)} of the model's tensors.")


if __name__ == "__main__":
    try:
        main(Job.load())
    except system.Refusal as refusal:
        Job.load().record(refusal=str(refusal))
        raise
