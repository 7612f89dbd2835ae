"""Build models from the transformers library, with seeded or real weights, for the workloads that bring it."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AutoModelForCausalLM, LlamaConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from orchestrator.harness.datasets.text import token_loader
from orchestrator.harness.job import Job
from orchestrator.harness.pytorch import Task

# Under its usual name, this attention has the host wait for the device in every step, to learn whether it
# needs a mask. Compiled, it always gets one, which rules out the fastest kernels. Full sequences need none.
UNMASKED = "unmasked_sdpa"
AttentionInterface.register(UNMASKED, sdpa_attention_forward)


def load_model(auto_class: Any, config: Any, job: Job, dtype: torch.dtype, new: tuple[str, ...] = ()) -> Any:
    """Return a model with `config`'s architecture, and the job's pretrained weights or else seeded ones.

    Pretrained weights must fill the whole model but for the modules named in `new`.
    """
    config = copy.deepcopy(config)
    if job.weights_dir is None:
        return auto_class.from_config(config, dtype=dtype)
    model, report = auto_class.from_pretrained(
        job.weights_dir,
        config=config,
        dtype=dtype,
        attn_implementation={"": config._attn_implementation}
        | {name: getattr(config, name)._attn_implementation for name in config.sub_configs},
        use_safetensors=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    unfilled = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if wrong := sorted(name for name in unfilled if not name.startswith(new)):
        raise SystemExit(
            f"The weights are not those of {job.benchmark}'s model: {len(wrong)} tensors are missing or of "
            f"another shape, such as {wrong[0]}. Prepare the right model, or leave out --pretrained."
        )
    return model


def llama_config(architecture: Mapping[str, Any], attention: str = UNMASKED) -> LlamaConfig:
    return LlamaConfig(**copy.deepcopy(dict(architecture)), attn_implementation=attention, use_cache=False)


def fine_tuning_dtype(job: Job) -> torch.dtype:
    """Return the dtype to keep the weights in: bfloat16 if that is the job's precision, else float32.

    bf16 weights need no fp32 copy, which is how large models fit. fp16 weights would not train.
    """
    return torch.bfloat16 if job.args["precision"] == "bf16" else torch.float32


def llama_task(job: Job, dtype: torch.dtype) -> Task:
    """Return the task of training a Llama to predict the next token, on the job's data set if it has one.

    It reads the arguments `architecture`, `batch_size`, `sequence_length` and `learning_rate`.
    """
    config = llama_config(job.args["architecture"])
    size, length, vocabulary = job.args["batch_size"], job.args["sequence_length"], config.vocab_size
    return Task(
        model=lambda: load_model(AutoModelForCausalLM, config, job, dtype),
        batch=lambda: torch.randint(vocabulary, (size, length)),
        loader=(lambda device: token_loader(device, size, length, vocabulary)) if job.data_dir else None,
        loss=lambda model, tokens: model(input_ids=tokens, labels=tokens).loss,
        units=size * length,
        optimizer=partial(torch.optim.AdamW, lr=job.args["learning_rate"]),
        blocks=(LlamaDecoderLayer,),
        tensor_parallel={
            **{f"self_attn.{name}_proj": "columns" for name in ("q", "k", "v")},
            "self_attn.o_proj": "rows",
            "mlp.gate_proj": "columns",
            "mlp.up_proj": "columns",
            "mlp.down_proj": "rows",
        },
        autocast=dtype == torch.float32,
    )
