"""Check any torch workload's results, whatever its loop. docs/checks.md gives the rules."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from orchestrator.harness.kernel_findings import TOLERANCES, judge_kernels
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.float8 import float8_types
from orchestrator.harness.pytorch.kernels.comparison import precision_of
from orchestrator.harness.pytorch.kernels.watch import KernelWatch

_SAMPLED_WEIGHTS = 1024
"""How many values of each parameter are sampled."""


@contextlib.contextmanager
def checked(
    device: Device, units: float | None = None, *, dtype: torch.dtype | None = None
) -> Iterator[None]:
    """Check the kernels and the precision of one untimed step, and count its FLOPs. Enter it on every rank.

    `units` is this rank's work in that step. `dtype` is the type that it should run in, if not the device's.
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
        _record_flops(device, watch.flops, units)
    if job.checks and watch.findings:
        job.check("kernels", *judge_kernels(watch.findings))
        coarsest = float8_types(device.where).gradients if device.precision.fp8 else device.precision.dtype
        job.check("precision", *_judge_precision(watch.flops, dtype or coarsest))
    elif watch.blanks:
        job.check("kernels", False, "No call could be judged: its values were all zeros, or not finite.")


def eagerly() -> contextlib.AbstractContextManager[object]:
    """Return a context in which compiled code runs in eager mode."""
    if "torch._dynamo" in sys.modules:
        return torch.compiler.set_stance("force_eager")
    return contextlib.nullcontext()


def _by_precision(flops: Counter[torch.dtype], *, tf32: bool = False) -> Counter[str]:
    counts: Counter[str] = Counter()
    for dtype, count in flops.items():
        counts[precision_of(dtype, tf32=tf32)] += count
    return counts


def _record_flops(device: Device, own: Counter[torch.dtype], units: float) -> None:
    """Record all ranks' FLOPs for a unit of work, and the share of them that each precision has."""
    ranks = device.gather((_by_precision(own, tf32=device.precision.tf32), units))
    flops: Counter[str] = sum((counts for counts, _ in ranks), Counter())
    if total := flops.total():
        device.job.record(
            flops_per_unit=total / sum(units for _, units in ranks),
            flop_shares={name: count / total for name, count in flops.most_common()},
        )


def _judge_precision(flops: Counter[torch.dtype], wanted: torch.dtype) -> tuple[bool, str]:
    """Return whether the step ran in the wanted dtype, and a sentence with each dtype's share of the FLOPs.

    Autocast rightly leaves some work in a wider type, and a frozen part may be kept in a narrower one.
    """
    counts, name, order = _by_precision(flops), precision_of(wanted), list(TOLERANCES)
    coarser = sum(counts[each] for each in order[order.index(name) + 1 :])
    shares = ", ".join(f"{count / flops.total():.0%} in {dtype}" for dtype, count in flops.most_common())
    passed = counts[name] > 0 and coarser < flops.total() / 2
    return passed, f"It asks for {wanted}, and its FLOPs ran {shares}."


class WeightSample:
    """A copy of some values of each parameter, to see later whether training changed them."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        self._parameters = list(parameters)
        self._before = self._read()

    def changed(self) -> float:
        """Return the share of the sampled values that have changed."""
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
    """Check that the code in this context changes the weights. Put it around a timed loop of your own."""
    sample = WeightSample(parameter for parameter in parameters if parameter.requires_grad)
    yield
    if device.job.checks:
        share = sample.changed()
        detail = f"{share:.0%} of the sampled weights changed." if share else "No sampled weight changed."
        device.job.check("weights-change", share > 0, detail)
