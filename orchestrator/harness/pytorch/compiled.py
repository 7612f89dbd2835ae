"""Check that a compiled or captured model agrees with the eager one, allowing for how much it magnifies rounding."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves

from orchestrator.harness.pytorch.checks import eagerly
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.kernels.watch import KERNELS
from orchestrator.harness.pytorch.task import Batch
from orchestrator.harness.pytorch.trainer import Probe, Trainer

_LOSS_TOLERANCES = {"fp32": 1e-3, "tf32": 1e-2, "fp16": 2e-2, "tf32-fp16": 2e-2, "bf16": 2e-2, "fp8": 2e-2}
_NORM_RATIO = 1.25
_GRAPH_LOSS_TOLERANCE, _GRAPH_NORM_RATIO = 1e-3, 1.02
"""A graph runs the same kernels, so only the order in which they add may differ."""
_DIRECTION_TOLERANCE = 1e-3
_OUTPUT_TOLERANCE = 0.05
_SPREADS = 5
_ROUNDING_FACTORS = (0.6, 0.7, 0.8)


class Rerounding(TorchDispatchMode):
    """A mode that changes the last bit of some of each kernel's results, as another correct kernel would."""

    supports_higher_order_operators = True

    def __init__(self, factor: float) -> None:
        super().__init__()
        self._factor = factor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "overloadpacket", func).__name__ in KERNELS:
            first = tree_leaves(result)[0]
            if type(first) is torch.Tensor and first.is_floating_point():
                first.mul_(self._factor).div_(self._factor)
        return result


def check_compiled(trainer: Trainer, batch: Batch) -> None:
    """Check the compiled model's loss and gradient norm against the eager model's.

    Whole gradients are too ill-conditioned to compare.
    """
    with eagerly():
        eager = _probe(trainer, [batch])
    variants = _variants(trainer, [batch])
    start = time.perf_counter()
    compiled = _probe(trainer, [batch])
    job = trainer.device.job
    job.record(compile_seconds=time.perf_counter() - start)
    tolerance = _LOSS_TOLERANCES[trainer.device.precision.name]
    job.check("compiled", *_judge("Compiled", [compiled, eager, *variants], tolerance, _NORM_RATIO))


def capture_checked(trainer: Trainer) -> None:
    """Capture the trainer's passes, and check a replay on other batches than those that were captured."""
    job = trainer.device.job
    if not job.checks:
        trainer.capture()
        return
    batches, captured = trainer.next_batches(), trainer.next_batches()
    # These come first, since there may be no room for them beside the graph's memory.
    uncaptured = [_probe(trainer, batches), *_variants(trainer, batches)]
    stale = _probe(trainer, captured)
    trainer.capture(captured)
    probes = [_probe(trainer, batches), *uncaptured]
    passed, detail = _judge("Replayed", probes, _GRAPH_LOSS_TOLERANCE, _GRAPH_NORM_RATIO)
    if any(trainer.device.gather(_differ(batches, captured))) and _is_stale(probes, stale):
        passed, detail = (
            False,
            f"{detail} The replay's gradients are not those of the batch that it was given.",
        )
    job.check("graph", passed, detail)


def _differ(batches: Sequence[Batch], others: Sequence[Batch]) -> bool:
    pairs = zip(tree_leaves(batches), tree_leaves(others), strict=False)
    return any(torch.is_tensor(one) and not one.equal(other) for one, other in pairs)


def _is_stale(probes: Sequence[Probe], of_captured: Probe) -> bool:
    """Return whether the first probe's gradients point away from the second's, as they would on old inputs.

    Two large batches have nearly the same loss and gradient norm, but their gradients point different ways.
    """

    def distance(one: Probe, other: Probe) -> float:
        if one.direction is None or other.direction is None:
            return math.nan
        return float((one.direction - other.direction).norm())

    replayed, eager, *variants = probes
    error = distance(replayed, eager) - _DIRECTION_TOLERANCE
    # This holds however much dropout or rounding moves the gradients, but only if every input is stale.
    is_the_captured = error > 2 * distance(replayed, of_captured)
    noise = max(distance(each, eager) for each in variants)
    return is_the_captured or error > distance(of_captured, eager) / 4 + 2 * noise


def _probe(trainer: Trainer, batches: Sequence[Batch], draw: int = 1) -> Probe:
    trainer.reseed(draw)
    return trainer.probe(*batches)


def _variants(trainer: Trainer, batches: Sequence[Batch]) -> list[Probe]:
    """Return eager probes that round differently and drop other values, to show how much that alone changes."""
    variants = []
    for draw, factor in enumerate(_ROUNDING_FACTORS, start=2):
        with eagerly(), Rerounding(factor):
            variants.append(_probe(trainer, batches, draw))
    return variants


def _judge(how: str, probes: Sequence[Probe], loss_tolerance: float, norm_ratio: float) -> tuple[bool, str]:
    """Return whether the first probe agrees with the second, given its variants, and a sentence with both."""
    tested, eager, *_ = probes
    # A loss that is a difference of terms can be near 0, and is then held to an absolute tolerance.
    passed = _agrees([each.loss for each in probes], loss_tolerance * max(abs(eager.loss), 1)) and _agrees(
        [math.log(each.grad_norm + 1e-30) for each in probes], math.log(norm_ratio)
    )
    return passed, (
        f"{how}, the loss is {tested.loss:.6g} and the gradient norm {tested.grad_norm:.4g}. "
        f"Eager, they are {eager.loss:.6g} and {eager.grad_norm:.4g}."
    )


def compile_checked(device: Device, first: nn.Module, *others: nn.Module) -> None:
    """Compile modules in place if the job asks for it, and check `first`'s first output against eager mode.

    This is for a workload with a loop of its own; `train` does it for a `Task`.
    """
    if not device.job.compile:
        return
    eager = first.forward
    for module in (first, *others):
        module.forward = torch.compile(module.forward, backend=device.compile_backend)
    compiled = first.forward

    def until_checked(*args: Any, **kwargs: Any) -> Any:
        output = compiled(*args, **kwargs)
        if _get_current_dispatch_mode() is None:  # or this is the step under `checked`, which runs eagerly
            first.forward = compiled
            _check_output(device, output, lambda: eager(*args, **kwargs))
        return output

    if device.job.checks:
        first.forward = until_checked


@torch.no_grad()
def _check_output(device: Device, output: Any, eager: Callable[[], Any]) -> None:
    def values(tree: Any) -> torch.Tensor:
        leaves = (each for each in tree_leaves(tree) if torch.is_tensor(each) and each.is_floating_point())
        return torch.cat([leaf.flatten()[:: leaf.numel() // 100_000 + 1].float() for leaf in leaves])

    # Autocast would otherwise keep these weights' copies, which have no gradient, for the rest of the step.
    with torch.autocast(device.where.type, **_current_autocast(device.where.type), cache_enabled=False):
        expected, variants = values(eager()), []
        for factor in _ROUNDING_FACTORS:
            with Rerounding(factor):
                variants.append(values(eager()))
    errors = [
        float((each - expected).norm() / (expected.norm() + 1e-30)) for each in (values(output), *variants)
    ]
    passed = _agrees([errors[0], 0.0, *errors[1:]], _OUTPUT_TOLERANCE)
    device.job.check(
        "compiled", passed, f"The compiled output differs from the eager one by {errors[0]:.2%}."
    )


def _current_autocast(kind: str) -> dict[str, Any]:
    return {"enabled": torch.is_autocast_enabled(kind), "dtype": torch.get_autocast_dtype(kind)}


def _agrees(values: Sequence[float], tolerance: float) -> bool:
    compiled, eager, *variants = values
    if not all(map(math.isfinite, (eager, *variants))):
        return True  # nothing to compare with; a loss that is not finite has its own check
    return abs(compiled - eager) <= tolerance + _SPREADS * max(abs(each - eager) for each in variants)
