"""Detect the warm-up: which early samples to leave out, and which stalls count towards the rate."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import median_low

from orchestrator.harness.sample import Sample, split, total

STALL_FACTOR = 1.5
"""A sample is a stall if it is this many times slower than the typical one."""
ALIKE = 0.2
"""Stalls, or gaps between them, are alike if they differ by less than this fraction."""
MAX_SECONDS = 300.0
"""The longest warm-up after the first sample. A later slowdown is what a burn-in is meant to show."""
COARSE_BATCHES = 20
SLACK = 1.25
"""The earliest cut wins among those whose variance is within this factor of the least."""
STEADY_SAMPLES = 10
STEADY_TOLERANCE = 0.05
"""A sample is steady within this fraction of the typical pace, or within four times the usual noise."""


def warmup_length(
    samples: Sequence[Sample], *, before: Sequence[Sample] = (), keeps_freezes: bool = True
) -> int:
    """Return how many of the first samples are warm-up. `before` are the launch's earlier ones.

    Methods 1 and 2 took a lone freeze in the first half for warm-up, which `keeps_freezes=False` repeats.
    """
    if len(samples) < 3:
        return 0
    stalls = recurring_stalls(samples)
    kept = freezes(samples, before[-STEADY_SAMPLES:]) if keeps_freezes else []
    irregular = _outside_cycles(samples, kept, stalls)
    latest = min([_latest_cut(samples), *irregular[:1]])
    smooth = sorted(set(range(len(samples))).difference(stalls, kept))
    cut = 0
    # Single samples show a sharp start. Batches show a slow one that the noise of single samples hides.
    for parts in (len(samples), COARSE_BATCHES):
        rest = smooth[bisect_left(smooth, cut) :]
        batches = split([samples[index] for index in rest], parts)
        cuts = [cut, *(rest[end - 1] + 1 for end in accumulate(map(len, batches[:-2])))]
        merged = [batch[0] if len(batch) == 1 else total(batch) for batch in batches]
        cut = cuts[_least_variance(merged, bisect_right(cuts, latest))]
    moved = _whole_cycles(samples, cut, [index for index in stalls if index >= cut])
    # Noise alone makes slight freezes, and those are no reason to keep a part of a cycle.
    threshold = STALL_FACTOR * median_low(sample.pace for sample in samples[len(samples) // 2 :])
    return min([moved, *(index for index in irregular if samples[index].pace > threshold)])


def recurring_stalls(samples: Sequence[Sample]) -> list[int]:
    """Return the positions of the stalls that recur, about as long or longer, in the second half."""
    paces = [sample.pace for sample in samples]
    late = paces[len(paces) // 2 :]
    threshold, worst = STALL_FACTOR * median_low(late), max(late)
    if worst <= threshold:
        return []
    # A slow start is warm-up, unless it is one stall just like the later ones.
    start = next(index for index, pace in enumerate(paces) if pace <= threshold)
    if start == 1 and any(abs(pace / paces[0] - 1) < ALIKE for pace in late):
        start = 0
    return [index for index in range(start, len(paces)) if threshold < paces[index] <= 2 * worst]


def freezes(samples: Sequence[Sample], before: Sequence[Sample] = ()) -> list[int]:
    """Return the positions of the slow samples that follow steady ones, and so can't be warm-up."""
    paces = [sample.pace for sample in samples]
    late = paces[len(paces) // 2 :]
    typical = median_low(late)
    tolerance = max(STEADY_TOLERANCE * typical, 4 * median_low(abs(pace - typical) for pace in late))
    steady, found = 0, []
    for index, pace in enumerate([*(sample.pace for sample in before), *paces], -len(before)):
        if steady < STEADY_SAMPLES:
            steady = steady + 1 if abs(pace - typical) <= tolerance else 0
        elif index >= 0 and pace > typical + tolerance:
            found.append(index)
    return found


def _outside_cycles(samples: Sequence[Sample], frozen: list[int], stalls: Sequence[int]) -> list[int]:
    """Return the irregular stalls, which must not be discarded as warm-up. A regular one recurs later anyway."""
    recurring = set(stalls).intersection(frozen)
    if _period_steps([0, *accumulate(sample.steps for sample in samples)], sorted(recurring)) is None:
        return frozen
    return [index for index in frozen if index not in recurring]


def _latest_cut(samples: Sequence[Sample]) -> int:
    """Return the latest position at which warm-up may end: half the samples or half the steps remain."""
    steps = list(accumulate(sample.steps for sample in samples))
    half = max(len(samples) // 2, bisect_right(steps, steps[-1] / 2))
    seconds = list(accumulate(sample.seconds for sample in samples[1:]))
    return min(half, 1 + bisect_right(seconds, MAX_SECONDS))


def _least_variance(samples: Sequence[Sample], choices: int) -> int:
    """Return the cut, below `choices`, that leaves the mean with the least variance.

    This is White's marginal standard error rule (MSER).
    """
    typical = median_low(sample.pace for sample in samples)
    # Sums of deviations from the typical pace, not of seconds, so that nothing large cancels.
    work = excess = work_work = work_excess = excess_excess = 0.0
    variances = []
    for sample in reversed(samples):
        due = sample.units * typical
        over = sample.seconds - due
        work, excess = work + due, excess + over
        work_work += due * due
        work_excess += due * over
        excess_excess += over * over
        shift = excess / work
        variances.append(max(0.0, excess_excess - shift * (2 * work_excess - shift * work_work)) / work**2)
    variances = variances[::-1][:choices]
    # Among few samples, a lower variance comes easily by chance.
    good_enough = min(variances) * (SLACK + 6 / len(samples)) + 1e-16
    return next(cut for cut, variance in enumerate(variances) if variance <= good_enough)


def _whole_cycles(samples: Sequence[Sample], cut: int, stalls: Sequence[int]) -> int:
    """Return the cut, moved so that stalls at regular intervals get their fair share of the window."""
    before = [0, *accumulate(sample.steps for sample in samples)]
    if (period := _period_steps(before, stalls)) is None:
        return cut

    def surplus_steps(start: int) -> float:
        return abs(before[-1] - before[start] - period * (len(stalls) - bisect_left(stalls, start)))

    return min(range(cut, bisect_right(before, before[cut] + period)), key=surplus_steps)


def stall_cycles(window: Sequence[Sample]) -> list[Sample]:
    """Return each stretch from one stall to the next as one sample, or nothing unless stalls come regularly."""
    stalls = recurring_stalls(window)
    if _period_steps([0, *accumulate(sample.steps for sample in window)], stalls) is None:
        return []
    return [total(window[start:end]) for start, end in pairwise(stalls)]


def _period_steps(before: Sequence[int], stalls: Sequence[int]) -> float | None:
    """Return the steps from one stall to the next if they are regular, given the steps before each sample."""
    if len(stalls) < 3:
        return None
    period = (before[stalls[-1]] - before[stalls[0]]) / (len(stalls) - 1)
    is_regular = all(abs(before[b] - before[a] - period) <= ALIKE * period for a, b in pairwise(stalls))
    return period if is_regular else None
