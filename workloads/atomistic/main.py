"""The catalog's benchmarks: calls back to back, with no wait between them."""

from __future__ import annotations

import no_tf32  # noqa: F401

# isort: split
import contextlib
import math
import time
from typing import Any

import calls
import system
import torch
from flashcart.model.flashcart import FlashCartPotential

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Device, checked
from orchestrator.harness.pytorch.checks import eagerly

DISPLACEMENT_ANGSTROM = 0.1
STEP_ANGSTROM = 0.01
FORCE_TOLERANCE = 0.02
COMPILED_TOLERANCE = 0.01


def force_error(model: FlashCartPotential, where: torch.device) -> float:
    """How far the forces are from the energy's slope along them, as a fraction.

    The cell is displaced first: a perfect crystal has no forces, whatever the model computes.
    """
    atoms = system.diamond(1)
    atoms.rattle(DISPLACEMENT_ANGSTROM, seed=0)
    graph = system.graph_of(atoms, model, where)
    predict = calls.inference_call(model, graph)
    forces, start = predict()["forces"], graph.positions
    energies = []
    for sign in (-1, 1):
        graph.positions = start + sign * STEP_ANGSTROM * forces / forces.norm()
        energies.append(float(predict()["energy"]))
    return abs((energies[0] - energies[1]) / (2 * STEP_ANGSTROM) / float(forces.norm() or math.nan) - 1)


def check_compiled(job: Job, model: FlashCartPotential, graph: Any, call: calls.Call) -> None:
    """On the timed graph, so that nothing is compiled twice, with its atoms displaced to give them forces."""

    def results() -> list[torch.Tensor]:
        outputs = list(call().values())
        gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
        return [*outputs, torch.cat(gradients)] if gradients else outputs

    timed = graph.positions
    graph.positions = timed + DISPLACEMENT_ANGSTROM * torch.randn_like(timed)
    with eagerly():
        eager = results()
    start = time.perf_counter()
    pairs = zip(results(), eager, strict=True)
    error = float(torch.stack([(one - other).norm() / other.norm() for one, other in pairs]).max())
    job.record(compile_seconds=time.perf_counter() - start)
    graph.positions = timed
    job.check(
        "compiled", error < COMPILED_TOLERANCE, f"Compiled results differ from eager ones by {error:.2%}."
    )


def main(job: Job) -> None:
    with Device.open(job, "fp32") as device:
        model = system.seeded_model(job.args["model"], job.args["backend"], device.where)
        graph = system.graph_of(system.diamond(job.args["cells"]), model, device.where)
        calls.record_system(job, model, graph)
        if job.checks:
            error = force_error(model, device.where)
            job.check(
                "forces", error < FORCE_TOLERANCE, f"They differ from finite differences by {error:.2%}."
            )
        compile_mode = "default" if job.compile else None
        if job.args["phase"] == "training":
            call = calls.training_call(model, graph, system.training_loss(), compile_mode, job.seed)
        else:
            call = calls.inference_call(model, graph, compile_mode)
        # No FLOPs are counted, since most of the work is not matrix products. Triton's kernels can't be watched.
        with contextlib.nullcontext() if model.use_triton else checked(device):
            outputs = call()
        if job.compile and job.checks:
            check_compiled(job, model, graph, call)
        device.reset_peak_memory()
        with job.meter() as meter:
            while meter.running:
                outputs = call()
                meter.step(units=graph.num_nodes, loss=outputs.get("loss"))
        calls.check_finite(job, model, outputs)


if __name__ == "__main__":
    main(Job.load())
