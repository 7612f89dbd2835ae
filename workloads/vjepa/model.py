"""V-JEPA (Bardes et al., 2024): predict the features of a clip's hidden parts from its visible ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from masks import Split
from torch import nn
from torch.nn import functional
from transformer import Transformer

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


class Encoder(nn.Module):
    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__()
        tubelet = (PATCH_FRAMES, PATCH_PIXELS, PATCH_PIXELS)
        self.embed = nn.Conv3d(3, width, tubelet, stride=tubelet)
        self.transformer = Transformer(width, layers, heads)

    def forward(self, pixels: torch.Tensor, visible: Sequence[torch.Tensor] = ()) -> list[torch.Tensor]:
        """Return the features of each set of `visible` tokens, or else of the whole clips."""
        grid = self.embed(pixels.transpose(1, 2))
        tokens = grid.flatten(2).transpose(1, 2)
        _, length, width = tokens.shape
        tokens = tokens + positions(torch.arange(length, device=tokens.device), grid.shape[-1], width)
        return self.transformer([take(tokens, indices) for indices in visible] or [tokens])


class Predictor(nn.Module):
    def __init__(self, features: int, kinds_of_mask: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(features, width)
        self.mask_tokens = nn.Parameter(torch.zeros(kinds_of_mask, width))
        self.transformer = Transformer(width, layers, heads)
        self.widen = nn.Linear(width, features)

    def forward(
        self, contexts: Sequence[torch.Tensor], splits: Sequence[Split], side: int
    ) -> list[torch.Tensor]:
        """Return the features of the hidden tokens, for each kind of mask."""
        width, sequences = self.mask_tokens.shape[1], []
        for kind, (context, split) in enumerate(zip(contexts, splits, strict=True)):
            known = self.narrow(context) + positions(split.context, side, width)
            asked = self.mask_tokens[kind] + positions(split.hidden, side, width)
            sequences.append(torch.cat([known, asked], dim=1))
        outputs = zip(self.transformer(sequences), contexts, strict=True)
        return [self.widen(tokens[:, context.shape[1] :]) for tokens, context in outputs]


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
            (features,) = self.target(pixels)
            features = functional.layer_norm(features, features.shape[-1:])
        contexts = self.encoder(pixels, [split.context for split in clips.splits])
        errors = [
            functional.l1_loss(predicted.float(), take(features, split.hidden).float())
            for predicted, split in zip(
                self.predictor(contexts, clips.splits, side), clips.splits, strict=True
            )
        ]
        return torch.stack(errors).mean()
