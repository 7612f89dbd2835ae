"""The architectures that are served, with the figures of their published configurations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Model:
    """A Llama 3, or a Qwen3 mixture if it has experts."""

    layers: int
    width: int
    heads: int
    kv_heads: int
    head_width: int = 128
    mlp_width: int
    """The inner width of the feed-forward block, or of each expert."""
    vocabulary: int = 128_256
    tied: bool = False
    experts: int = 0
    active_experts: int = 0

    def parameters(self, active: bool = False) -> int:
        """Return the number of weights, or of those that one token meets."""
        attention = 2 * self.width * self.head_width * (self.heads + self.kv_heads)
        blocks = (self.active_experts if active else self.experts) or 1
        mlp = 3 * blocks * self.width * self.mlp_width + self.experts * self.width
        norms = 2 * self.width + (2 * self.head_width if self.experts else 0)
        embeddings = self.vocabulary * self.width * (1 if self.tied else 2)
        return self.layers * (attention + mlp + norms) + embeddings + self.width

    def flops_per_output_token(self, input_tokens: int, output_tokens: int) -> float:
        """Return a request's arithmetic, its prompt's included, over its output tokens."""
        head, tokens = self.vocabulary * self.width, input_tokens + output_tokens - 1
        body = self.parameters(active=True) - head * (1 if self.tied else 2)
        attention = 2 * self.layers * self.heads * self.head_width * tokens * (tokens + 1)
        return (2 * body * tokens + attention) / output_tokens + 2 * head

    def config(self) -> dict[str, Any]:
        """Return the model's config.json, as transformers reads it."""
        common = {
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "intermediate_size": self.mlp_width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_width,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
            "hidden_act": "silu",
            "dtype": "bfloat16",
        }
        if self.experts:
            return common | _QWEN3_MOE | {
                "moe_intermediate_size": self.mlp_width,
                "num_experts": self.experts,
                "num_experts_per_tok": self.active_experts,
            }  # fmt: skip
        return common | _LLAMA_3


_LLAMA_3 = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 131_072,
    "rope_theta": 500_000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}
_QWEN3_MOE = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 40_960,
    "rope_theta": 1_000_000.0,
    "norm_topk_prob": True,
}
_TINY: dict[str, Any] = {
    "layers": 2,
    "width": 256,
    "heads": 4,
    "kv_heads": 2,
    "head_width": 64,
    "vocabulary": 1024,
}
_QWEN3: dict[str, Any] = {"kv_heads": 4, "vocabulary": 151_936, "experts": 128, "active_experts": 8}

MODELS = {
    "tiny": Model(**_TINY, mlp_width=512),
    "tiny-moe": Model(**_TINY, mlp_width=256, experts=8, active_experts=2),
    "llama-3.2-1b": Model(
        layers=16, width=2048, heads=32, kv_heads=8, head_width=64, mlp_width=8192, tied=True
    ),
    "llama-3.1-8b": Model(layers=32, width=4096, heads=32, kv_heads=8, mlp_width=14_336),
    "llama-3.1-70b": Model(layers=80, width=8192, heads=64, kv_heads=8, mlp_width=28_672),
    "qwen3-30b-a3b": Model(**_QWEN3, layers=48, width=2048, heads=32, mlp_width=768),
    "qwen3-235b-a22b": Model(**_QWEN3, layers=94, width=4096, heads=64, mlp_width=1536),
}
