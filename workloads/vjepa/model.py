"""V-JEPA (Bardes et al., 2024): predict the features of a clip's hidden parts from its visible ones."""

from __future__ import annotations

from typing import NamedTuple

import torch
from masks import Split
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn import functional

from orchestrator.harness.averaging import frozen_copy
from orchestrator.harness.datasets.images import normalize

PATCH_PIXELS = 16
PATCH_FRAMES = 2


class Clips(NamedTuple):
    frames: torch.Tensor
    """Bytes, by clip, frame, colour, row and column."""
    splits: list[Split]


def positions(indices: torch.Tensor, side: int, width: int) -> torch.Tensor:
    """Sines and cosines of each token's time, row and column, in a clip that is `side` tokens wide."""
    bands = -(-width // 6)
    frequencies = 10_000 ** -(torch.arange(bands, device=indices.device) / bands)
    coordinates = torch.stack([indices // side**2, indices // side % side, indices % side], dim=-1)
    angles = coordinates[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., :width]


def take(tokens: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return tokens.gather(1, indices[..., None].expand(-1, -1, tokens.shape[-1]))


def transformer(width: int, layers: int, heads: int) -> nn.Sequential:
    return nn.Sequential(*(Block(width, heads, qkv_bias=True) for _ in range(layers)), nn.LayerNorm(width))


class Encoder(nn.Module):
    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__()
        tubelet = (PATCH_FRAMES, PATCH_PIXELS, PATCH_PIXELS)
        self.embed = nn.Conv3d(3, width, tubelet, stride=tubelet)
        self.transformer = transformer(width, layers, heads)

    def forward(self, pixels: torch.Tensor, visible: torch.Tensor | None = None) -> torch.Tensor:
        grid = self.embed(pixels.transpose(1, 2))
        tokens = grid.flatten(2).transpose(1, 2)
        _, length, width = tokens.shape
        tokens = tokens + positions(torch.arange(length, device=tokens.device), grid.shape[-1], width)
        return self.transformer(tokens if visible is None else take(tokens, visible))


class Predictor(nn.Module):
    def __init__(self, features: int, kinds_of_mask: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(features, width)
        self.mask_tokens = nn.Parameter(torch.zeros(kinds_of_mask, width))
        self.transformer = transformer(width, layers, heads)
        self.widen = nn.Linear(width, features)

    def forward(self, context: torch.Tensor, split: Split, kind: int, side: int) -> torch.Tensor:
        width = self.mask_tokens.shape[1]
        known = self.narrow(context) + positions(split.context, side, width)
        asked = self.mask_tokens[kind] + positions(split.hidden, side, width)
        return self.widen(self.transformer(torch.cat([known, asked], dim=1))[:, known.shape[1] :])


class JointEmbedding(nn.Module):
    def __init__(self, encoder: Encoder, predictor: Predictor) -> None:
        super().__init__()
        self.encoder = encoder
        self.predictor = predictor
        self.target = frozen_copy(encoder)

    def forward(self, clips: Clips) -> torch.Tensor:
        pixels = normalize(clips.frames)
        side = pixels.shape[-1] // PATCH_PIXELS
        with torch.no_grad():
            features = self.target(pixels)
            features = functional.layer_norm(features, features.shape[-1:])
        errors = []
        for kind, split in enumerate(clips.splits):
            predicted = self.predictor(self.encoder(pixels, split.context), split, kind, side)
            errors.append(functional.l1_loss(predicted.float(), take(features, split.hidden).float()))
        return torch.stack(errors).mean()
