"""A load format for vLLM's workers, which reads a made-up checkpoint.

vLLM's own `dummy` format keeps every weight within 0.001, those of the norms too. Keys and values then round to
zero in fp8, and a device draws less power for zeros than for real work.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from pathlib import Path

import checkpoint
import torch
from vllm.config import ModelConfig
from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader
from vllm_server import LOAD_FORMAT, SEEDED


@register_model_loader(LOAD_FORMAT)
class SeededLoader(DefaultModelLoader):
    """Only the source of the tensors differs, so vLLM splits and quantizes them as it would real ones."""

    def get_all_weights(
        self, model_config: ModelConfig, model: torch.nn.Module
    ) -> Iterator[tuple[str, torch.Tensor]]:
        self.counter_before_loading_weights = time.perf_counter()
        config = json.loads(Path(model_config.model, "config.json").read_text())
        # A weight that awaits quantization has no memory yet.
        device = next(weight.device for weight in model.parameters() if not weight.is_meta)
        yield from checkpoint.tensors(config, model_config.seed, device)
        print(SEEDED, flush=True)


class Extension:
    """Each worker imports its `--worker-extension-cls` before it loads the model, which registers the format."""
