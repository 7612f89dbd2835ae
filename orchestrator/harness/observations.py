"""Collect raw values such as latencies, and thin them so that millions fit within a file's limit."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

HALVE_AFTER = 100_000
"""Each time a meter has written this many values, it halves the share of them that it writes."""
HALVE_CASE_AFTER = 20_000
"""The same for the meter of one case, which shares the file with the others."""


def flattened(given: Any) -> list[float]:
    """Return a number, a list or an array of any framework as one list of floats."""
    plain = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(plain, Iterable) and not isinstance(plain, str):
        return [value for each in plain for value in flattened(each)]
    return [float(plain)]


def thinned(values: Sequence[float], share: float, chance: random.Random) -> Sequence[float]:
    """Return a random share of the values. Every n-th one could fall in step with a regular stall."""
    return values if share >= 1 else [value for value in values if chance.random() < share]


class Thinner:
    """Downsamples the observations that a meter writes, each name by its own count."""

    def __init__(self, *, is_case: bool) -> None:
        self._halve_after = HALVE_CASE_AFTER if is_case else HALVE_AFTER
        self._chance = random.Random(0)
        self._written: dict[str, int] = {}

    def line(self, observations: Mapping[str, Sequence[float]]) -> tuple[dict[str, Any], dict[str, float]]:
        """Return the values to write in one sample, and the share that they are of those that were thinned."""
        kept, shares = {}, {}
        for name, values in observations.items():
            written = self._written.get(name, 0)
            share = 0.5 ** (written // self._halve_after)
            while len(values) * share > self._halve_after:
                share /= 2
            kept[name] = thinned(values, share, self._chance)
            self._written[name] = written + len(kept[name])
            if share < 1:
                shares[name] = share
        return kept, shares
