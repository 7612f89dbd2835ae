"""Check a launch's samples on the host for faults, which void a result, and flags, which warn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from orchestrator.harness.sample import Sample, split
from orchestrator.harness.spec import Measure
from orchestrator.harness.statistics import RateEstimate

CLIMB_SAMPLES = 20
CLIMB_FACTOR = 1.2
CLOCK_TOLERANCE = 0.01
"""A device's oscillator and the host's need not agree exactly."""


@dataclass(frozen=True)
class Fault:
    name: str
    detail: str


def faults(samples: Sequence[Sample], wall_seconds: float) -> list[Fault]:
    """Return the checks that a launch's samples fail. `wall_seconds` is how long the host saw the launch last."""
    if detail := _not_positive(samples):
        return [Fault("positive-samples", detail)]  # The other checks would divide by them.
    found = {
        "finite-loss": _not_finite(samples),
        "claimed-seconds": _overclaimed(samples, wall_seconds),
        "climbing-rate": _climbing_in_any_case(samples),
    }
    return [Fault(name, detail) for name, detail in found.items() if detail]


def flags(estimate: RateEstimate, measure: Measure) -> dict[str, str]:
    """Return a flag for each part of the stopping rule that the samples don't meet. With none, the meter stops."""
    found = {}
    min_seconds = min(measure.min_seconds, (measure.duration_seconds or math.inf) / 2)
    if estimate.seconds < min_seconds or estimate.steps < measure.min_steps:
        found["short"] = (
            f"{estimate.steps} steps in {estimate.seconds:.3g} s were measured after warm-up; "
            f"the method asks for {measure.min_steps} steps and {min_seconds:g} s"
        )
    target = f"the target is {100 * measure.target_error:g}%"
    if estimate.error is not None and estimate.error > measure.target_error:
        if estimate.unsettled > estimate.error / 2:
            found["drifting"] = f"the rate may move by another {estimate.unsettled:.1%} with heat; {target}"
        else:
            found["noisy"] = f"the 95% interval is ±{estimate.error:.1%} of the rate; {target}"
    if estimate.drift is not None and abs(estimate.drift) >= measure.target_error:
        direction = "faster" if estimate.drift > 0 else "slower"
        found["drifting"] = (
            f"the second half was {abs(estimate.drift):.1%} {direction} than the first; {target}"
        )
    return found


def is_sound(sample: Sample) -> bool:
    return not (_not_positive([sample]) or _not_finite([sample]))


def _not_positive(samples: Sequence[Sample]) -> str | None:
    # Beyond these bounds nothing is real, and sums of squares would overflow.
    for number, sample in enumerate(samples, 1):
        if not (1e-30 < sample.units < 1e30 and 1e-30 < sample.seconds < 1e30):
            return (
                f"sample {number} claims {sample.units:g} units in {sample.seconds:g} s; "
                "both must be positive and finite"
            )
    return None


def _not_finite(samples: Sequence[Sample]) -> str | None:
    for number, sample in enumerate(samples, 1):
        if sample.loss is not None and not math.isfinite(sample.loss):
            return f"the loss is {sample.loss} in sample {number}"
    return None


def _overclaimed(samples: Sequence[Sample], wall_seconds: float) -> str | None:
    claimed = math.fsum(sample.seconds for sample in samples)
    if claimed <= wall_seconds * (1 + CLOCK_TOLERANCE):
        return None
    return f"the samples claim {claimed:.4g} s, and the launch lasted {wall_seconds:.4g} s"


def _climbing_in_any_case(samples: Sequence[Sample]) -> str | None:
    by_case: dict[str | None, list[Sample]] = {}
    for sample in samples:
        if sample.phase == "measure":
            by_case.setdefault(sample.case, []).append(sample)
    return next(filter(None, map(_climbing, by_case.values())), None)


def _climbing(samples: Sequence[Sample]) -> str | None:
    if len(samples) < CLIMB_SAMPLES:
        return None
    _, second, third, fourth = (median([s.units / s.seconds for s in part]) for part in split(samples, 4))
    if third <= CLIMB_FACTOR * second or fourth <= CLIMB_FACTOR * third:
        return None
    return (
        f"the rate keeps climbing ({second:.4g}, {third:.4g} and {fourth:.4g} in the last three quarters), "
        "as when a count of units is never reset"
    )
