"""Define the tolerances of the kernel check and its verdict, which are the same for torch and JAX."""

from __future__ import annotations

import math
from dataclasses import dataclass

TOLERANCES = {"fp64": 1e-10, "fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 2e-2, "fp8": 2e-2, "fp4": 2e-2}
"""The relative error allowed in each precision, from the finest to the coarsest. docs/checks.md has the reasoning.

TF32 errs by 2.5e-4, so it cannot pass as fp32. Operands in fp8 and fp4 are exact, and only their result rounds.
"""
_LONG_SUM_TERMS = 512**2


def tolerance(precision: str, terms: int) -> float:
    """Return the error allowed, which grows with the sum's length: libraries add its parts in the narrow type."""
    return TOLERANCES[precision] * (1 + math.sqrt(terms / _LONG_SUM_TERMS))


@dataclass(frozen=True)
class KernelAccuracy:
    """The error of one kernel call against float64, and its tolerance."""

    call: str
    precision: str
    error: float
    tolerance: float

    @property
    def share(self) -> float:
        return self.error / self.tolerance

    def __str__(self) -> str:
        return f"{self.call} in {self.precision}: error {self.error:.2g}, tolerance {self.tolerance:.2g}"


def judge_kernels(findings: list[KernelAccuracy]) -> tuple[bool, str]:
    worst = max(findings, key=lambda finding: finding.share)
    if wrong := sum(finding.share > 1 for finding in findings):
        return False, f"{wrong} of {len(findings)} distinct calls differ from float64. The worst is {worst}."
    return True, f"{len(findings)} distinct calls agree with float64. The nearest to its limit is {worst}."
