"""Fine-tuning Stable Diffusion 2: the UNet learns to denoise the latents of images, given their captions."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.resnet import ResnetBlock2D
from torch import nn
from torch.nn import functional
from transformers import CLIPTextConfig, CLIPTextModel

from orchestrator.harness import Job
from orchestrator.harness.datasets.images import image_loader, random_crop, random_pixels
from orchestrator.harness.pytorch import Task, train
from orchestrator.harness.pytorch.precision import PRECISIONS


class LatentDiffusion(nn.Module):
    def __init__(
        self, unet: nn.Module, vae: nn.Module, text_encoder: nn.Module, frozen_dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.unet = unet
        self.vae = vae
        self.text_encoder = text_encoder
        nn.ModuleList([vae, text_encoder]).requires_grad_(False).to(frozen_dtype)
        self.schedule = DDPMScheduler(beta_schedule="scaled_linear", beta_start=0.00085, beta_end=0.012)

    def forward(self, pixels: torch.Tensor, captions: torch.Tensor) -> torch.Tensor:
        """The error of the predicted velocity (Salimans and Ho, 2022) at a random level of noise."""
        with torch.no_grad():
            latents = self.vae.encode(pixels / 127.5 - 1).latent_dist.sample().float()
            latents *= self.vae.config.scaling_factor
            text = self.text_encoder(captions).last_hidden_state
        noise = torch.randn_like(latents)
        levels = torch.randint(len(self.schedule), (len(latents),), device=latents.device)
        predicted = self.unet(self.schedule.add_noise(latents, noise, levels), levels, text).sample
        return functional.mse_loss(predicted.float(), self.schedule.get_velocity(latents, noise, levels))


def seeded_parts(args: dict[str, Any]) -> list[nn.Module]:
    text = CLIPTextConfig(**args["text_encoder"], hidden_act="gelu", bos_token_id=0, eos_token_id=2)
    attending = len(args["unet"]["block_out_channels"]) - 1
    unet = UNet2DConditionModel(
        **args["unet"],
        down_block_types=["CrossAttnDownBlock2D"] * attending + ["DownBlock2D"],
        up_block_types=["UpBlock2D"] + ["CrossAttnUpBlock2D"] * attending,
        cross_attention_dim=text.hidden_size,
        use_linear_projection=True,
    )
    levels = len(args["vae"]["block_out_channels"])
    vae = AutoencoderKL(
        **args["vae"],
        down_block_types=["DownEncoderBlock2D"] * levels,
        up_block_types=["UpDecoderBlock2D"] * levels,
    )
    return [unet, vae, CLIPTextModel(text)]


def pretrained_parts(folder: str) -> list[nn.Module]:
    kinds = {"unet": UNet2DConditionModel, "vae": AutoencoderKL, "text_encoder": CLIPTextModel}
    return [kind.from_pretrained(folder, subfolder=name) for name, kind in kinds.items()]


def task(job: Job) -> Task:
    args = job.args
    count, side = args["batch_size"], args["image_size"]
    crop = random_crop(side, scale=(0.5, 1.0))

    def model() -> LatentDiffusion:
        unet, vae, text_encoder = pretrained_parts(job.weights_dir) if job.weights_dir else seeded_parts(args)
        return LatentDiffusion(unet, vae, text_encoder, PRECISIONS[args["precision"]].dtype)

    def captions(*shape: int) -> torch.Tensor:
        return torch.randint(args["text_encoder"]["vocab_size"], (*shape, args["caption_tokens"]))

    return Task(
        model=model,
        batch=lambda: (random_pixels(count, 3, side, side), captions(count)),
        loader=lambda device: ((pixels, captions(count)) for pixels, _ in image_loader(device, count, crop)),
        loss=lambda model, batch: model(*batch),
        units=count,
        optimizer=partial(torch.optim.AdamW, lr=args["learning_rate"]),
        max_grad_norm=1.0,
        blocks=(ResnetBlock2D, BasicTransformerBlock),
        channels_last=True,
    )


if __name__ == "__main__":
    job = Job.load()
    train(job, task(job))
