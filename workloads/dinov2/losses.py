"""The terms of DINOv2's objective (Oquab et al., 2023)."""

from __future__ import annotations

import torch
from torch import distributed
from torch.nn import functional

STUDENT_TEMPERATURE = 0.1
TEACHER_TEMPERATURE = 0.07


def balanced_targets(scores: torch.Tensor, iterations: int = 3) -> torch.Tensor:
    """The teacher's distribution over prototypes for each token, by Sinkhorn-Knopp.

    Every prototype gets about the same mass over the tokens of all ranks, which prevents collapse.
    """
    # The scores are cosines, so the exponential can't overflow.
    targets = (scores.float() / TEACHER_TEMPERATURE).exp()
    for _ in range(iterations):
        mass = targets.sum(0)
        if distributed.is_initialized():
            distributed.all_reduce(mass)
        targets /= mass
        targets /= targets.sum(1, keepdim=True)
    return targets


def _log_probabilities(scores: torch.Tensor) -> torch.Tensor:
    return functional.log_softmax(scores.float() / STUDENT_TEMPERATURE, dim=-1)


def dino(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The mean cross-entropy between each teacher's view of an image and each other view of the student's.

    The axes are view, image and prototype. The student's first views are those that the teacher saw.
    """
    views, seen = len(scores), len(targets)
    log_probabilities = _log_probabilities(scores)
    all_pairs = (targets.sum(0) * log_probabilities.sum(0)).sum(-1)
    same_view = (targets * log_probabilities[:seen]).sum((0, -1))
    return (same_view - all_pairs).mean() / (seen * (views - 1))


def ibot(
    scores: torch.Tensor, targets: torch.Tensor, masks: torch.Tensor, masked: torch.Tensor
) -> torch.Tensor:
    """The cross-entropy at the masked patches. A crop weighs the same however many of them it has."""
    patches_in_crop = masks.sum(1)[masked // masks.shape[1]]
    return -((targets * _log_probabilities(scores)).sum(-1) / patches_in_crop).sum() / len(masks)


def koleo(features: torch.Tensor) -> torch.Tensor:
    """Falls as each image's features move away from those of its nearest neighbour in the batch."""
    features = functional.normalize(features.float(), dim=-1)
    with torch.no_grad():
        nearest = (features @ features.T).fill_diagonal_(-2).argmax(1)
    return -(functional.pairwise_distance(features, features[nearest], eps=1e-8) + 1e-8).log().mean()
