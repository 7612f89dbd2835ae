"""Writes a seeded model for llama.cpp, and gives the command that serves it on a CPU."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from models import Model

from orchestrator.harness.serving import Settings
from orchestrator.harness.serving.server import divide_cores

PRECISIONS = {"bf16": gguf.GGMLQuantizationType.BF16, "fp8": gguf.GGMLQuantizationType.Q8_0}
"""llama.cpp has no fp8, so its own 8-bit format stands in."""
_SPECIAL = {b"<unk>": gguf.TokenType.UNKNOWN, b"<s>": gguf.TokenType.CONTROL, b"</s>": gguf.TokenType.CONTROL}
_UNPRINTED = _SPECIAL | {b"<0x%02X>" % byte: gguf.TokenType.BYTE for byte in range(256)}
"""The tokens that the server would stream as no text, or hold back as a part of a character."""


def command(model: Model, precision: str, settings: Settings, folder: Path, seed: int) -> list[str]:
    """Write the model into `folder`, and return the command that serves it."""
    write_model(model, precision, path := folder / "model.gguf", seed)
    slots = max(settings.concurrency)
    options = {
        "--model": path,
        "--host": "127.0.0.1",
        "--port": "{port}",
        "--parallel": slots,
        "--ctx-size": slots * (settings.input_tokens + settings.output_tokens + 1),
        "--threads": len(divide_cores()[0]),
        "--cache-ram": 0,
        "--log-verbosity": 1,
    }
    given = (str(word) for option in options.items() for word in option)
    return ["llama-server", *given, "--no-cache-prompt", "--no-ui", "--offline"]


def write_model(model: Model, precision: str, path: Path, seed: int) -> None:
    """Write a GGUF file with random weights."""
    writer = gguf.GGUFWriter(path, "qwen3moe" if model.experts else "llama", use_temp_file=True)
    _describe(model, writer)
    chance, kind = np.random.default_rng(seed), PRECISIONS[precision]
    for name, shape in _shapes(model):
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            continue
        values = chance.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
        if name == "output":
            values[: len(_UNPRINTED)] = 0
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def words(model: Model) -> list[str]:
    """Return the tokens that print. Each is one character, so that other clients can send exact prompts as text."""
    return [chr(0x20000 + number) for number in range(len(_UNPRINTED), model.vocabulary)]


def _describe(model: Model, writer: gguf.GGUFWriter) -> None:
    config = model.config()
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_block_count(model.layers)
    writer.add_embedding_length(model.width)
    writer.add_feed_forward_length(model.mlp_width)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(model.head_width)
    writer.add_value_length(model.head_width)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(model.active_experts)
        writer.add_expert_feed_forward_length(model.mlp_width)
    tokens = _UNPRINTED | {word.encode(): gguf.TokenType.NORMAL for word in words(model)}
    writer.add_tokenizer_model("llama")
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_token_list(list(tokens))
    writer.add_token_types([int(kind) for kind in tokens.values()])
    writer.add_token_scores([0.0] * len(tokens))


def _shapes(model: Model) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner = model.width, model.mlp_width
    queries, keys = model.heads * model.head_width, model.kv_heads * model.head_width
    mlp = {"ffn_gate": (inner, width), "ffn_up": (inner, width), "ffn_down": (width, inner)}
    block: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
        **dict.fromkeys(("attn_k", "attn_v"), (keys, width)),
        "attn_q": (queries, width),
        "attn_output": (width, queries),
    }
    if model.experts:
        block |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (model.head_width,))
        block |= {f"{name}_exps": (model.experts, *shape) for name, shape in mlp.items()}
        block["ffn_gate_inp"] = (model.experts, width)
    else:
        block |= mlp
    yield from dict.fromkeys(("token_embd", "output"), (model.vocabulary, width)).items()
    yield "output_norm", (width,)
    for layer in range(model.layers):
        yield from ((f"blk.{layer}.{name}", shape) for name, shape in block.items())
