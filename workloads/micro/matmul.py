"""Dense matrix products. The values are random: zeros draw less power, and so run at higher clocks."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import microscaling
import torch

from orchestrator.harness.pytorch import Device, checked
from orchestrator.harness.pytorch.float8 import float8_types

Shape = tuple[int, ...]
"""M, N and K: an M x K matrix times a K x N one."""

TERA = 1e12
FINALISTS = 5
MICROSCALED = ("mxfp8", "fp4")
OWN_PRECISIONS = ("fp64", "fp8", *MICROSCALED)
"""Those that are only a type of the operands, and need none of the device's switches."""
LAYOUTS = ("nt", "nn", "tn", "tt")
"""Whether each operand is stored transposed. The first is a linear layer's, and the only one for fp8 and fp4."""


def measure(device: Device) -> None:
    job = device.job
    precision, dtype = job.args["precision"], operand_type(device)
    shapes, seconds = candidates(job.args), job.args["search_seconds"]
    shape = fastest_shape(device, shapes, seconds) if len(shapes) > 1 else shapes[0]
    has_choice = dtype.itemsize > 1 and device.accelerated  # a CPU could take minutes over one layout
    layout = fastest_layout(device, shape, 3 * seconds) if has_choice else LAYOUTS[0]
    multiply = product(device, shape, layout)
    job.record(
        shape=shape,
        precision=precision if precision in OWN_PRECISIONS else device.precision.name,
        tuning={"layout": layout},
    )

    with checked(device, flops(shape) / TERA, dtype=dtype):
        multiply()
    repeats = job.args["products_per_step"]
    with job.meter() as meter:
        while meter.running:
            for _ in range(repeats):
                multiply()
            meter.step(units=repeats * flops(shape) / TERA)
    with checked(device, dtype=dtype):  # again, now that the device is hot
        multiply()


def candidates(args: dict[str, int | list[int]]) -> list[Shape]:
    """Each of `m`, `n` and `k` is a length, or a list of lengths to search."""
    lengths = (args[name] for name in "mnk")
    return list(itertools.product(*([each] if isinstance(each, int) else each for each in lengths)))


def flops(shape: Shape) -> int:
    return 2 * math.prod(shape)


def operand_type(device: Device) -> torch.dtype:
    precision = device.job.args["precision"]
    if precision in MICROSCALED:
        return microscaling.format_of(precision, device.job.arch).dtype
    own = {"fp64": torch.float64, "fp8": float8_types(device.where).values}
    return own.get(precision, device.precision.dtype)


def product(device: Device, shape: Shape, layout: str) -> Callable[[], torch.Tensor]:
    job, dtype, (m, n, k) = device.job, operand_type(device), shape
    # Made in float32, fp64 values would end in 29 zero bits.
    drawn_as = dtype if dtype.itemsize > 1 else torch.float32
    left, right = (torch.randn(rows, k, device=device.where, dtype=drawn_as) for rows in (m, n))
    if job.args["precision"] in MICROSCALED:
        form = microscaling.format_of(job.args["precision"], job.arch)
        job.record(tuning={"format": form.name})
        return microscaling.product(left, right, form, job.arch)
    if dtype.itemsize == 1:
        one = torch.ones((), device=device.where)
        job.record(tuning={"fast_accumulation": True})
        operands = left.to(dtype), right.to(dtype).T
        return partial(torch._scaled_mm, *operands, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    left = left.view(k, m).T if layout[0] == "t" else left
    right = right.T if layout[1] == "t" else right.view(k, n)
    return partial(torch.mm, left, right, out=left.new_empty(m, n))


def fastest_shape(device: Device, shapes: Sequence[Shape], seconds: float) -> Shape:
    """The search is untimed, so a lucky burst cannot raise the result. Its leaders race again for longer,
    since the first shapes ran on a cooler device, and a short run does not meet the power limit."""
    ranked = sorted(shapes, key=lambda shape: rate(device, shape, LAYOUTS[0], seconds), reverse=True)
    return max(ranked[:FINALISTS], key=lambda shape: rate(device, shape, LAYOUTS[0], 10 * seconds))


def fastest_layout(device: Device, shape: Shape, seconds: float) -> str:
    """Each library has its best kernels for another layout. They race there and back, as the device warms."""
    totals = dict.fromkeys(LAYOUTS, 0.0)
    rate(device, shape, LAYOUTS[0], seconds)  # an idle device starts with a burst above its power limit
    for layout in (*LAYOUTS, *reversed(LAYOUTS)):
        totals[layout] += rate(device, shape, layout, seconds)
    return max(totals, key=totals.__getitem__)


def rate(device: Device, shape: Shape, layout: str, seconds: float) -> float:
    multiply = product(device, shape, layout)

    def elapsed(repeats: int) -> float:
        device.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            multiply()
        device.synchronize()
        return time.perf_counter() - start

    elapsed(1)  # the library chooses and loads its kernel
    repeats = math.ceil(seconds / elapsed(1))
    return repeats * flops(shape) / elapsed(repeats)
