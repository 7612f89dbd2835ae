"""Fine-tuning all of LLaVA to continue a text about a picture."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.data import Dataset
from transformers import AutoModelForImageTextToText, CLIPVisionConfig, LlavaConfig
from transformers.models.clip.modeling_clip import CLIPEncoderLayer
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from orchestrator.harness import Job
from orchestrator.harness.datasets.images import image_folder, normalize, random_crop, random_pixels
from orchestrator.harness.huggingface import UNMASKED, fine_tuning_dtype, llama_config, load_model
from orchestrator.harness.pytorch import Task, data_loader, train

IGNORED = -100


class Conversations(Dataset):
    """Each picture of the data set, with a text that is its own."""

    def __init__(self, job: Job, pixels: int, text: Callable[..., torch.Tensor]) -> None:
        self._pictures = image_folder(job, random_crop(pixels, scale=(0.9, 1.0)))
        self._seed = job.seed
        self._text = text

    def __len__(self) -> int:
        return len(self._pictures)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self._pictures[index][0], self._text(
            generator=torch.Generator().manual_seed(self._seed + index)
        )


def loss(model: Any, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    """The picture always comes first, so it is joined to the text directly. The library's search for image
    tokens gives the same result, and makes the host wait for the device."""
    pixels, text = batch
    picture = torch.stack(model.get_image_features(normalize(pixels).to(model.dtype)).pooler_output)
    words = model.get_input_embeddings()(text)
    labels = torch.nn.functional.pad(text, (picture.shape[1], 0), value=IGNORED)
    return model(inputs_embeds=torch.cat([picture.to(words.dtype), words], dim=1), labels=labels).loss


def task(job: Job) -> Task:
    language = llama_config(job.args["language"])
    config = LlavaConfig(
        text_config=language,
        vision_config=CLIPVisionConfig(**job.args["vision"]),
        # Keep it unmasked: given a mask, cuDNN's attention gives NaN at this length of 704 (pytorch#196678).
        attn_implementation={"": "sdpa", "vision_config": "sdpa", "text_config": UNMASKED},
    )
    size, length, pixels = job.args["batch_size"], job.args["text_tokens"], config.vision_config.image_size
    text = partial(torch.randint, language.vocab_size, (length,))
    dtype = fine_tuning_dtype(job)
    return Task(
        model=partial(load_model, AutoModelForImageTextToText, config, job, dtype),
        batch=lambda: (
            random_pixels(size, 3, pixels, pixels),
            torch.randint(language.vocab_size, (size, length)),
        ),
        loader=lambda device: data_loader(Conversations(job, pixels, text), device, size),
        loss=loss,
        units=size,
        optimizer=partial(torch.optim.AdamW, lr=job.args["learning_rate"]),
        blocks=(CLIPEncoderLayer, LlamaDecoderLayer),
        autocast=dtype == torch.float32,
        unused_parameters=True,  # LLaVA reads the vision tower's last layer but one
    )


if __name__ == "__main__":
    job = Job.load()
    train(job, task(job))
