"""Make a decoder fast on this card: fuse the blocks' kernels, capture graphs, and keep what is fastest."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial

import torch

from orchestrator.harness.facts import NOT_COMPILED
from orchestrator.harness.pytorch.decoding.decoder import Apply, Decoder, apply_block
from orchestrator.harness.pytorch.device import Device
from orchestrator.harness.pytorch.graphs import can_capture, capture
from orchestrator.harness.pytorch.tuning import fastest

Advance = Callable[[], torch.Tensor]

_TIMED_TOKENS = 16
_COMPILER_OPTIONS = {
    "fused": None,
    # With this option Inductor also writes a single row's products itself, and tunes them to the card.
    "generated": {"coordinate_descent_tuning": True},
}


def accelerate(device: Device, decoder: Decoder, prompts: torch.Tensor) -> None:
    """Replace the decoder's `start` and `advance`, and record the choices under `tuning`. All ranks call it.

    The job's arguments `graph_capture` and `fused_decoding` can each turn their part off.
    """
    if decoder.new_tokens < 2:
        return
    began = time.perf_counter()
    graphs = can_capture(device) and bool(device.job.args.get("graph_capture", True))
    decoder.start(prompts)
    candidates = {
        name: _advance(device, decoder, apply, graphs) for name, apply in _kernels(device, decoder).items()
    }
    if graphs:
        decoder.start = capture(device, decoder.read_prompts, prompts, warm_ups=1).replay

    def some_tokens(advance: Advance) -> Callable[[], None]:
        def write() -> None:
            decoder.rewind()
            for _ in range(min(_TIMED_TOKENS, decoder.new_tokens - 1)):
                advance()

        return write

    chosen = next(iter(candidates))
    if len(candidates) > 1:
        timed = {name: partial(some_tokens, advance) for name, advance in candidates.items()}
        chosen = fastest(device, "decoding_kernels", timed)
    decoder.advance = candidates[chosen]
    device.job.record(tuning={"graph_capture": graphs, "decoding_kernels": chosen})
    if graphs or list(candidates) != ["eager"]:
        device.job.record(compile_seconds=time.perf_counter() - began)


def _kernels(device: Device, decoder: Decoder) -> dict[str, Apply]:
    """Return the ways to run a block that work here. The blocks are alike, so one compilation serves them all."""
    job = device.job
    kernels: dict[str, Apply] = {} if job.compile else {"eager": apply_block}
    if not job.compile and not (device.accelerated and job.args.get("fused_decoding", True)):
        return kernels
    generates = device.accelerated and device.compile_backend == "inductor" and len(decoder.text) == 1
    for name in _COMPILER_OPTIONS if generates else ["fused"]:
        options = _COMPILER_OPTIONS[name]
        apply = torch.compile(apply_block, backend=device.compile_backend, dynamic=False, options=options)
        if all(device.gather(_builds(decoder, name, apply, optional=bool(kernels)))):
            kernels[name] = apply
        else:
            job.record(tuning={f"{name}_decoding": NOT_COMPILED})
    return kernels


def _builds(decoder: Decoder, name: str, apply: Apply, *, optional: bool) -> bool:
    from torch._dynamo.exc import TorchDynamoException

    decoder.rewind()
    try:
        decoder.read_token(apply)
    except TorchDynamoException as error:  # such as for want of a C compiler, or on a card too old for Triton
        if not optional:
            raise
        print(f"Decoding goes without its {name} kernels, which did not compile: {error}", file=sys.stderr)
        return False
    return True


def _advance(device: Device, decoder: Decoder, apply: Apply, graphs: bool) -> Advance:
    advance = partial(decoder.read_token, apply)
    decoder.rewind()
    return capture(device, advance, warm_ups=1).replay if graphs else advance
