"""Fine-tuning a Llama, whole or through LoRA adapters, and generating text with one."""

from __future__ import annotations

from dataclasses import replace

from layers import streamlined
from memory import ask_for_expandable_segments, needed_bytes, record_allocator
from torch import nn

from orchestrator.harness import Job
from orchestrator.harness.huggingface import fine_tuning_dtype, llama_task
from orchestrator.harness.pytorch import Device, Task, train
from orchestrator.harness.pytorch.recomputation import with_checkpointing_decided


def task(job: Job) -> Task:
    if "new_tokens" in job.args:
        raise SystemExit(f"{job.benchmark} generates text and has no training step. Time it with `orch run`.")
    dtype = fine_tuning_dtype(job)
    plain = llama_task(job, dtype)
    whole = replace(plain, model=lambda: streamlined(plain.model()))
    if "lora" not in job.args:
        return replace(whole, random_blocks=False)

    def with_adapters() -> nn.Module:
        from peft import LoraConfig, inject_adapter_in_model

        model = inject_adapter_in_model(LoraConfig(**job.args["lora"]), whole.model())
        # PEFT gives adapters their layer's type, but not while its weights are still on the meta device.
        for name, module in model.named_modules():
            if name.endswith((".lora_A", ".lora_B")):
                module.to(dtype)
        return model

    return replace(whole, model=with_adapters, tensor_parallel={})


if __name__ == "__main__":
    job = Job.load()
    if "new_tokens" in job.args:
        from generation import serve

        serve(job)
    else:
        if job.args.get("parallelism") == "fsdp":
            ask_for_expandable_segments()
        with Device.open(job) as device:
            record_allocator(device)
            job = with_checkpointing_decided(device, needed_bytes)
            train(job, task(job))
