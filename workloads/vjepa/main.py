"""Self-supervised video pretraining of V-JEPA."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import masks
import torch
from model import PATCH_FRAMES, PATCH_PIXELS, Clips, Encoder, JointEmbedding, Predictor
from torch.utils.data import Dataset, default_collate
from torchvision.transforms import v2
from transformer import Layer
from videos import decode_clip

from orchestrator.harness import Job
from orchestrator.harness.averaging import follow
from orchestrator.harness.datasets import data_folder
from orchestrator.harness.datasets.images import random_pixels
from orchestrator.harness.pytorch import Task, data_loader, train


class ClipFolder(Dataset):
    """A random clip of each video, with one random crop and flip for all its frames."""

    def __init__(self, job: Job) -> None:
        self.paths = sorted(data_folder(job).glob("*.mp4"))
        self.decode = partial(decode_clip, frames=job.args["frames"], stride=job.args["frame_stride"])
        crop = v2.RandomResizedCrop(job.args["image_size"], scale=(0.3, 1.0))
        self.augment = v2.Compose([crop, v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.augment(torch.from_numpy(self.decode(self.paths[index])).permute(0, 3, 1, 2))


def collate(clips: Sequence[torch.Tensor], kinds: list[dict[str, Any]]) -> Clips:
    frames, _, _, pixels = clips[0].shape
    grid = (frames // PATCH_FRAMES, pixels // PATCH_PIXELS)
    return Clips(default_collate(clips), [masks.split(len(clips), *grid, **kind) for kind in kinds])


def task(job: Job) -> Task:
    args = job.args
    count, shape = args["batch_size"], (args["frames"], 3, args["image_size"], args["image_size"])
    to_clips = partial(collate, kinds=args["masks"])
    # Each batch keeps another number of tokens. cuDNN's attention, which torch prefers on NVIDIA's newer
    # cards, stops to build a kernel for every length that it has not met.
    torch.backends.cuda.enable_cudnn_sdp(False)

    def model() -> JointEmbedding:
        predictor = Predictor(args["encoder"]["width"], len(args["masks"]), **args["predictor"])
        return JointEmbedding(Encoder(**args["encoder"]), predictor)

    return Task(
        model=model,
        batch=lambda: to_clips([random_pixels(*shape) for _ in range(count)]),
        loader=lambda device: data_loader(ClipFolder(job), device, count, collate_fn=to_clips),
        loss=lambda model, clips: model(clips),
        units=lambda clips: len(clips.frames),
        optimizer=partial(torch.optim.AdamW, lr=args["learning_rate"], weight_decay=0.04),
        max_grad_norm=10.0,
        after_step=lambda model: follow(model.target, model.encoder, args["target_momentum"]),
        blocks=(Layer,),
    )


if __name__ == "__main__":
    job = Job.load()
    train(job, task(job))
