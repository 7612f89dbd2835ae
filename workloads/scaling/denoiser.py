"""Diffusion on text: a transformer learns to predict the noise that was added to token embeddings."""

from __future__ import annotations

from functools import partial

import torch
from torch import nn

from orchestrator.harness import Job
from orchestrator.harness.pytorch import Task

FIRST_BETA, LAST_BETA = 1e-4, 0.02
"""The linear schedule of Ho et al. 2020, "Denoising Diffusion Probabilistic Models"."""


class Denoiser(nn.Module):
    def __init__(
        self, vocabulary: int, length: int, width: int, layers: int, heads: int, timesteps: int
    ) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)
        block = partial(
            nn.TransformerEncoderLayer, dropout=0, activation="gelu", batch_first=True, norm_first=True
        )
        self.blocks = nn.Sequential(*(block(width, heads, 4 * width) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.signal = nn.Buffer((1 - torch.linspace(FIRST_BETA, LAST_BETA, timesteps)).cumprod(0))
        self.frequencies = nn.Buffer(torch.logspace(0, -4, width // 2))

    def noised(self, tokens: torch.Tensor, times: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        signal = self.signal[times, None, None]
        return signal.sqrt() * self.tokens(tokens) + (1 - signal).sqrt() * noise

    def forward(self, noised: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
        angles = times[:, None, None] * self.frequencies
        when = torch.cat([angles.sin(), angles.cos()], dim=-1)
        positions = self.positions.weight  # in bf16 under FSDP, as the layers then are
        return self.head(self.blocks((noised + when).to(positions.dtype) + positions))


def loss(model: Denoiser, tokens: torch.Tensor) -> torch.Tensor:
    times = torch.randint(len(model.signal), tokens.shape[:1], device=tokens.device)
    noise = torch.randn(*tokens.shape, model.tokens.embedding_dim, device=tokens.device)
    return nn.functional.mse_loss(model(model.noised(tokens, times, noise), times).float(), noise)


def text_diffusion(job: Job) -> Task:
    size, length, vocabulary = job.args["batch_size"], job.args["sequence_length"], job.args["vocabulary"]
    shape = {name: job.args[name] for name in ("width", "layers", "heads", "timesteps")}
    return Task(
        model=partial(Denoiser, vocabulary, length, **shape),
        batch=lambda: torch.randint(vocabulary, (size, length)),
        loss=loss,
        units=size * length,
        optimizer=partial(torch.optim.AdamW, lr=job.args["learning_rate"]),
        blocks=(nn.TransformerEncoderLayer,),
    )
