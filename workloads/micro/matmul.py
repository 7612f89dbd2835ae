"""Dense matrix products. The values are random: zeros draw less power, and so run at higher clocks."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch

from orchestrator.harness.pytorch import Device, checked

Shape = tuple[int, ...]
"""M, N and K: an M x K matrix times a K x N one."""

TERA = 1e12
FINALISTS = 5


def measure(device: Device) -> None:
    job = device.job
    fp8 = job.args["precision"] == "fp8"
    dtype = fp8_type(device) if fp8 else device.precision.dtype
    shapes = candidates(job.args)
    shape = fastest(device, shapes, dtype, job.args["search_seconds"]) if len(shapes) > 1 else shapes[0]
    multiply = product(device, shape, dtype)
    job.record(shape=shape, precision="fp8" if fp8 else device.precision.name)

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


def fp8_type(device: Device) -> torch.dtype:
    """MI300 has its own variant of e4m3."""
    mi300 = device.job.arch == "rocm" and "gfx94" in device.module.get_device_properties().gcnArchName
    return torch.float8_e4m3fnuz if mi300 else torch.float8_e4m3fn


def product(device: Device, shape: Shape, dtype: torch.dtype) -> Callable[[], torch.Tensor]:
    """Laid out as in a linear layer, which is also the one layout that fp8 kernels take."""
    m, n, k = shape
    left, right = (torch.randn(rows, k, device=device.where).to(dtype) for rows in (m, n))
    if dtype.itemsize == 1:
        one = torch.ones((), device=device.where)
        return partial(torch._scaled_mm, left, right.T, one, one, out_dtype=torch.bfloat16)
    return partial(torch.mm, left, right.T, out=left.new_empty(m, n))


def fastest(device: Device, shapes: Sequence[Shape], dtype: torch.dtype, seconds: float) -> Shape:
    """The search is untimed, so a lucky burst cannot raise the result. Its leaders race again for longer,
    since the first shapes ran on a cooler device, and a short run does not meet the power limit."""
    ranked = sorted(shapes, key=lambda shape: rate(device, shape, dtype, seconds), reverse=True)
    return max(ranked[:FINALISTS], key=lambda shape: rate(device, shape, dtype, 10 * seconds))


def rate(device: Device, shape: Shape, dtype: torch.dtype, seconds: float) -> float:
    multiply = product(device, shape, dtype)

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
