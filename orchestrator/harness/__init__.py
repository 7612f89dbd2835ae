"""All that runs inside an image. The core needs only the standard library."""

from orchestrator.harness.job import Job, Measure

REVISION = 1
"""Of the timed code. Raise it with any change that can move a rate: results then stop comparing as equal."""

__all__ = ["REVISION", "Job", "Measure"]
