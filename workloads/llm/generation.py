"""Greedy generation of a fixed number of tokens, one request after another."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM, StaticCache

from orchestrator.harness import Job
from orchestrator.harness.datasets.text import token_loader
from orchestrator.harness.huggingface import llama_config, load_model
from orchestrator.harness.pytorch import Device, build_on, checked, to_device

COMPILED_TOLERANCE = 0.25
"""Of the logits' norm. Rounding moves them by a few percent, and a wrong kernel by more than all of it."""


@dataclass(frozen=True)
class Reply:
    tokens: torch.Tensor
    last_logits: torch.Tensor
    """They attend to the whole cache, so a fault at any token shows in them."""
    latency: dict[str, float]


def build(job: Job, dtype: torch.dtype) -> Any:
    config = llama_config(job.args["architecture"], attention="sdpa")
    return load_model(AutoModelForCausalLM, config, job, dtype).eval()


class Generator:
    """Unlike `model.generate`, which looks for an end token, it lets the host run ahead of the device."""

    def __init__(self, model: Any, device: Device, total_tokens: int) -> None:
        self._model = model
        self._device = device
        self._cache = StaticCache(model.config, max_cache_len=total_tokens)
        self._decode = self._next_logits

    def compile(self) -> None:
        """Decoding is bound by kernel launches, which a captured graph removes. Prompts stay eager."""
        options = {"mode": "reduce-overhead"} if self._device.where.type == "cuda" else {}
        self._decode = torch.compile(self._next_logits, backend=self._device.compile_backend, **options)

    @torch.no_grad()
    def reply(self, prompts: torch.Tensor, new_tokens: int) -> Reply:
        start = time.perf_counter()
        self._cache.reset()
        logits = self._next_logits(to_device(prompts, self._device))
        tokens = [logits.argmax(-1)]
        self._device.synchronize()
        first = time.perf_counter()
        for _ in range(new_tokens - 1):
            logits = self._decode(tokens[-1])
            tokens.append(logits.argmax(-1))
        text = torch.cat(tokens, dim=1).cpu()
        latency = {
            "first_token_seconds": first - start,
            "per_token_seconds": (time.perf_counter() - first) / (new_tokens - 1),
        }
        return Reply(text, logits.float().cpu(), latency)

    def _next_logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._model(input_ids=tokens, cache=self._cache, use_cache=True, logits_to_keep=1).logits


def serve(job: Job) -> None:
    prompt_tokens, new_tokens = job.args["prompt_tokens"], job.args["new_tokens"]
    if new_tokens < 2:
        raise SystemExit("The argument `new_tokens` must be 2 or more, to give a time per token.")
    with Device.open(job) as device:
        make = partial(build, job, device.precision.dtype)
        model = make().to(device.where) if job.weights_dir else build_on(device, make)
        job.record(parameters=model.num_parameters())
        generator = Generator(model, device, prompt_tokens + new_tokens)
        prompts = iter(token_loader(device, job.args["batch_size"], prompt_tokens, model.config.vocab_size))
        _make_ready(generator, device, next(prompts))
        with job.meter() as meter:
            while meter.running:
                reply = generator.reply(next(prompts), new_tokens)
                if not reply.last_logits.isfinite().all():
                    job.check("finite-logits", False, "Some logits were infinite or not a number.")
                meter.step(units=reply.tokens.numel(), metrics=reply.latency)
        job.check("finite-logits", True)


def _make_ready(generator: Generator, device: Device, prompts: torch.Tensor) -> None:
    """Check, and compile. The cache has a fixed size, so the second token's kernels are those of the rest."""
    with checked(device):
        eager = generator.reply(prompts, 2).last_logits
    if device.job.compile:
        generator.compile()
        start = time.perf_counter()
        generator.reply(prompts, 2)  # only the second call runs as a captured graph
        error = float((generator.reply(prompts, 2).last_logits - eager).norm() / eager.norm())
        device.job.record(compile_seconds=time.perf_counter() - start)
        if device.job.checks:
            detail = f"Compiled logits differ from eager ones by {error:.1%}."
            device.job.check("compiled", error < COMPILED_TOLERANCE, detail)
    device.reset_peak_memory()
