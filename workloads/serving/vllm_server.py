"""The command and the variables that start vLLM on a model with seeded weights."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from models import Model

from orchestrator.harness.serving import Settings

PRECISIONS = {
    "bf16": [],
    "fp8": ["--quantization=fp8_per_tensor", "--kv-cache-dtype=fp8"],
}
LOAD_FORMAT = "orch_seeded"
SEEDED = "orch gave the model its seeded weights"
"""What vllm_loader.py prints once vLLM has taken the last tensor."""
EVEN_ROUTING = "Simulating MoE routing using a uniform_random strategy"
"""What vLLM logs when it first sends tokens to experts at random."""
STREAM_INTERVAL = 4
"""Tokens in each chunk after the first. With one, vLLM's front end would limit a fast device."""


def command(
    model: Model,
    precision: str,
    settings: Settings,
    folder: Path,
    devices: int,
    seed: int,
    attention: str | None = None,
) -> list[str]:
    """Write the model's configuration into `folder`, and return the command that serves it."""
    (folder / "config.json").write_text(json.dumps(model.config()))
    tensor_parallel = math.gcd(devices, model.heads)
    return [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", str(folder)),
        "--host=127.0.0.1",
        "--port={port}",
        f"--load-format={LOAD_FORMAT}",
        "--worker-extension-cls=vllm_loader.Extension",  # `-m` puts the workload's folder on the path
        "--skip-tokenizer-init",
        "--return-tokens-as-token-ids",
        f"--seed={seed}",
        "--dtype=bfloat16",
        *PRECISIONS[precision],
        *([f"--attention-backend={attention}"] if attention else []),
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


def lacks_flashinfer_kernels(arch: str) -> bool:
    """Return whether FlashInfer would have to compile or download its kernels, which a launch can't do."""
    has_kernels = find_spec("flashinfer_cubin") or os.environ.get("VLLM_HAS_FLASHINFER_CUBIN") == "1"
    return arch == "cuda" and not has_kernels


def attention_backend(precision: str, arch: str) -> str | None:
    """Return the attention that vLLM must use, or None if it may choose.

    It would choose FlashInfer even without the kernels. This is what it ranks highest among the others.
    """
    if not lacks_flashinfer_kernels(arch):
        return None
    # FlashAttention reads an fp8 cache only on Hopper and on the data centre's Blackwell.
    return "FLASH_ATTN" if precision == "bf16" or major_capability() in (9, 10) else "TRITON_ATTN"


def major_capability() -> int:
    """Ask another process, since the meter would take torch in this one for the framework to measure."""
    program = "import torch; print(torch.cuda.get_device_capability()[0])"
    return int(subprocess.check_output([sys.executable, "-c", program]).split()[-1])


def log_checks(model: Model, log: str) -> dict[str, str]:
    """Return each check of vLLM's output, with what is wrong, or nothing if it passed."""
    wanted = {"seeded-weights": (SEEDED, "vLLM did not load orch's weights")}
    if model.experts:
        wanted["even-routing"] = (EVEN_ROUTING, "vLLM did not route the tokens at random")
    return {name: "" if line in log else fault for name, (line, fault) in wanted.items()}


def variables(model: Model, arch: str) -> dict[str, str]:
    """Return the variables that keep vLLM on loopback, and its experts evenly loaded."""
    env = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    # Greedy requests never use that sampler, but vLLM tries it at start-up, and its wheel would need nvcc for it.
    env["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
    if lacks_flashinfer_kernels(arch):
        env["VLLM_ALLREDUCE_USE_FLASHINFER"] = "0"
    if model.experts:  # an untrained router would favour a few
        env["VLLM_MOE_ROUTING_SIMULATION_STRATEGY"] = "uniform_random"
    if arch == "rocm":  # AMD's tuned kernels, which vLLM leaves off unless it is asked
        env["VLLM_ROCM_USE_AITER"] = "1"
    return env
