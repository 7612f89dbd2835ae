"""A Llama sharded and trained by Hugging Face's own machinery: an Accelerate loop, or the Trainer."""

from __future__ import annotations

import sys
import tempfile
from typing import Any

import torch
import transformers
from accelerate import (
    Accelerator,
    DistributedType,
    FullyShardedDataParallelPlugin,
    ParallelismConfig,
    PartialState,
)
from torch.distributed.fsdp import FSDPModule

from orchestrator.harness import Job
from orchestrator.harness.foreign_loop import ForeignLoop
from orchestrator.harness.pytorch import Device, Task, build_on, compile_checked, to_device

MIXED = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "no"}
MAX_GRAD_NORM = 1.0


def accelerate_loop(task: Task, device: Device, model: Any, batches: Any, loop: ForeignLoop) -> None:
    options: dict[str, Any] = {}
    if device.ranks > 1:
        _allow_sharding(device)
        options = {
            "fsdp_plugin": FullyShardedDataParallelPlugin(
                fsdp_version=2, auto_wrap_policy="transformer_based_wrap"
            ),
            "parallelism_config": ParallelismConfig(dp_shard_size=device.ranks),
        }
    accelerator = Accelerator(
        mixed_precision=MIXED[device.precision.dtype], cpu=not device.accelerated, **options
    )
    optimizer = task.optimizer(model.parameters(), fused=device.fuses_updates)
    model, optimizer = accelerator.prepare(model, optimizer)
    for tokens in batches:
        loop.before_step(model)
        loss = task.loss(model, tokens)
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
        optimizer.step()
        optimizer.zero_grad()
        loop.after_step(loss)
        if not loop.running:
            break


class _TimedTrainer(transformers.Trainer):
    """Its callbacks are not shown a step's loss, so it keeps that for them."""

    batches: Any
    loss: torch.Tensor

    def get_train_dataloader(self) -> Any:
        """Already divided among the ranks, which the Trainer would do again."""
        return ({"input_ids": tokens, "labels": tokens} for tokens in self.batches)

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        self.loss = super().training_step(*args, **kwargs)
        return self.loss


class _Timing(transformers.TrainerCallback):
    def __init__(self, trainer: _TimedTrainer, loop: ForeignLoop) -> None:
        self._trainer = trainer
        self._loop = loop

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._loop.before_step(self._trainer.model)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._loop.after_step(self._trainer.loss)
        control.should_training_stop = not self._loop.running


def trainer_loop(task: Task, device: Device, model: Any, batches: Any, loop: ForeignLoop) -> None:
    sharding = {"fsdp": True, "parallelism_config": ParallelismConfig(dp_shard_size=device.ranks)}
    with tempfile.TemporaryDirectory() as unused:
        arguments = transformers.TrainingArguments(
            output_dir=unused,
            max_steps=sys.maxsize,
            optim="adamw_torch_fused" if device.fuses_updates else "adamw_torch",
            learning_rate=device.job.args["learning_rate"],
            lr_scheduler_type="constant",
            max_grad_norm=MAX_GRAD_NORM,
            bf16=device.precision.dtype == torch.bfloat16,
            fp16=device.precision.dtype == torch.float16,
            use_cpu=not device.accelerated,
            seed=device.job.seed % 2**32,
            # The filter would hide a broken loss, and makes the host wait in every step.
            logging_nan_inf_filter=False,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **(sharding if device.ranks > 1 else {}),
        )
        if device.ranks > 1:
            _allow_sharding(device)
        trainer = _TimedTrainer(model, arguments)
        trainer.batches = batches
        trainer.add_callback(_Timing(trainer, loop))
        trainer.train()


LOOPS = {"accelerate": accelerate_loop, "trainer": trainer_loop}


def train_with_library(job: Job, task: Task) -> None:
    if job.args["loop"] not in LOOPS or task.loader is None:
        raise SystemExit(f"The argument `loop` must be {' or '.join(LOOPS)}, on a benchmark with a data set.")
    with Device.open(job) as device:
        model = task.model().train() if job.weights_dir else build_on(device, task.model)
        compile_checked(device, *model.model.layers)  # FSDP's hooks are outside the compiler's reach
        batches = (
            to_device(tokens, device) for tokens in task.loader(device)
        )  # the Trainer's copy would wait
        with ForeignLoop(device, job.args["batch_size"] * job.args["sequence_length"]) as loop:
            LOOPS[job.args["loop"]](task, device, model, batches, loop)
        job.record(sharded=isinstance(model, FSDPModule), tuning={"fused_optimizer": device.fuses_updates})


def _allow_sharding(device: Device) -> None:
    """On CPUs Accelerate silently replicates the model, though FSDP works there. This keeps one code path."""
    if not device.accelerated:
        PartialState(cpu=True).distributed_type = DistributedType.MULTI_GPU
