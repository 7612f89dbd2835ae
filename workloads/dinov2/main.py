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
from orchestrator.harness.pytorch import Task, train

PATCH_PIXELS = 14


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


if __name__ == "__main__":
    job = Job.load()
    train(job, task(job))
