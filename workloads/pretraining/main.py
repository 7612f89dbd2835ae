"""Pretraining of a language model from seeded weights, and its attention by itself."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import attention
import torch
from experts import PRODUCTS, split_experts
from model import Architecture, Block, Head, Transformer

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Device, Task, train
from orchestrator.harness.pytorch.tuning import fastest


def task(job: Job, expert_products: str = "batched") -> Task:
    if "architecture" not in job.args:
        raise SystemExit(f"{job.benchmark} has no model and no training step. Time it with `orch run`.")
    shape = Architecture(**job.args["architecture"])
    size, length = job.args["batch_size"], job.args["sequence_length"]

    def tokens(where: torch.device | None = None) -> torch.Tensor:
        """Draw tokens whose frequencies fall with their rank, as those of text do."""
        return (shape.vocab_size ** torch.rand(size, length + 1, device=where)).long() - 1

    return Task(
        model=lambda: Transformer(shape, size, length, expert_products),
        batch=tokens,
        # New tokens for every step, or the model would soon know them by heart, and its gradients would vanish.
        loader=lambda device: map(tokens, itertools.repeat(device.where)),
        loss=lambda model, batch: model(batch),
        units=size * length,
        optimizer=partial(
            torch.optim.AdamW, lr=job.args["learning_rate"], betas=(0.9, 0.95), weight_decay=0.1
        ),
        max_grad_norm=1.0,
        blocks=(Block, Head),
        compile_blocks=True,
        split_block=split_experts,
    )


def pretrain(device: Device) -> None:
    job = device.job
    shape = Architecture(**job.args["architecture"])
    heads = attention.Heads(shape.num_attention_heads, shape.num_key_value_heads, shape.head_dim)
    products = _expert_products(device, shape) if shape.num_experts else "batched"
    job.record(tuning={"compiled": job.compile})
    with attention.fastest_kernel(device, heads):
        train(job, task(job, products))


def _expert_products(device: Device, shape: Architecture) -> str:
    """Return the way of multiplying by the experts that the job names, or else the fastest on this device."""
    args, wanted = device.job.args, device.job.args["expert_products"]
    if wanted not in (*PRODUCTS, "fastest"):
        raise SystemExit(
            f"The argument `expert_products` must be grouped, batched or fastest, not {wanted!r}."
        )
    if wanted != "fastest":
        device.job.record(tuning={"expert_products": wanted})
        return str(wanted)
    experts = max(shape.num_experts // device.ranks, 1)
    each = args["batch_size"] * args["sequence_length"] * shape.num_experts_per_tok // experts

    def prepare(name: str) -> Callable[[], object]:
        random = partial(torch.randn, device=device.where, dtype=device.precision.dtype)
        inner, width = 2 * shape.intermediate_size, shape.hidden_size
        operands = [random(experts, rows, width, requires_grad=True) for rows in (each, inner)]
        grad = random(experts, each, inner)
        return lambda: torch.autograd.grad(PRODUCTS[name](*operands), operands, grad)

    return fastest(device, "expert_products", {name: partial(prepare, name) for name in PRODUCTS})


if __name__ == "__main__":
    job = Job.load()
    job = replace(job, compile=job.compile or job.args.get("compile", False))
    with Device.open(job) as device:
        (pretrain if "architecture" in job.args else attention.measure)(device)
