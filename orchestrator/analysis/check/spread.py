"""Measure how far each device falls below the fastest, with intervals that allow for picking the extremes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean

from orchestrator.analysis.check.fleet import Noise, Rates
from orchestrator.harness.t_distribution import t_quantile
from orchestrator.schema.metric import Interval


@dataclass(frozen=True)
class Shortfall:
    """How far one device is below the fastest, in percent."""

    device: str
    pct: float
    ci95: Interval | None


def shortfalls(rates: Rates) -> list[Shortfall]:
    """Return each device's shortfall, slowest first. `rates` has two devices or more, with a rate for each trial.

    Among many equal devices some pair differs by chance, so the lower ends are corrected for the number of
    pairs (Bonferroni). The upper ends need no correction: no pair's measured gap exceeds the widest.
    """
    levels = {device: fmean(map(math.log, own)) for device, own in rates.items()}
    fastest, trials = max(levels.values()), min(map(len, rates.values()))
    gaps = sorted(((fastest - level, device) for device, level in levels.items()), reverse=True)
    if trials < 2:
        return [Shortfall(device, _pct(gap), None) for gap, device in gaps]
    noise = Noise.of(rates)
    error = math.sqrt(2 * noise.own_variance / trials)
    below = error * t_quantile(1 - 0.025 / math.comb(len(rates), 2), noise.own_df)
    above = error * t_quantile(0.975, noise.own_df)
    return [
        Shortfall(device, _pct(gap), (_pct(max(gap - below, 0)), _pct(gap + above))) for gap, device in gaps
    ]


def _pct(log_gap: float) -> float:
    return 100 * (1 - math.exp(-log_gap))
