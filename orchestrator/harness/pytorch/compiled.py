"""Checks that a compiled model agrees with the eager one, allowing for how much it magnifies rounding."""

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
_OUTPUT_TOLERANCE = 0.05
_SPREADS = 5
_ROUNDING_FACTORS = (0.6, 0.7, 0.8)


class _Rerounding(TorchDispatchMode):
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

    def probe(draw: int) -> Probe:
        trainer.reseed(draw)
        return trainer.probe(batch)

    with eagerly():
        eager, variants = probe(1), []
        # A compiler rounds differently, and may drop other values. These show how much that alone can change.
        for draw, factor in enumerate(_ROUNDING_FACTORS, start=2):
            with _Rerounding(factor):
                variants.append(probe(draw))
    start = time.perf_counter()
    compiled = probe(1)
    job = trainer.device.job
    job.record(compile_seconds=time.perf_counter() - start)

    # A loss that is a difference of terms can be near 0, and is then held to an absolute tolerance.
    tolerance = _LOSS_TOLERANCES[trainer.device.precision.name] * max(abs(eager.loss), 1)
    probes = (compiled, eager, *variants)
    passed = _agrees([each.loss for each in probes], tolerance) and _agrees(
        [math.log(each.grad_norm + 1e-30) for each in probes], math.log(_NORM_RATIO)
    )
    detail = (
        f"Compiled, the loss is {compiled.loss:.6g} and the gradient norm {compiled.grad_norm:.4g}. "
        f"Eager, they are {eager.loss:.6g} and {eager.grad_norm:.4g}."
    )
    job.check("compiled", passed, detail)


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
            with _Rerounding(factor):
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
