"""DINOv2's student and teacher: a vision transformer under two heads."""

from __future__ import annotations

import losses
import torch
from backbone import Backbone
from crops import Views
from torch import nn
from torch.nn import functional

from orchestrator.harness.averaging import frozen_copy
from orchestrator.harness.datasets.images import normalize

KOLEO_WEIGHT = 0.1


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
        self.backbone = Backbone(backbone, drop_rate)
        self.image_head = Head(backbone.config.hidden_size, **head)
        self.patch_head = Head(backbone.config.hidden_size, **head)


def _masked_patches(tokens: torch.Tensor, views: Views) -> torch.Tensor:
    return tokens[:, 1:].flatten(0, 1).index_select(0, views.masked)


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
        global_crops = normalize(views.global_crops)
        with torch.no_grad():
            (tokens,) = self.teacher.backbone([global_crops])
            image_targets = losses.balanced_targets(self.teacher.image_head(tokens[:, 0]))
            patch_targets = losses.balanced_targets(self.teacher.patch_head(_masked_patches(tokens, views)))

        tokens, details = self.student.backbone([global_crops, normalize(views.local_crops)], views.masks)
        images = tokens[:, 0]
        image_scores = self.student.image_head(torch.cat([images, details[:, 0]]))
        patch_scores = self.student.patch_head(_masked_patches(tokens, views))
        return (
            losses.dino(image_scores.unflatten(0, by_view), image_targets.unflatten(0, by_view))
            + losses.ibot(patch_scores, patch_targets, views.masks, views.masked)
            + KOLEO_WEIGHT * sum(losses.koleo(view) for view in images.unflatten(0, by_view))
        )
