"""Give a workload its settings, and time its steps.

A whole workload:

    from orchestrator.harness import Job

    job = Job.load()
    with job.meter() as meter:
        while meter.running:
            loss = train_step()
            meter.step(units=job.args["batch_size"], loss=loss)

The harness is the only part of orch inside an image. `Job` and the meter need only the standard library;
`orchestrator.harness.pytorch` adds a ready training loop.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.harness.job import Job
    from orchestrator.harness.spec import Measure

REVISION = 1
"""The version of the meter and its clocks, which is part of the fingerprint of every benchmark but a tool.

Raise this or one of the next two with any change that can move a rate, once between two releases, so that old
and new results stop comparing as equal. When to heat and what to make of the samples is `statistics.METHOD`.
"""
FRAMEWORK_REVISIONS = {"torch": 2, "jax": 2, "serving": 1}
"""The versions of each framework's timed code, which count only for the workloads that import it."""
DATA_REVISION = 1
"""The version of the generators in `datasets`."""

__all__ = ["REVISION", "Job", "Measure"]


def __getattr__(name: str) -> object:
    """Import `Job` or `Measure` on first use. The supervisor starts before every launch and needs neither."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from orchestrator.harness import job, spec

    return {"Job": job.Job, "Measure": spec.Measure}[name]
