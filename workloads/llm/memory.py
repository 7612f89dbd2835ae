"""Fitting a fine-tuning step into a device's memory, with no more recomputation than it needs."""

from __future__ import annotations

import os

import torch

from orchestrator.harness import Job
from orchestrator.harness.huggingface import fine_tuning_dtype, llama_config
from orchestrator.harness.pytorch import Device

LOGIT_BYTES = 14
"""For each logit: itself, and three float32 copies in the loss and its gradient."""
MARGIN, LIBRARY_BYTES = 1.05, 3 * 2**30
"""For the allocator's gaps, and for the driver, the libraries' workspaces and the collectives' buffers."""
ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")


def ask_for_expandable_segments() -> None:
    """Call it before the first allocation. Without them, FSDP's buffers leave gaps of 11 GiB at 70B."""
    if not any(name in os.environ for name in ALLOCATOR_VARIABLES):
        os.environ[ALLOCATOR_VARIABLES[0]] = "expandable_segments:True"


def record_allocator(device: Device) -> None:
    """A build of torch that lacks expandable segments only warns, so ask the allocator what it did."""
    if snapshot := getattr(device.module, "memory_snapshot", None):
        torch.empty(1, device=device.where)
        device.job.record(
            tuning={"expandable_segments": any(each.get("is_expandable") for each in snapshot())}
        )


def needed_bytes(job: Job, ranks: int) -> float:
    """Return an upper estimate of a device's memory for a step that keeps its activations."""
    args, config = job.args, llama_config(job.args["architecture"])
    hidden, inner, whole = config.hidden_size, config.intermediate_size, "lora" not in args
    keys = config.num_key_value_heads * config.head_dim
    layer, table = hidden * (2 * hidden + 2 * keys + 3 * inner), hidden * config.vocab_size
    tables = table if config.tie_word_embeddings else 2 * table
    # Trained weights have AdamW's two moments, and a gradient unless it is applied at once.
    copies = (3 if args.get("update_in_backward") else 4) if whole else 1
    values: float = copies * (config.num_hidden_layers * layer + tables)
    if args.get("parallelism") == "fsdp" and ranks > 1:
        # Gathered at one time: the tables and two layers, each with its buffer, and any gradients of them.
        values = values / ranks + (4 if whole else 2) * (tables + 2 * layer)
    tokens = args["batch_size"] * args["sequence_length"]
    values += tokens * config.num_hidden_layers * (6 * hidden + 2 * keys + (4 if whole else 3) * inner)
    total = values * fine_tuning_dtype(job).itemsize + tokens * config.vocab_size * LOGIT_BYTES
    return MARGIN * total + LIBRARY_BYTES
