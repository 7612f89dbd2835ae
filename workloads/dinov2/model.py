"""DINOv2's student and teacher: a vision transformer under two heads."""

from __future__ import annotations

from typing import Any

import losses
import torch
from crops import Views
from torch import nn
from torch.nn import functional

from orchestrator.harness.averaging import frozen_copy
from orchestrator.harness.datasets.images import normalize

KOLEO_WEIGHT = 0.1


class Block(nn.Module):
    """A transformer layer with DINOv2's stochastic depth, which skips the work for the samples that it drops.

    The library's own layer computes every sample and multiplies some by zero.
    """

    def __init__(self, layer: nn.Module, drop_rate: float) -> None:
        super().__init__()
        self.layer = layer
        self.drop_rate = drop_rate

    def forward(self, tokens: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        if not self.training:
            return self.layer(tokens)
        kept = max(1, int(len(tokens) * (1 - self.drop_rate)))
        for branch in (self._attend, self._feed_forward):
            chosen = torch.randperm(len(tokens), device=tokens.device)[:kept]
            change = branch(tokens[chosen]).to(tokens.dtype)
            tokens = tokens.index_add(0, chosen, change, alpha=len(tokens) / kept)
        return tokens

    def _attend(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.layer.layer_scale1(self.layer.attention(self.layer.norm1(tokens))[0])

    def _feed_forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.layer.layer_scale2(self.layer.mlp(self.layer.norm2(tokens)))


class Head(nn.Module):
    """Scores a token by the cosines between its projection and each prototype."""

    def __init__(self, width: int, hidden: int, bottleneck: int, prototypes: int) -> None:
        super().__init__()
        self.project = nn.Sequential(
            nn.Linear(width, hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, bottleneck),
        )
        self.prototypes = nn.Linear(bottleneck, prototypes, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        directions = functional.normalize(self.project(tokens), dim=-1, eps=1e-6)
        return functional.linear(directions, functional.normalize(self.prototypes.weight, dim=-1))


class Network(nn.Module):
    def __init__(self, backbone: nn.Module, drop_rate: float, head: dict[str, int]) -> None:
        super().__init__()
        backbone.encoder.layer = nn.ModuleList(Block(layer, drop_rate) for layer in backbone.encoder.layer)
        self.backbone = backbone
        self.image_head = Head(backbone.config.hidden_size, **head)
        self.patch_head = Head(backbone.config.hidden_size, **head)

    def encode(
        self, crops: torch.Tensor, masks: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The class token of each crop, and the patch tokens of all crops in one row."""
        tokens = self.backbone(normalize(crops), bool_masked_pos=masks).last_hidden_state
        return tokens[:, 0], tokens[:, 1:].flatten(0, 1)


class Distillation(nn.Module):
    """The student learns to say what the teacher says, from smaller and partly masked views."""

    def __init__(self, student: Network) -> None:
        super().__init__()
        self.student = student
        self.teacher = frozen_copy(student)

    def train(self, mode: bool = True) -> Distillation:
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, views: Views) -> torch.Tensor:
        by_view = (-1, len(views.global_crops) // 2)
        with torch.no_grad():
            images, patches = self.teacher.encode(views.global_crops)
            image_targets = losses.balanced_targets(self.teacher.image_head(images))
            patch_targets = losses.balanced_targets(self.teacher.patch_head(patches[views.masked]))

        images, patches = self.student.encode(views.global_crops, views.masks)
        details, _ = self.student.encode(views.local_crops)
        image_scores = self.student.image_head(torch.cat([images, details]))
        patch_scores = self.student.patch_head(patches[views.masked])
        return (
            losses.dino(image_scores.unflatten(0, by_view), image_targets.unflatten(0, by_view))
            + losses.ibot(patch_scores, patch_targets, views.masks, views.masked)
            + KOLEO_WEIGHT * sum(losses.koleo(view) for view in images.unflatten(0, by_view))
        )
