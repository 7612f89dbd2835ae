"""The command and the variables that start vLLM on a model with dummy weights."""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path

from models import Model

from orchestrator.harness.serving import Settings

PRECISIONS = {
    "bf16": [],
    "fp8": ["--quantization=fp8_per_tensor", "--kv-cache-dtype=fp8"],
}
EVEN_ROUTING = "Simulating MoE routing using a uniform_random strategy"
"""What vLLM logs when it first sends tokens to experts at random."""
STREAM_INTERVAL = 4
"""Tokens in each chunk after the first. With one, vLLM's front end would limit a fast device."""


def command(
    model: Model, precision: str, settings: Settings, folder: Path, devices: int, seed: int
) -> list[str]:
    """Write the model's configuration into `folder`, and return the command that serves it."""
    (folder / "config.json").write_text(json.dumps(model.config()))
    tensor_parallel = math.gcd(devices, model.heads)
    return [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", str(folder)),
        "--host=127.0.0.1",
        "--port={port}",
        "--load-format=dummy",
        "--skip-tokenizer-init",
        "--return-tokens-as-token-ids",
        f"--seed={seed}",
        "--dtype=bfloat16",
        *PRECISIONS[precision],
        f"--tensor-parallel-size={tensor_parallel}",
        f"--pipeline-parallel-size={devices // tensor_parallel}",
        f"--max-model-len={settings.input_tokens + settings.output_tokens}",
        # vLLM's defaults for these two depend on the device's name and memory.
        f"--max-num-seqs={max(settings.concurrency)}",
        f"--max-num-batched-tokens={max(8192, *settings.concurrency)}",
        f"--stream-interval={STREAM_INTERVAL}",
        "--no-enable-prefix-caching",
        "--enable-prompt-tokens-details",
        "--disable-uvicorn-access-log",
    ]


def variables(model: Model, arch: str) -> dict[str, str]:
    """Return the variables that keep vLLM on loopback, and its experts evenly loaded."""
    env = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    # Greedy requests never use that sampler, but vLLM tries it at start-up, and its wheel would need nvcc for it.
    env["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
    if model.experts:  # dummy weights would send nearly every token to the same few
        env["VLLM_MOE_ROUTING_SIMULATION_STRATEGY"] = "uniform_random"
    if arch == "rocm":  # AMD's tuned kernels, which vLLM leaves off unless it is asked
        env["VLLM_ROCM_USE_AITER"] = "1"
    return env
