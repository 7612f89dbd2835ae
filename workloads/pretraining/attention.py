"""Causal attention with grouped queries: the choice of its kernel, and a benchmark of it alone."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from orchestrator.harness.pytorch import Device, checked
from orchestrator.harness.pytorch.tuning import fastest

KERNELS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "onednn": SDPBackend.OVERRIDEABLE,
}
TERA = 1e12
PRODUCTS_PER_PASS = 7
"""Two forward and five backward, one of which computes the scores again. FlashAttention's figures count so."""


class Heads(NamedTuple):
    queries: int
    keys: int
    width: int


def measure(device: Device) -> None:
    job = device.job
    heads = Heads(*(job.args[name] for name in ("num_attention_heads", "num_key_value_heads", "head_dim")))
    teraflops = flops(heads, job.args["batch_size"], job.args["sequence_length"]) / TERA
    with fastest_kernel(device, heads):
        attend = both_passes(device, heads)
        with checked(device):
            attend()
        job.record(flops_per_unit=TERA)
        with job.meter() as meter:
            while meter.running:
                attend()
                meter.step(units=teraflops)


def flops(heads: Heads, batch_size: int, length: int) -> int:
    """Return the FLOPs of a forward and a backward pass, without the masked scores, which kernels skip."""
    scores = batch_size * heads.queries * length * (length + 1) // 2
    return PRODUCTS_PER_PASS * 2 * scores * heads.width


def both_passes(device: Device, heads: Heads) -> Callable[[], object]:
    """Return a function that runs a forward and a backward pass, on tensors laid out as a model has them."""
    size, length = device.job.args["batch_size"], device.job.args["sequence_length"]
    *inputs, grad = (
        torch.randn(size, length, count, heads.width, device=device.where, dtype=device.precision.dtype)
        .transpose(1, 2)
        .requires_grad_()
        for count in (heads.queries, heads.keys, heads.keys, heads.queries)
    )

    def attend() -> object:
        output = F.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
        return torch.autograd.grad(output, inputs, grad)

    return attend


def fastest_kernel(device: Device, heads: Heads) -> contextlib.AbstractContextManager[object]:
    """Return a context in which attention uses the fastest fused kernel that the device has for these shapes."""

    def prepare(name: str) -> Callable[[], object]:
        attend = both_passes(device, heads)

        def step() -> object:
            with sdpa_kernel(KERNELS[name]):
                return attend()

        return step

    def is_offered(name: str) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):  # torch explains why it passes over each kernel
                prepare(name)()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            return False
        return True

    offered = [name for name in KERNELS if all(device.gather(is_offered(name)))]
    if not offered:  # torch then chooses, as on a device whose vendor replaces the whole operator
        return contextlib.nullcontext()
    return sdpa_kernel(
        KERNELS[fastest(device, "attention", {name: partial(prepare, name) for name in offered})]
    )
