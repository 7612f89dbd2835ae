"""Self-supervised pretraining of DINOv2."""

from __future__ import annotations

from functools import partial

import torch
from backbone import Block
from crops import MultiCrop, Views, collate
from model import Distillation, Network
from transformers import AutoModel, Dinov2Config, Dinov2Model

from orchestrator.harness import Job
from orchestrator.harness.averaging import follow
from orchestrator.harness.datasets.images import image_loader, random_pixels
from orchestrator.harness.huggingface import load_model
from orchestrator.harness.pytorch import Device, Task, train
from orchestrator.harness.pytorch.recomputation import with_checkpointing_decided

PATCH_PIXELS = 14
ACTIVATION_BYTES, SCORE_BYTES = 56, 12
"""For each channel of a token in a layer, and for each of a head's scores, as torch's allocator counts them."""
MARGIN, LIBRARY_BYTES = 1.2, 3 * 2**30
"""For the gaps that a graph's pool or FSDP's buffers leave, and for the driver and the libraries."""


def backbone(job: Job) -> Dinov2Model:
    config = Dinov2Config(
        **job.args["backbone"], patch_size=PATCH_PIXELS, use_swiglu_ffn=True, layerscale_value=1e-5
    )
    return load_model(AutoModel, config, job, torch.float32)


def task(job: Job) -> Task:
    args = job.args
    count, large, small = args["batch_size"], args["global_size"], args["local_size"]
    crop = MultiCrop(large, small, args["local_crops"])
    to_views = partial(collate, side=large // PATCH_PIXELS)

    def batch() -> Views:
        shapes = [(2, 3, large, large), (args["local_crops"], 3, small, small)]
        return to_views([([random_pixels(*shape) for shape in shapes], 0) for _ in range(count)])

    return Task(
        model=lambda: Distillation(Network(backbone(job), args["drop_rate"], args["head"])),
        batch=batch,
        loader=lambda device: image_loader(device, count, crop, collate_fn=to_views),
        loss=lambda model, views: model(views),
        units=lambda views: len(views.global_crops),
        optimizer=partial(torch.optim.AdamW, lr=args["learning_rate"], weight_decay=0.04),
        max_grad_norm=3.0,
        after_step=lambda model: follow(model.teacher, model.student, args["teacher_momentum"]),
        blocks=(Block,),
        reentrant_blocks=True,
    )


def needed_bytes(job: Job, ranks: int) -> float:
    """Return an upper estimate of a device's memory for a step that keeps its activations."""
    args, head = job.args, job.args["head"]
    width, layers = args["backbone"]["hidden_size"], args["backbone"]["num_hidden_layers"]
    in_head = head["hidden"] * (width + head["hidden"]) + head["bottleneck"] * head["prototypes"]
    # In float32: the student, its gradient, AdamW's two moments and the teacher.
    state = (
        5 * 4 * (12 * layers * width**2 + 2 * in_head) / (ranks if args.get("parallelism") == "fsdp" else 1)
    )
    large, small = ((args[name] // PATCH_PIXELS) ** 2 + 1 for name in ("global_size", "local_size"))
    tokens = args["batch_size"] * (2 * large + args["local_crops"] * small) * (1 - args["drop_rate"])
    scored = args["batch_size"] * (2 + args["local_crops"] + 2 * large / 4)  # under a quarter is masked
    activations = tokens * layers * width * ACTIVATION_BYTES + scored * head["prototypes"] * SCORE_BYTES
    return MARGIN * (state + activations) + LIBRARY_BYTES


if __name__ == "__main__":
    job = Job.load()
    with Device.open(job) as device:
        job = with_checkpointing_decided(device, needed_bytes)
        train(job, task(job))
