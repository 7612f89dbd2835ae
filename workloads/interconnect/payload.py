"""The values that ranks send, which any rank can work out for any other, and the check of what arrives."""

from __future__ import annotations

import random
from collections.abc import Iterable

import torch

from orchestrator.harness.pytorch import Device

PERIOD = 65521
"""Values repeat after this many. It is prime, so a piece that lands some power of two away is noticed."""
EXACT_BELOW = 2**24
"""float32 holds every whole number below this, so their sums are exact in any order."""
PERIODS_AT_ONCE = 512
VALUE_BYTES = torch.float32.itemsize


class Payload:
    """Each rank's endless row of random whole numbers, none of them zero. Every case has its own."""

    def __init__(self, device: Device, case: object) -> None:
        chance = random.Random(f"{device.job.seed}/{case}")
        generator = torch.Generator().manual_seed(chance.getrandbits(32))
        self._period = torch.randint(1, EXACT_BELOW // device.ranks, (PERIOD,), generator=generator).float()
        self._starts = chance.sample(range(PERIOD), device.ranks)

    def of(self, ranks: Iterable[int]) -> torch.Tensor:
        """Return one period of the sum of these ranks' values, on the host."""
        total = torch.zeros(PERIOD)
        for rank in ranks:
            total += self._period.roll(-self._starts[rank])
        return total


def fill(buffer: torch.Tensor, period: torch.Tensor) -> None:
    period = period.to(buffer.device)
    whole, rest = divmod(len(buffer), PERIOD)
    buffer[: whole * PERIOD].view(whole, PERIOD).copy_(period)
    buffer[whole * PERIOD :].copy_(period[:rest])


def count_wrong(actual: torch.Tensor, period: torch.Tensor, starts: Iterable[int]) -> int:
    """Return how many values differ, where each row should be the repeated period from its own start.

    It counts those that agree, so that a device that computes nothing does not pass.
    """
    first, period = torch.tensor(list(starts), device=actual.device) % PERIOD, period.to(actual.device)
    places = first[:, None] + torch.arange(min(actual.shape[1], PERIOD), device=actual.device)
    expected = period[places % PERIOD]
    whole, rest = divmod(actual.shape[1], PERIOD)
    right = (actual[:, whole * PERIOD :] == expected[:, :rest]).sum()
    if whole:
        periods = actual[:, : whole * PERIOD].unflatten(1, (whole, PERIOD))
        for part in periods.split(max(1, PERIODS_AT_ONCE // len(actual)), dim=1):
            right += (part == expected[:, None]).sum()
    return actual.numel() - int(right)
