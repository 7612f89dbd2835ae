"""Checks that any torch workload can make, whatever its loop. docs/checks.md gives the rules."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.kernels.watch import Finding, KernelWatch

_SAMPLED_WEIGHTS = 1024
"""Of each parameter."""


@contextlib.contextmanager
def checked(
    device: Device, units: float | None = None, *, dtype: torch.dtype | None = None
) -> Iterator[None]:
    """Around one untimed step, on every rank: check its kernels and its precision, and count its FLOPs.

    `units` are this rank's in that step. `dtype` is the type that it should run in, if not the device's.
    """
    job = device.job
    watch = KernelWatch(tf32=device.precision.tf32, seed=job.seed + device.rank, compare=job.checks)
    updates: list[None] = []
    with eagerly(), register_optimizer_step_post_hook(lambda *_: updates.append(None)), watch:
        yield
    if updates:
        # Accelerators add in no fixed order. After an update, the losses of healthy copies drift apart.
        job.record(first_loss=None)
    if units:
        flops, all_units = map(sum, zip(*device.gather((watch.flops.total(), units)), strict=True))
        if flops:
            job.record(flops_per_unit=flops / all_units)
    if job.checks and watch.findings:
        job.check("kernels", *_judge_kernels(watch.findings))
        job.check("precision", *_judge_precision(watch.flops, dtype or device.precision.dtype))
    elif watch.blanks:
        job.check("kernels", False, "No call could be judged: its values were all zeros, or not finite.")


def eagerly() -> contextlib.AbstractContextManager[object]:
    """Compiled code runs as it was written."""
    if "torch._dynamo" in sys.modules:
        return torch.compiler.set_stance("force_eager")
    return contextlib.nullcontext()


def _judge_kernels(findings: list[Finding]) -> tuple[bool, str]:
    worst = max(findings, key=lambda finding: finding.share)
    if wrong := sum(finding.share > 1 for finding in findings):
        return False, f"{wrong} of {len(findings)} distinct calls differ from float64. The worst is {worst}."
    return True, f"{len(findings)} distinct calls agree with float64. The nearest to its limit is {worst}."


def _judge_precision(flops: Counter[torch.dtype], wanted: torch.dtype) -> tuple[bool, str]:
    """Autocast rightly leaves some work in a wider type, and a frozen part may be kept in a narrower one."""
    coarser = sum(count for dtype, count in flops.items() if torch.finfo(dtype).eps > torch.finfo(wanted).eps)
    shares = ", ".join(f"{count / flops.total():.0%} in {dtype}" for dtype, count in flops.most_common())
    return flops[
        wanted
    ] > 0 and coarser < flops.total() / 2, f"It asks for {wanted}, and its FLOPs ran {shares}."


class WeightSample:
    """Some values of each parameter as they are now, to see later whether training moved them."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        self._parameters = list(parameters)
        self._before = self._read()

    def changed(self) -> float:
        """The share of them that has."""
        return float((self._read() != self._before).double().mean())

    def _read(self) -> torch.Tensor:
        samples = []
        for parameter in self._parameters:
            values = parameter.detach()
            values = (values.to_local() if hasattr(values, "to_local") else values).flatten()
            samples.append(values[:: len(values) // _SAMPLED_WEIGHTS + 1].to(torch.float32, copy=True))
        return torch.cat(samples).cpu()


@contextlib.contextmanager
def weights_checked(device: Device, parameters: Iterable[torch.Tensor]) -> Iterator[None]:
    """Around the timed run of a loop of one's own: check that it changed the weights."""
    sample = WeightSample(parameter for parameter in parameters if parameter.requires_grad)
    yield
    if device.job.checks:
        share = sample.changed()
        detail = f"{share:.0%} of the sampled weights changed." if share else "No sampled weight changed."
        device.job.check("weights-change", share > 0, detail)
