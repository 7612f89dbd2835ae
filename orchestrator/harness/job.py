"""Define a workload's entry point: `Job.load()` gives its settings, and `job.meter()` times its steps."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.harness.meter import Meter
from orchestrator.harness.spec import JobSpec


@dataclass(frozen=True, kw_only=True)
class Job(JobSpec):
    """The settings of this launch, with methods to time its steps and to record facts and checks.

    A launch is one start of a workload's program for one benchmark. Call `Job.load()` first. `args` has the
    benchmark's arguments from workload.yaml, and `JobSpec` describes the other fields.
    """

    def meter(self, case: str | float | None = None) -> Meter:
        """Return a meter for the framework that the program has imported. Every rank must enter one.

        To measure several cases in one launch, such as message sizes, enter a meter for each `case` in turn.
        """
        return Meter(self, case=case)
