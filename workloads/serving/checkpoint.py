"""Makes up the tensors of a model's checkpoint, at the scale with which its training would start."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

DEVIATION = 0.02


def tensors(config: Mapping[str, Any], seed: int, device: torch.device) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each whole tensor for a config.json. Ranks with one seed get the same, and each keeps its own part."""
    chance = torch.Generator(device).manual_seed(seed)
    for name, shape in _shapes(config):
        values = torch.empty(shape, dtype=torch.bfloat16, device=device)
        is_norm = len(shape) == 1
        yield f"{name}.weight", values.fill_(1) if is_norm else values.normal_(0, DEVIATION, generator=chance)


def _shapes(config: Mapping[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    embedding = config["vocab_size"], config["hidden_size"]
    yield "model.embed_tokens", embedding
    for layer in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{layer}.{name}", shape) for name, shape in _block(config).items())
    yield "model.norm", (config["hidden_size"],)
    if not config["tie_word_embeddings"]:
        yield "lm_head", embedding


def _block(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    block: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (width,)),
        "self_attn.q_proj": (queries, width),
        **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (keys, width)),
        "self_attn.o_proj": (width, queries),
    }
    if experts := config.get("num_experts", 0):
        block |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (head,))
        block["mlp.gate"] = (experts, width)
    for mlp in [f"mlp.experts.{expert}" for expert in range(experts)] or ["mlp"]:
        block |= dict.fromkeys((f"{mlp}.gate_proj", f"{mlp}.up_proj"), (inner, width))
        block[f"{mlp}.down_proj"] = (width, inner)
    return block
