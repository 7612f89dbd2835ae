"""Greedy generation of a fixed number of tokens, one request after another."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from blocks import network
from transformers import AutoModelForCausalLM

from orchestrator.harness import Job
from orchestrator.harness.datasets.text import token_loader
from orchestrator.harness.huggingface import llama_config, load_model
from orchestrator.harness.pytorch import Device, build_on, checked, to_device
from orchestrator.harness.pytorch.decoding import Decoder, accelerate, check_decoding

EAGER_TOKENS = 8
"""How many tokens are checked before any kernel is fused or captured."""


@dataclass(frozen=True)
class Reply:
    tokens: torch.Tensor
    finite: bool
    """Whether the last logits are. They attend to the whole cache, so a fault at any token shows in them."""
    latency: dict[str, float]


def build(job: Job, dtype: torch.dtype) -> Any:
    return load_model(AutoModelForCausalLM, llama_config(job.args["architecture"]), job, dtype).eval()


def greedy_decoder(model: Any, batch_size: int, prompt_tokens: int, new_tokens: int) -> Decoder:
    return Decoder(
        network(model, batch_size, prompt_tokens + new_tokens),
        partial(torch.argmax, dim=-1, keepdim=True),
        batch_size=batch_size,
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
    )


def answer(device: Device, decoder: Decoder, prompts: torch.Tensor) -> Reply:
    start = time.perf_counter()
    logits = decoder.start(to_device(prompts, device))
    device.synchronize()
    first = time.perf_counter()
    for _ in range(decoder.new_tokens - 1):
        logits = decoder.advance()
    tokens = decoder.text[:, decoder.prompt_tokens :].to("cpu", copy=True)
    latency = {
        "first_token_seconds": first - start,
        "per_token_seconds": (time.perf_counter() - first) / (decoder.new_tokens - 1),
    }
    return Reply(tokens, bool(logits.cpu().isfinite().all()), latency)


def bytes_per_token(model: Any, batch_size: int, prompt_tokens: int, new_tokens: int) -> float:
    """Return the least that a token must read: its share of the weights, and its text's keys and values."""
    config = model.config
    looked_up = 0 if config.tie_word_embeddings else model.get_input_embeddings().weight.numel()
    cached = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    values = (model.num_parameters() - looked_up) / batch_size + cached * (prompt_tokens + new_tokens / 2)
    return values * model.dtype.itemsize


def serve(job: Job) -> None:
    sizes = batch_size, prompt_tokens, new_tokens = [
        job.args[name] for name in ("batch_size", "prompt_tokens", "new_tokens")
    ]
    if new_tokens < 2:
        raise SystemExit("The argument `new_tokens` must be 2 or more, to give a time per token.")
    with Device.open(job) as device:
        make = partial(build, job, device.precision.dtype)
        model = make().to(device.where) if job.weights_dir else build_on(device, make)
        job.record(
            parameters=model.num_parameters(), bound="memory", bytes_per_unit=bytes_per_token(model, *sizes)
        )
        decoder = greedy_decoder(model, *sizes)
        prompts = iter(token_loader(device, batch_size, prompt_tokens, model.config.vocab_size))
        _make_ready(
            device, model, decoder, to_device(next(prompts), device), to_device(next(prompts), device)
        )
        with job.meter() as meter:
            while meter.running:
                reply = answer(device, decoder, next(prompts))
                if not reply.finite:
                    job.check("finite-logits", False, "Some logits were infinite or not a number.")
                meter.step(units=reply.tokens.numel(), metrics=reply.latency)
        job.check("finite-logits", True)


def _make_ready(
    device: Device, model: Any, decoder: Decoder, first: torch.Tensor, second: torch.Tensor
) -> None:
    """The graphs are checked on other prompts than they were captured with, so that a stale input shows."""

    def uncached(texts: torch.Tensor) -> torch.Tensor:
        return model(input_ids=texts).logits

    with checked(device):  # The cache has a fixed size, so the second token's kernels are those of the rest.
        decoder.start(first)
        decoder.advance()
    check_decoding(device, decoder, first, uncached, EAGER_TOKENS)
    device.reset_peak_memory()  # before the capture, since a replay allocates nothing
    accelerate(device, decoder, first)
    check_decoding(device, decoder, second, uncached)
