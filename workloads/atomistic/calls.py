"""One call of each phase, ready to repeat. Neither changes the weights."""

from __future__ import annotations

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch
from flashcart.model.flashcart import FlashCartPotential
from flashcart.training.loss import LossFunction

from orchestrator.harness import Job

ENERGY_NOISE_EV_PER_ATOM = 0.001
FORCE_NOISE_EV_PER_ANGSTROM = 0.01

Call = Callable[[], dict[str, torch.Tensor]]


def inference_call(model: FlashCartPotential, graph: Any, compile_mode: str | None = None) -> Call:
    """Forces are a gradient, so autograd stays on, for the positions alone."""
    model.eval().requires_grad_(False)
    return lambda: model.predict(graph, compute_forces=True, **_compiling(compile_mode))


def training_call(
    model: FlashCartPotential, graph: Any, loss: LossFunction, compile_mode: str | None = None, seed: int = 0
) -> Call:
    """The targets are the model's own predictions with noise, which is the same on every kind of device."""
    predicted, generator = inference_call(model, graph)(), torch.Generator().manual_seed(seed)

    def noisy(name: str, deviation: float) -> torch.Tensor:
        exact = predicted[name].detach()
        return exact + deviation * torch.randn(exact.shape, generator=generator).to(exact)

    graph.energy = noisy("energy", ENERGY_NOISE_EV_PER_ATOM * graph.num_nodes)
    graph.forces = noisy("forces", FORCE_NOISE_EV_PER_ANGSTROM)
    options = {"compute_forces": loss.compute_keys["compute_forces"], **_compiling(compile_mode)}
    model.train().requires_grad_(True)

    def call() -> dict[str, torch.Tensor]:
        model.zero_grad(set_to_none=True)
        value = loss.training_loss(model.predict(graph, create_graph=True, **options), graph)
        value.backward()
        return {"loss": value.detach()}

    return call


def record_system(job: Job, model: FlashCartPotential, graph: Any) -> None:
    job.record(
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        backend="triton" if model.use_triton else "pytorch",
        cutoff_angstrom=model.r_max,
        atoms=graph.num_nodes,
        edges=graph.edge_index.shape[1],
        versions={name: version(name) for name in ("flashcart", "ase")},
    )


def check_finite(job: Job, model: FlashCartPotential, outputs: dict[str, torch.Tensor]) -> None:
    gradients = {
        f"the gradient of {name}": p.grad for name, p in model.named_parameters() if p.grad is not None
    }
    wrong = [name for name, values in (outputs | gradients).items() if not values.isfinite().all()]
    detail = f"Not finite: {', '.join(wrong[:3])}." if wrong else "The outputs and the gradients are finite."
    job.check("finite", not wrong, detail)


def _compiling(mode: str | None) -> dict[str, Any]:
    return {"use_compile": True, "compile_mode": mode} if mode else {}
