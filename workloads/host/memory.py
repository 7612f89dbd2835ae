"""STREAM's add on every CPU at once, each in the memory beside it."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np
import workers

from orchestrator.harness import Job

ARRAYS = 3
MIB = 2**20


class Adder:
    """Adds two arrays into a third on one CPU."""

    def __init__(self, job: Job, cpu: int, length: int) -> None:
        self._job, self._cpu, self._length = job, cpu, length

    def prepare(self) -> None:
        os.sched_setaffinity(0, {self._cpu})  # Linux puts a page beside the CPU that first writes it
        self._left, self._right = self._operands()
        self._total = np.full(self._length, -1.0)

    def steps(self) -> Iterator[int]:
        while True:
            np.add(self._left, self._right, out=self._total)
            yield ARRAYS * self._total.nbytes

    def finish(self) -> None:
        if not self._job.checks:
            return
        del self._left, self._right
        left, right = self._operands()  # anew, so that a bit that flipped in an operand shows too
        if wrong := np.count_nonzero(np.subtract(self._total, left, out=left) != right):
            raise workers.CheckFailedError("sums", f"{wrong:,} sums on CPU {self._cpu} are wrong.")

    def _operands(self) -> list[np.ndarray]:
        """Return two arrays of whole numbers, whose sums are exact."""
        chance = np.random.default_rng([self._job.seed % 2**64, self._cpu])
        arrays = [chance.random(self._length) for _ in range(2)]
        return [np.ceil(np.multiply(array, 2**50, out=array), out=array) for array in arrays]


def measure(job: Job) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    # The arrays must be far larger than the caches, also where a few CPUs have all of a large one.
    mib_each = max(job.args["mib_per_cpu"], job.args["least_mib"] / len(cpus))
    length = max(1, int(mib_each * MIB) // ARRAYS // np.dtype(float).itemsize)
    workers.run(job, [Adder(job, cpu, length) for cpu in cpus])
    if job.checks:
        job.check("sums", True)
